# A fleet from a module with for_each, beside the gate module.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 5.10" }
  }
}

variable "ami" { type = string }
variable "vpc_id" { type = string }
variable "subnet_ids" { type = list(string) }
variable "deregistration_delay" { type = number }
variable "zone_id" { type = string }

resource "aws_lb_target_group" "web" {
  name                 = "web"
  port                 = 80
  protocol             = "HTTP"
  vpc_id               = var.vpc_id
  deregistration_delay = var.deregistration_delay

  tags = { "targetsync:mode" = "exclusive" }
}

module "host" {
  source   = "./host"
  for_each = toset(["a", "b", "c"])

  name      = each.key
  ami       = var.ami
  subnet_id = var.subnet_ids[0]
  group     = aws_lb_target_group.web.name
  zone_id   = var.zone_id
}

module "gate" {
  source = "../../../terraform/gate"

  instances = { for key, host in module.host : key => { id = host.id, instance_type = "t3.micro" } }
}
