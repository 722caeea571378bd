variable "borrower_account" {
  description = "The account that has the instances. Lend it a group by the tag targetsync:account with this value."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^[0-9]{12}$", var.borrower_account))
    error_message = "This must be the 12 digits of an account's ID, in quotes."
  }
}

variable "stack_role_arns" {
  description = "The output role_arns of the borrower's stack. With a stack in each of several regions, those of all."
  type        = list(string)
  nullable    = false

  validation {
    condition = length(var.stack_role_arns) > 0 && alltrue([
      for arn in var.stack_role_arns : can(regex("^arn:[a-z-]+:iam::[0-9]{12}:role/[A-Za-z0-9/_+=.@-]+$", arn))
    ])
    error_message = "Each element must be the ARN of one IAM role, and there must be at least one."
  }
}

variable "operator_arns" {
  description = "Who else may run targetsync's commands on the lent groups. They can write to them as the stack can."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for arn in var.operator_arns : can(regex("^arn:[a-z-]+:iam::[0-9]{12}:(role|user)/[A-Za-z0-9/_+=.@-]+$", arn))])
    error_message = "Each element must be the ARN of one IAM role or user."
  }
}

variable "tags" {
  description = "Tags for the role."
  type        = map(string)
  default     = {}
  nullable    = false
}
