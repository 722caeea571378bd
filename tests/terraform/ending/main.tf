# Two blocks of hosts in one group, behind one gate module.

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

variable "ami" { type = string }
variable "vpc_id" { type = string }
variable "subnet_ids" { type = list(string) }
variable "web" { default = 1 }
variable "api" { default = 2 }
variable "later_ami" { default = null }
variable "prefix" { default = "" }
variable "floor" { default = null }
variable "timeout" { default = 30 }
variable "primary" { default = null }
variable "crosses_zones" { default = true }

resource "aws_lb_target_group" "web" {
  name     = "web"
  port     = 80
  protocol = "HTTP"
  vpc_id   = var.vpc_id

  deregistration_delay              = 5
  load_balancing_cross_zone_enabled = var.crosses_zones

  tags = { "targetsync:mode" = "exclusive", "targetsync:min-healthy" = var.floor }
}

resource "aws_instance" "web" {
  count = var.web

  ami           = count.index > 0 ? coalesce(var.later_ami, var.ami) : var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_ids[0]

  tags = { "targetsync:groups" = aws_lb_target_group.web.name }
}

resource "aws_instance" "api" {
  count = var.api

  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = element(var.subnet_ids, count.index)

  tags = { "targetsync:groups" = aws_lb_target_group.web.name }
}

module "gate" {
  source = "../../../terraform/gate"

  instances = merge(
    { for index, vm in concat(aws_instance.web, aws_instance.api) : "${var.prefix}${index}" => vm },
    { for index, vm in aws_instance.api : "primary" => vm if tostring(index) == tostring(var.primary) },
  )

  groups  = [aws_lb_target_group.web.arn]
  timeout = var.timeout
}

output "ids" {
  value = concat(aws_instance.web, aws_instance.api)[*].id
}

output "group_arn" {
  value = aws_lb_target_group.web.arn
}
