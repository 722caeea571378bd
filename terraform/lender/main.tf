# What lender.yaml deploys, as native resources. A test keeps the two equal.

terraform {
  required_version = ">= 1.7"

  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 6.0" }
  }
}

data "aws_caller_identity" "current" {}

data "aws_partition" "current" {}

locals {
  partition = data.aws_partition.current.partition
  account   = data.aws_caller_identity.current.account_id

  # A fixed name, so that the borrower's stack can be given its ARN before it exists.
  name = "targetsync-${var.borrower_account}"

  # Actions that begin with Describe cannot be limited to resources.
  statements = [
    {
      Sid = "Read"
      Action = [
        "elasticloadbalancing:DescribeLoadBalancerAttributes",
        "elasticloadbalancing:DescribeTags",
        "elasticloadbalancing:DescribeTargetGroupAttributes",
        "elasticloadbalancing:DescribeTargetGroups",
        "elasticloadbalancing:DescribeTargetHealth",
      ]
      Resource = "*"
    },
    # ELB makes these reads with the rights of whoever registers a target.
    {
      Sid      = "ReadForElb"
      Action   = ["ec2:DescribeInstances", "ec2:DescribeInternetGateways", "ec2:DescribeSubnets", "ec2:DescribeVpcs"]
      Resource = "*"
    },
    {
      Sid      = "WriteLentGroups"
      Action   = ["elasticloadbalancing:DeregisterTargets", "elasticloadbalancing:RegisterTargets"]
      Resource = "arn:${local.partition}:elasticloadbalancing:*:${local.account}:targetgroup/*"
      Condition = {
        StringEquals              = { "aws:ResourceTag/targetsync:account" = var.borrower_account }
        "Null"                    = { "aws:ResourceTag/targetsync:mode" = "false" }
        StringNotEqualsIgnoreCase = { "aws:ResourceTag/targetsync:mode" = "off" }
      }
    },
  ]
}

resource "aws_iam_role" "this" {
  name = local.name
  tags = var.tags

  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Principal = { AWS = concat(var.stack_role_arns, var.operator_arns) }, Action = "sts:AssumeRole" }]
  })
}

resource "aws_iam_role_policy" "this" {
  name = "targetsync"
  role = aws_iam_role.this.name

  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for statement in local.statements : merge(statement, { Effect = "Allow" })]
  })
}
