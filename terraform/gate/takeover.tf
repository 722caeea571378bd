# A renamed key or a shifted list deletes the gate of an instance that stays, and that looks just like a scale-in.
#
# So this tells the function which gate each instance has now. It depends on the gates, and Terraform therefore runs it
# after the last new gate is made, and before the first old one is deleted.

resource "aws_lambda_invocation" "takeover" {
  function_name = var.function_name

  input = jsonencode({
    action = "takeover"

    # A gate that an earlier release made has no `since`.
    gates = zipmap(
      [for gate in aws_lambda_invocation.gate : gate.triggers.instance],
      [for gate in aws_lambda_invocation.gate : lookup(jsondecode(gate.input), "since", null)],
    )
  })

  triggers = { keys = terraform_data.targetsync_keys.id }

  lifecycle {
    create_before_destroy = true
    ignore_changes        = [function_name]
  }
}

# It is replaced before any gate is made. So the revert of an apply that failed halfway gets a takeover too.
resource "terraform_data" "targetsync_keys" {
  triggers_replace = local.ids
}
