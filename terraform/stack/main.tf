# What template.yaml deploys, as native resources. A test keeps the two equal.
#
# A resource is named NAME-ID, after its logical ID in the template. ARNs are put together from those names, so that a
# plan shows each policy whole.

terraform {
  required_version = ">= 1.7"

  required_providers {
    # Version 6 gave each resource its `region`.
    aws = { source = "hashicorp/aws", version = ">= 6.0" }
  }
}

data "aws_caller_identity" "current" {}

data "aws_partition" "current" {}

data "aws_region" "current" {
  region = var.region
}

locals {
  region = data.aws_region.current.region

  # The start of an ARN in this account and region, for each service.
  arn = {
    for service in ["autoscaling", "ec2", "elasticloadbalancing", "events", "lambda", "logs", "sqs"] :
    service => "arn:${data.aws_partition.current.partition}:${service}:${local.region}:${data.aws_caller_identity.current.account_id}"
  }
}
