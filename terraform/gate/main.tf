# One invocation for each instance: `create` waits until it serves, and `delete` until it has drained.

resource "aws_lambda_invocation" "gate" {
  for_each = var.instances

  function_name   = var.function_name
  lifecycle_scope = "CRUD"

  # A change to the input sends `update`. With no groups the field is left out, so that older gates see no change.
  input = jsonencode(merge(
    { action = "gate", instances = [each.value], timeout = var.timeout },
    { for field in ["groups"] : field => var.groups if length(var.groups) > 0 },
  ))

  # A new ID replaces the invocation, which makes the new instance ready and only then drains the old.
  triggers = { instance = each.value }

  lifecycle {
    # Terraform passes this on to the instances, since the invocation depends on them.
    create_before_destroy = true

    # A new name would replace the invocation, and so drain an instance that is meant to stay.
    ignore_changes = [function_name]
  }
}
