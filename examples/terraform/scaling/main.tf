# Change `size`, or replace one instance, and the other targets are not touched: no resource lists them.

provider "aws" {
  ignore_tags {
    keys = ["targetsync:drain", "targetsync:change"]
  }
}

resource "aws_lb_target_group" "web" {
  name     = "web"
  port     = 80
  protocol = "HTTP"
  vpc_id   = var.vpc_id

  tags = { "targetsync:mode" = "exclusive" }
}

resource "aws_instance" "web" {
  count = var.size

  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = element(var.subnet_ids, count.index)

  tags = { "targetsync:groups" = aws_lb_target_group.web.name }
}

# Terraform waits until a new instance serves, and until an old one has drained.
module "gate" {
  source    = "../../../terraform/gate"
  instances = aws_instance.web
}

output "instance_ids" {
  value = aws_instance.web[*].id
}
