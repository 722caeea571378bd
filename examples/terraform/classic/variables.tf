terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 5.10" }
  }
}

variable "subnet_ids" {
  description = "Subnets of one VPC."
  type        = list(string)
}

variable "ami" {
  description = "The image to launch. Change it to replace the instances."
  type        = string
}
