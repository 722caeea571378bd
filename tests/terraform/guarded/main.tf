# A fleet and its gate, with each input that the guard looks at.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 5.10" }
  }
}

provider "aws" {
  ignore_tags {
    keys = var.ignored
  }
}

variable "ami" { type = string }
variable "vpc_id" { type = string }
variable "subnet_ids" { type = list(string) }
variable "instance_type" { default = "t3.micro" }
variable "ignored" { default = [] }
variable "tags" { default = {} }
variable "moved" { default = false }
variable "listener" { default = 1 }

variable "scripts" {
  default = { plain = "one", secret = "hunter2", encoded = "one", compressed = "one", compressed_secret = "hunter2", not_nfc = "ZcyBIQ==" }
}

locals {
  hosts = {
    none              = { text = null, base64 = null }
    plain             = { text = var.moved ? null : var.scripts.plain, base64 = var.moved ? base64encode(var.scripts.plain) : null }
    secret            = { text = sensitive(var.scripts.secret), base64 = null }
    encoded           = { text = var.moved ? var.scripts.encoded : null, base64 = var.moved ? null : base64encode(var.scripts.encoded) }
    not_nfc           = { text = null, base64 = var.scripts.not_nfc } # an e, and then an accent
    compressed        = { text = null, base64 = base64gzip(var.scripts.compressed) }
    compressed_secret = { text = null, base64 = sensitive(base64gzip(var.scripts.compressed_secret)) }
  }
}

resource "aws_lb_target_group" "web" {
  name     = "web"
  port     = 80
  protocol = "HTTP"
  vpc_id   = var.vpc_id

  deregistration_delay = 1

  tags = { "targetsync:mode" = "exclusive" }
}

resource "aws_instance" "web" {
  for_each = local.hosts

  ami              = var.ami
  instance_type    = var.instance_type
  subnet_id        = var.subnet_ids[0]
  user_data        = each.value.text
  user_data_base64 = each.value.base64

  tags = merge(var.tags, { "targetsync:groups" = aws_lb_target_group.web.name })
}

resource "terraform_data" "listener" {
  input = var.listener
}

module "gate" {
  source = "../../../terraform/gate"

  instances = aws_instance.web
  after     = terraform_data.listener.output
}

output "ids" {
  value = { for key, vm in aws_instance.web : key => vm.id }
}
