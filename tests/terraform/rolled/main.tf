# A service whose instances end before their replacements start, kept in its group by "attachment", "sleep" or "roll".

terraform {
  required_providers {
    aws  = { source = "hashicorp/aws", version = ">= 5.10" }
    time = { source = "hashicorp/time" }
  }
}

# There is no ignore_tags here: a roll must keep the drain tag safe by itself.

variable "way" { type = string }
variable "ami" { type = string }
variable "vpc_id" { type = string }
variable "subnet_ids" { type = list(string) }
variable "deregistration_delay" { type = number }
variable "warm_up" { type = number }

variable "instance_type" {
  type    = string
  default = "t3.micro"
}

variable "has_address_and_volume" {
  type    = bool
  default = false
}

locals {
  size    = 3
  tagged  = var.way == "roll"
  sleeps  = var.way == "sleep" ? local.size : 0
  volumes = var.has_address_and_volume ? local.size : 0
}

resource "aws_lb_target_group" "web" {
  name                 = "web"
  port                 = 80
  protocol             = "HTTP"
  vpc_id               = var.vpc_id
  deregistration_delay = var.deregistration_delay

  tags = local.tagged ? { "targetsync:mode" = "exclusive" } : {}
}

resource "aws_instance" "web" {
  count = local.size

  ami           = var.ami
  instance_type = var.instance_type
  subnet_id     = var.subnet_ids[0]
  private_ip    = var.has_address_and_volume ? "10.0.1.${10 + count.index}" : null

  tags = local.tagged ? { "targetsync:groups" = aws_lb_target_group.web.name } : {}
}

resource "aws_ebs_volume" "data" {
  count = local.volumes

  availability_zone = "us-east-1a"
  size              = 1
}

resource "aws_volume_attachment" "data" {
  count = local.volumes

  device_name = "/dev/sdf"
  volume_id   = aws_ebs_volume.data[count.index].id
  instance_id = aws_instance.web[count.index].id
}

resource "time_sleep" "drain" {
  count = local.sleeps

  triggers         = { id = aws_instance.web[count.index].id }
  destroy_duration = "${var.deregistration_delay + 1}s"
}

resource "aws_lb_target_group_attachment" "web" {
  count = local.tagged ? 0 : local.size

  target_group_arn = aws_lb_target_group.web.arn
  target_id        = local.sleeps > 0 ? time_sleep.drain[count.index].triggers.id : aws_instance.web[count.index].id
}

resource "time_sleep" "warm_up" {
  count = local.sleeps

  triggers        = { id = aws_lb_target_group_attachment.web[count.index].id }
  create_duration = "${var.warm_up + 2}s"
}

module "gate" {
  source = "../../../terraform/gate"

  instances = aws_instance.web
}
