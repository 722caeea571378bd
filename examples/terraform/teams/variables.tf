terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 6.0" }
  }
}

variable "payments_topic_arn" {
  description = "The SNS topic of the team payments."
  type        = string
}

variable "search_topic_arn" {
  description = "That of the team search."
  type        = string
}

variable "platform_topic_arn" {
  description = "That of whoever runs targetsync."
  type        = string
}

variable "package_file" {
  description = "The x86_64 zip that `make dist` wrote. Modules that come from the archive need none."
  type        = string
}
