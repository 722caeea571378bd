terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 5.0" }
  }
}

variable "packaged_template" {
  description = "The file that `sam package` wrote."
  type        = string
}

variable "parameters" {
  description = "Stack parameters that differ from their defaults."
  type        = map(string)
  default     = {}
}
