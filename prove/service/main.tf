# The service that a proof builds. The script unpacks the modules beside these files, and sets every variable.

terraform {
  required_version = ">= 1.7"

  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 6.0" }
  }
}

variable "name" {
  description = "Begins the name of everything, and is the value of the tag `proof`. The clean-up finds things by both."
  type        = string
}

variable "account" { type = string }
variable "region" { type = string }
variable "zones" { type = list(string) }
variable "ami" { type = string }
variable "is_nlb" { type = bool }
variable "has_own_stack" { type = bool }
variable "stack" { type = string }
variable "tag_key" { type = string }
variable "servers" { type = set(string) }
variable "server_type" { type = string }
variable "has_gates" { type = bool }
variable "slow_seconds" { type = number }
variable "ends_at" { type = string }

provider "aws" {
  region              = var.region
  allowed_account_ids = [var.account]

  default_tags {
    tags = { proof = var.name }
  }

  ignore_tags {
    keys = ["targetsync:drain", "targetsync:change"]
  }
}

module "stack" {
  source = "./modules/stack"
  count  = var.has_own_stack ? 1 : 0

  name                 = var.stack
  permissions_boundary = aws_iam_policy.boundary[0].arn
}

# A stack manages every group that opts in, also while the proof runs or after it is killed. This one may write only to the proof's.
resource "aws_iam_policy" "boundary" {
  count = var.has_own_stack ? 1 : 0

  name = var.name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      # A boundary grants nothing. This leaves the roles' own policies as they are.
      { Effect = "Allow", Action = "*", Resource = "*" },
      { Effect = "Deny", Action = "autoscaling:CompleteLifecycleAction", Resource = "*" },
      {
        Effect      = "Deny"
        Action      = ["elasticloadbalancing:DeregisterTargets", "elasticloadbalancing:RegisterTargets"]
        NotResource = "arn:*:elasticloadbalancing:*:*:targetgroup/${var.name}-*"
      },
    ]
  })
}

# The first servers have no gate, since a gate would register them in the place of an event.
module "gate" {
  source = "./modules/gate"
  count  = var.has_gates ? 1 : 0

  function_name = "${var.stack}-gate"
  instances     = aws_instance.server
  after         = aws_lb_listener.web.arn
}

output "servers" {
  value = { for key, server in aws_instance.server : key => server.id }
}

output "client" {
  value = { id = aws_instance.client.id, address = aws_instance.client.private_ip }
}

output "groups" {
  value = { web = aws_lb_target_group.web.arn, by_id = aws_lb_target_group.by_id.arn, by_address = aws_lb_target_group.by_address.arn }
}
