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

variable "groups" {
  description = "Up to five target groups, each with its port and its share of the traffic."
  type        = map(object({ port = number, weight = number }))
  default     = { blue = { port = 80, weight = 100 } }
}
