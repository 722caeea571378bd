# A live service, before its migration. The variables stand in for a person's edits to the tags.

variable "group_tags" {
  type    = map(string)
  default = {}
}

variable "instance_tags" {
  type    = list(map(string))
  default = [{}, {}]
}

resource "aws_lb_target_group" "web" {
  name     = "web"
  port     = 80
  protocol = "HTTP"
  vpc_id   = var.vpc_id
  tags     = var.group_tags
}

resource "aws_instance" "web" {
  count = 2

  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_ids[count.index]
  tags          = merge({ Name = "web-${count.index}" }, var.instance_tags[count.index])
}

output "instance_ids" {
  value = aws_instance.web[*].id
}
