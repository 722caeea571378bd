terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 5.0" }
  }
}

variable "vpc_id" {
  description = "The cluster's VPC."
  type        = string
}

variable "cluster" {
  description = "The cluster's name."
  type        = string
}

variable "node_groups" {
  description = "The names of the node groups that serve."
  type        = list(string)
}

variable "instance_profiles" {
  description = "The names of their instance profiles. EKS makes one for each node group, named eks-…"
  type        = list(string)
}
