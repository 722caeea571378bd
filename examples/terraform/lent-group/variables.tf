terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 6.0" }
  }
}

variable "network_deployer_arn" {
  description = "A role in the network account under which Terraform may create a role and a target group."
  type        = string
}

variable "network_vpc_id" {
  description = "The load balancer's VPC. It is shared with this account, or has routes to the subnets below."
  type        = string
}

variable "subnet_ids" {
  description = "The subnets to launch in."
  type        = list(string)
}

variable "ami" {
  description = "An x86_64 image."
  type        = string
}

variable "package_file" {
  description = "The x86_64 zip that `make dist` wrote. Modules that come from the archive need none."
  type        = string
}
