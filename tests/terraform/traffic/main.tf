# One service, kept in its group in one of four ways: "attachment", "sleep", "tags" or "gate".

terraform {
  required_providers {
    aws  = { source = "hashicorp/aws", version = ">= 5.10" }
    time = { source = "hashicorp/time" }
  }
}

provider "aws" {
  ignore_tags {
    keys = ["targetsync:drain"]
  }
}

variable "way" { type = string }
variable "size" { type = number }
variable "ami" { type = string }
variable "vpc_id" { type = string }
variable "subnet_ids" { type = list(string) }
variable "deregistration_delay" { type = number }
variable "warm_up" { type = number }

locals {
  tagged = contains(["tags", "gate"], var.way)
  sleeps = var.way == "sleep" ? var.size : 0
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
  count = var.size

  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = element(var.subnet_ids, count.index)

  tags = local.tagged ? { "targetsync:groups" = aws_lb_target_group.web.name } : {}

  lifecycle {
    create_before_destroy = true
  }
}

resource "aws_lb_target_group_attachment" "web" {
  count = local.tagged ? 0 : var.size

  target_group_arn = aws_lb_target_group.web.arn
  target_id        = local.sleeps > 0 ? time_sleep.drain[count.index].triggers.id : aws_instance.web[count.index].id

  lifecycle {
    create_before_destroy = true
  }
}

# The best that attachments can do: sleep between a deregistration and the instance's end, and after a registration.

resource "time_sleep" "drain" {
  count = local.sleeps

  triggers         = { id = aws_instance.web[count.index].id }
  destroy_duration = "${var.deregistration_delay + 1}s"

  lifecycle {
    create_before_destroy = true
  }
}

resource "time_sleep" "warm_up" {
  count = local.sleeps

  triggers        = { id = aws_lb_target_group_attachment.web[count.index].id }
  create_duration = "${var.warm_up + 2}s"

  lifecycle {
    create_before_destroy = true
  }
}

module "gate" {
  source = "../../../terraform/gate"

  instances = { for key, vm in aws_instance.web : key => vm if var.way == "gate" }
  timeout   = var.warm_up + 25
}
