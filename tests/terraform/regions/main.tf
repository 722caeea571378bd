# The stack in two regions of one account, with one provider.

variable "package_file" {
  type = string
}

module "targetsync" {
  source   = "../../../terraform/stack"
  for_each = toset(["us-east-1", "eu-west-1"])

  region           = each.key
  package_file     = var.package_file
  create_dashboard = true
  tags             = { team = "edge" }
}

output "stacks" {
  value = module.targetsync
}
