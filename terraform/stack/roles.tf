# Who gets which statements: the two roles, and the three policies that the module outputs.

locals {
  classic_reads  = var.classic ? ["read_classic"] : []
  classic_writes = var.classic ? ["read_for_classic_elb", "write_classic"] : []
  schedule_reads = var.maintenance_lead > 0 ? ["read_schedule"] : []
  # A lender's role can write, so the read-only policy lacks this.
  borrowing  = length(var.group_roles) > 0 ? ["assume_roles"] : []
  membership = concat(["read_for_elb", "write_groups"], local.classic_reads, local.classic_writes, local.schedule_reads, local.borrowing)
  # `check` looks for scheduled events also where the stack does not.
  for_commands = ["read_zones", "read_alarms", "read_wiring", "read_settings", "read_schedule"]
  logging      = var.log_kms_key_arn == "" ? ["log"] : ["log", "log_key"]

  rights = {
    Role        = concat(["read_with_hooks"], local.membership, ["complete_hooks", "receive"], local.logging)
    GateRole    = concat(["read"], local.membership, ["write_drain_tag"], local.logging)
    read_only   = concat(["read_with_hooks"], local.classic_reads, local.for_commands)
    operator    = distinct(concat(["read_with_hooks"], local.membership, ["complete_hooks", "write_drain_tag", "write_change_tag"], local.for_commands, ["call_function", "call_gate"]))
    gate_caller = ["call_gate"]
  }

  policies = {
    for holder, names in local.rights : holder => jsonencode({
      Version   = "2012-10-17"
      Statement = [for name in names : merge(local.statements[name], { Effect = "Allow" })]
    })
  }
}

resource "aws_iam_role" "this" {
  for_each = toset(["Role", "GateRole"])

  # Roles have no region, so each gets an ending of its own. The prefix may have 38 characters.
  name_prefix          = "${substr(var.name, 0, 28)}-${each.key}-"
  permissions_boundary = var.permissions_boundary == "" ? null : var.permissions_boundary
  tags                 = var.tags

  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Principal = { Service = "lambda.amazonaws.com" }, Action = "sts:AssumeRole" }]
  })
}

resource "aws_iam_role_policy" "this" {
  for_each = aws_iam_role.this

  name   = "targetsync"
  role   = each.value.name
  policy = local.policies[each.key]

  lifecycle {
    precondition {
      condition     = !strcontains(join(",", var.group_roles), "::${data.aws_caller_identity.current.account_id}:")
      error_message = "group_roles has a role in this very account, whose groups need none."
    }
  }
}
