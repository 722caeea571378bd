terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 6.0" }
  }
}

variable "vpc_id" {
  description = "The VPC to launch in."
  type        = string
}

variable "subnet_ids" {
  description = "Subnets of that VPC, one in each of at least two zones."
  type        = list(string)
}

variable "ami" {
  description = "An x86_64 image of Amazon Linux 2023."
  type        = string
}
