terraform {
  required_providers {
    # Before 5.10, an invocation cannot take an input that is unknown at plan time, as a new instance's ID is.
    aws = { source = "hashicorp/aws", version = ">= 5.10" }
  }
}

variable "instances" {
  description = "Instance IDs, each under a key that stays the same when the instance is replaced."
  type        = map(string)
  nullable    = false
}

variable "groups" {
  description = "The ARNs of target groups in which each instance must be ready. A new one makes Terraform wait for that."
  type        = list(string)
  default     = []
  nullable    = false
}

variable "function_name" {
  description = "The targetsync stack's output gate_function_name, or GateFunctionName with SAM."
  type        = string
  default     = "targetsync-gate"
  nullable    = false
}

variable "timeout" {
  description = "How many seconds to wait for one instance. The default is as long as the function can, about 14 minutes."
  type        = number
  default     = null

  validation {
    condition     = coalesce(var.timeout, 1) >= 1 && coalesce(var.timeout, 1) <= 900
    error_message = "The timeout must be from 1 to 900 seconds."
  }
}
