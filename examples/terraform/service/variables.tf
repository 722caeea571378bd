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

variable "package_file" {
  description = "The x86_64 zip that `make dist` wrote. Modules that come from the archive need none."
  type        = string
}

variable "server_port" {
  description = "The port that the instances listen on. With any other than 80, they never turn healthy."
  type        = number
  default     = 80
}
