terraform {
  # In older releases, `try` makes an instance's ID unknown as soon as any of its attributes is.
  required_version = ">= 1.7"

  required_providers {
    # Before 5.10, an invocation cannot take an input that is unknown at plan time, as a new instance's ID is.
    aws = { source = "hashicorp/aws", version = ">= 5.10" }
  }
}

variable "instances" {
  description = "A list or map of aws_instance or aws_spot_instance_request, or of any objects with an id and an instance_type."
  type        = any
  nullable    = false

  validation {
    condition     = try(alltrue([for vm in var.instances : can(length([tostring(vm)])) || can(length([vm.id, vm.instance_type]))]), false)
    error_message = "Pass a list or map of objects that have an id and an instance_type. For a single instance, write [aws_instance.NAME]."
  }

  validation {
    condition     = try(alltrue([for vm in var.instances : try(vm.wait_for_fulfillment, true) == true]), true)
    error_message = "Set wait_for_fulfillment = true on each aws_spot_instance_request. Without it, Terraform does not know its instance."
  }
}

variable "unguarded" {
  description = "Lets instances hold bare IDs. A plan that restarts those in place then passes, and drops requests."
  type        = bool
  default     = false
  nullable    = false
}

variable "after" {
  description = "What must be in place before the gates, such as a listener's ARN. Use it instead of depends_on, which turns the guard off."
  type        = any
  default     = null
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
