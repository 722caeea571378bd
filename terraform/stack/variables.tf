variable "name" {
  description = "Begins the name of every resource. The gate function is NAME-gate."
  type        = string
  default     = "targetsync"
  nullable    = false

  validation {
    condition     = can(regex("^[A-Za-z][A-Za-z0-9-]{0,39}$", var.name))
    error_message = "The name must be a letter, followed by up to 39 letters, digits and dashes."
  }
}

variable "region" {
  description = "The region to deploy in. The default is the provider's."
  type        = string
  default     = null
}

variable "tags" {
  description = "Tags for every resource that takes them."
  type        = map(string)
  default     = {}
  nullable    = false
}

variable "package_file" {
  description = "The function's zip, in place of the one inside the module. It must be built for `architecture`."
  type        = string
  default     = null
}

variable "package_s3" {
  description = "The same, as an object in a bucket of this region. New code needs a new key or version."
  type        = object({ bucket = string, key = string, version = optional(string) })
  default     = null
}

# The rest are the template's parameters.

variable "dry_run" {
  description = "Plan and report, but write nothing."
  type        = bool
  default     = false
  nullable    = false
}

variable "tag_key" {
  description = "The instance tag that lists its groups."
  type        = string
  default     = "targetsync:groups"
  nullable    = false

  validation {
    condition     = can(regex("^[A-Za-z0-9 _.:/=+@-]{1,128}$", var.tag_key)) && trimspace(var.tag_key) == var.tag_key
    error_message = "The tag key must have 1 to 128 letters, digits, inner spaces and _ . : / = + - @"
  }

  validation {
    condition     = !startswith(lower(var.tag_key), "aws:") && !contains(["targetsync", "targetsync:drain"], var.tag_key)
    error_message = "The tag key is reserved: it cannot be targetsync or targetsync:drain, or start with aws:"
  }
}

variable "classic" {
  description = "Include Classic Load Balancers."
  type        = bool
  default     = false
  nullable    = false
}

variable "select_keys" {
  description = "Up to 20 instance tag keys that a group's targetsync:select may use."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for key in var.select_keys : can(regex("^[A-Za-z0-9_.:/+@-]{1,128}$", key))])
    error_message = "Each element must be one tag key, of 1 to 128 letters, digits and _ . : / + - @"
  }

  validation {
    condition     = length(var.select_keys) <= 20
    error_message = "The limit is 20 keys."
  }
}

variable "maintenance_lead" {
  description = "How many minutes before EC2's scheduled reboot, stop or retirement an instance is drained. 0 is off."
  type        = number
  default     = 15
  nullable    = false

  validation {
    condition     = var.maintenance_lead >= 0 && var.maintenance_lead <= 1440 && floor(var.maintenance_lead) == var.maintenance_lead
    error_message = "The lead must be a whole number of minutes, from 0 to 1440."
  }
}

variable "group_roles" {
  description = "The role to assume in each account that lends this one target groups."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for arn in var.group_roles : can(regex("^arn:[a-z-]+:iam::[0-9]{12}:role/[A-Za-z0-9/_+=.@-]+$", arn))])
    error_message = "Each element must be the ARN of one IAM role: arn:aws:iam::ACCOUNT:role/NAME."
  }

  validation {
    condition     = length(distinct([for arn in var.group_roles : try(split(":", arn)[4], arn)])) == length(var.group_roles)
    error_message = "Each role must be in another account."
  }

  validation {
    condition     = length(var.group_roles) <= 10
    error_message = "The limit is 10 roles."
  }
}

variable "sweep_schedule" {
  description = "How often every opted-in group is checked."
  type        = string
  default     = "rate(1 minute)"
  nullable    = false

  validation {
    condition     = can(regex("^(rate|cron)\\(.+\\)$", var.sweep_schedule))
    error_message = "The schedule must be a rate(...) or cron(...) expression."
  }
}

variable "sweep_alarm_minutes" {
  description = "How long sweeps may be missing, or keep finding problems, before an alarm. Cover at least three sweeps."
  type        = number
  default     = 15
  nullable    = false

  validation {
    condition     = var.sweep_alarm_minutes >= 5 && var.sweep_alarm_minutes <= 1440
    error_message = "The time must be from 5 to 1440 minutes."
  }
}

variable "architecture" {
  description = "x86_64 or arm64."
  type        = string
  default     = "x86_64"
  nullable    = false

  validation {
    condition     = contains(["x86_64", "arm64"], var.architecture)
    error_message = "The architecture must be x86_64 or arm64."
  }
}

variable "memory_size" {
  description = "In MB. It also sets the function's share of a core, and so how many instances a sweep can read."
  type        = number
  default     = 256
  nullable    = false

  validation {
    condition     = var.memory_size >= 128 && var.memory_size <= 10240
    error_message = "The memory must be from 128 to 10240 MB."
  }
}

variable "log_retention_days" {
  description = "How long the function's log is kept."
  type        = number
  default     = 30
  nullable    = false

  validation {
    condition     = contains([1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653], var.log_retention_days)
    error_message = "The retention must be one that CloudWatch Logs offers, such as 7, 14, 30, 90 or 365 days."
  }
}

variable "log_kms_key_arn" {
  description = "A KMS key of this region that encrypts the log."
  type        = string
  default     = ""
  nullable    = false

  validation {
    condition     = can(regex("^(arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+)?$", var.log_kms_key_arn))
    error_message = "This must be the ARN of a KMS key, not its ID or an alias."
  }
}

variable "permissions_boundary" {
  description = "The ARN of a policy that bounds both roles."
  type        = string
  default     = ""
  nullable    = false

  validation {
    condition     = can(regex("^(arn:[a-z-]+:iam::([0-9]{12}|aws):policy/.+)?$", var.permissions_boundary))
    error_message = "This must be the ARN of an IAM policy."
  }
}

variable "alarm_topic_arn" {
  description = "An SNS topic of this region that the alarms notify."
  type        = string
  default     = ""
  nullable    = false

  validation {
    condition     = can(regex("^(arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_-]+)?$", var.alarm_topic_arn))
    error_message = "This must be the ARN of a standard SNS topic."
  }
}

variable "create_problems_alarm" {
  description = "One alarm for all problems. Turn it off once each team has its own."
  type        = bool
  default     = true
  nullable    = false
}

variable "create_dashboard" {
  description = "Add a CloudWatch dashboard."
  type        = bool
  default     = false
  nullable    = false
}
