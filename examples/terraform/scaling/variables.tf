terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 5.10" }
  }
}

variable "vpc_id" {
  description = "The VPC to launch in."
  type        = string
}

variable "subnet_ids" {
  description = "Subnets of that VPC, in at least two zones."
  type        = list(string)
}

variable "ami" {
  description = "The image to launch."
  type        = string
}

variable "size" {
  description = "How many instances to run."
  type        = number
  default     = 1
}
