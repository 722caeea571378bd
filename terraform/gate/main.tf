# One invocation for each instance: `create` waits until it serves, and `delete` until it has drained.

locals {
  ids = { for key, vm in var.instances : key => try(vm.id, vm) }
}

resource "aws_lambda_invocation" "gate" {
  for_each = local.ids

  function_name   = var.function_name
  lifecycle_scope = "CRUD"

  # A change to the input sends `update`. With no groups the field is left out, so that older gates see no change.
  input = jsonencode(merge(
    { action = "gate", instances = [each.value], timeout = var.timeout },
    { for field in ["groups"] : field => var.groups if length(var.groups) > 0 },
  ))

  # A new ID replaces the invocation, which makes the new instance ready and only then drains the old.
  triggers = { instance = each.value }

  depends_on = [var.after]

  lifecycle {
    # Terraform passes this on to the instances, since the invocation depends on them.
    create_before_destroy = true

    # A new name would replace the invocation, and so drain an instance that is meant to stay.
    ignore_changes = [function_name]

    precondition {
      condition     = lookup(local.keeps_running, each.key, true)
      error_message = <<-TEXT
        This plan would restart the instance ${jsonencode(each.key)} in place, for a new instance_type or user data. That
        passes no gate, so the fleet would drop requests. Roll the plan instead, which is saved despite this error:

          terraform plan -out=plan
          targetsync roll --plan plan -- terraform apply

        Or make the change a replacement, with -replace or user_data_replace_on_change.
      TEXT
    }

    precondition {
      condition     = lookup(local.keeps_its_drain, each.key, true)
      error_message = <<-TEXT
        This plan would undo the tag targetsync:drain on the instance ${jsonencode(each.key)}, which would then serve in
        the middle of whatever it was drained for. Add this to the AWS provider:

          ignore_tags { keys = ["targetsync:drain"] }

        If the drain is meant to end, run `targetsync undrain` first.
      TEXT
    }
  }
}
