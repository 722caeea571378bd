# A target group in the network account, filled with the instances of this one.
#
# The default provider is the account with the instances. The network account's listener is left out.

provider "aws" {
  ignore_tags {
    keys = ["targetsync:drain", "targetsync:change"]
  }
}

provider "aws" {
  alias = "network"

  assume_role {
    role_arn = var.network_deployer_arn
  }
}

data "aws_caller_identity" "borrower" {}

# The network account

module "lender" {
  source    = "../../../terraform/lender"
  providers = { aws = aws.network }

  borrower_account = data.aws_caller_identity.borrower.account_id
  stack_role_arns  = module.targetsync.role_arns
}

resource "aws_lb_target_group" "edge" {
  provider = aws.network

  name        = "targetsync-lent"
  target_type = "ip"
  port        = 80
  protocol    = "HTTP"
  vpc_id      = var.network_vpc_id

  tags = {
    "targetsync:mode"    = "exclusive"
    "targetsync:account" = data.aws_caller_identity.borrower.account_id
  }
}

# The account with the instances

module "targetsync" {
  source       = "../../../terraform/stack"
  package_file = var.package_file
  group_roles  = [module.lender.role_arn]
}

resource "aws_instance" "web" {
  count = 2

  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = element(var.subnet_ids, count.index)

  tags = { "targetsync:groups" = aws_lb_target_group.edge.name }
}

output "addresses" {
  value = aws_instance.web[*].private_ip
}
