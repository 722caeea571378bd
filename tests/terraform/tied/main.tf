# Hosts that -target alone would get wrong: a trigger replaces all three, and one block attaches the volumes of two.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 5.10" }
  }
}

variable "ami" { type = string }
variable "vpc_id" { type = string }
variable "subnet_ids" { type = list(string) }
variable "deregistration_delay" { type = number }

variable "release" {
  type    = number
  default = 1
}

variable "has_volumes" {
  type    = bool
  default = false
}

resource "aws_lb_target_group" "web" {
  name                 = "web"
  port                 = 80
  protocol             = "HTTP"
  vpc_id               = var.vpc_id
  deregistration_delay = var.deregistration_delay

  tags = { "targetsync:mode" = "exclusive" }
}

resource "terraform_data" "release" {
  input = var.release
}

resource "aws_instance" "east" {
  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_ids[0]

  tags = { Name = "east", "targetsync:groups" = aws_lb_target_group.web.name }

  lifecycle {
    replace_triggered_by = [terraform_data.release]
  }
}

resource "aws_instance" "west" {
  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_ids[0]

  tags = { Name = "west", "targetsync:groups" = aws_lb_target_group.web.name }

  lifecycle {
    replace_triggered_by = [terraform_data.release]
  }
}

resource "aws_instance" "north" {
  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_ids[0]

  tags = { Name = "north", "targetsync:groups" = aws_lb_target_group.web.name }

  lifecycle {
    replace_triggered_by = [terraform_data.release]
  }
}

resource "aws_ebs_volume" "data" {
  for_each = toset(var.has_volumes ? ["east", "west"] : [])

  availability_zone = "us-east-1a"
  size              = 1
}

resource "aws_volume_attachment" "data" {
  for_each = aws_ebs_volume.data

  device_name = "/dev/sdf"
  volume_id   = each.value.id
  instance_id = { east = aws_instance.east.id, west = aws_instance.west.id }[each.key]
}
