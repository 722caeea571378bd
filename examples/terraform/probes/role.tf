# A role whose one right hangs on a group's tag, as the function's does.

data "aws_caller_identity" "current" {}

resource "aws_iam_role" "this" {
  name_prefix = "${local.name}-"

  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { AWS = data.aws_caller_identity.current.account_id }
      Action    = "sts:AssumeRole"
    }]
  })
}

resource "aws_iam_role_policy" "this" {
  role = aws_iam_role.this.name

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = "elasticloadbalancing:DeregisterTargets"
      Resource  = "*"
      Condition = { "Null" = { "aws:ResourceTag/${local.name}" = "false" } }
    }]
  })
}

output "role" {
  value = aws_iam_role.this.arn
}
