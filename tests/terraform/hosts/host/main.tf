# One host, with its own volume, address and DNS record.

variable "name" { type = string }
variable "ami" { type = string }
variable "subnet_id" { type = string }
variable "group" { type = string }
variable "zone_id" { type = string }

resource "aws_instance" "this" {
  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_id

  tags = { Name = var.name, "targetsync:groups" = var.group }
}

resource "aws_ebs_volume" "data" {
  availability_zone = "us-east-1a"
  size              = 1
}

resource "aws_volume_attachment" "data" {
  device_name = "/dev/sdf"
  volume_id   = aws_ebs_volume.data.id
  instance_id = aws_instance.this.id
}

resource "aws_eip" "this" {
  instance = aws_instance.this.id
}

resource "aws_route53_record" "this" {
  zone_id = var.zone_id
  name    = "${var.name}.example.test"
  type    = "A"
  ttl     = 60
  records = [aws_instance.this.private_ip]
}

output "id" { value = aws_instance.this.id }
