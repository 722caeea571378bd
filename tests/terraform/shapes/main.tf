# A module's host, a Spot request, and a host with options that no data source shows.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 5.10" }
  }
}

variable "ami" { type = string }
variable "vpc_id" { type = string }
variable "subnet_ids" { type = list(string) }
variable "instance_type" { default = "t3.micro" }
variable "threads" { default = 2 }
variable "reservation" { default = "open" }
variable "spots" { default = 1 }
variable "waits" { default = true }

resource "aws_lb_target_group" "web" {
  name     = "web"
  port     = 80
  protocol = "HTTP"
  vpc_id   = var.vpc_id

  deregistration_delay = 5

  tags = { "targetsync:mode" = "exclusive" }
}

module "host" {
  source = "./host"

  ami           = var.ami
  instance_type = var.instance_type
  subnet_id     = var.subnet_ids[0]
  group         = aws_lb_target_group.web.name
}

resource "aws_instance" "tuned" {
  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_ids[0]

  cpu_options {
    core_count       = 1
    threads_per_core = var.threads
  }

  capacity_reservation_specification {
    capacity_reservation_preference = var.reservation
  }

  tags = { "targetsync:groups" = aws_lb_target_group.web.name }
}

resource "aws_spot_instance_request" "worker" {
  count = var.spots

  ami                  = var.ami
  instance_type        = "t3.micro"
  subnet_id            = var.subnet_ids[0]
  wait_for_fulfillment = var.waits

  tags = { "targetsync:groups" = aws_lb_target_group.web.name }
}

module "gate" {
  source = "../../../terraform/gate"

  instances = merge(
    { host = { id = module.host.id, instance_type = var.instance_type }, tuned = aws_instance.tuned },
    { for request in aws_spot_instance_request.worker : "spot" => request },
  )
}
