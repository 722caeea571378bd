# One service, kept in its group in one of three ways: "attachment", "tags" or "gate".

terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 5.10" }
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
variable "gate_timeout" { type = number }

locals {
  tagged = var.way != "attachment"
}

resource "aws_lb_target_group" "web" {
  name                 = "web"
  port                 = 80
  protocol             = "HTTP"
  vpc_id               = var.vpc_id
  deregistration_delay = var.deregistration_delay

  tags = local.tagged ? { "targetsync:mode" = "exclusive", "targetsync:min-healthy" = "2" } : {}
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
  target_id        = aws_instance.web[count.index].id

  lifecycle {
    create_before_destroy = true
  }
}

module "gate" {
  source = "../../../terraform/gate"

  instances = { for key, vm in aws_instance.web : key => vm.id if var.way == "gate" }
  timeout   = var.gate_timeout
}
