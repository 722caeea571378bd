# One invocation for each instance: `create` waits until it serves, and `delete` until it has drained.

locals {
  # A Spot request's own ID is not its instance's. `coalesce` passes over the null that a module may output for one.
  ids = { for key, vm in var.instances : key => try(coalesce(try(vm.spot_instance_id, null), vm.id), vm) }

  # A gate is known by `since`, so the gates of an instance that is listed twice lie a year apart.
  keys_of = { for key, id in local.ids : id => key... }

  # Terraform ends no instance until every gate is deleted, which can take hours in a large fleet, or a second apply.
  last_drain_seconds = 24 * 60 * 60
}

resource "aws_lambda_invocation" "gate" {
  for_each = local.ids

  function_name   = var.function_name
  lifecycle_scope = "CRUD"

  input = jsonencode({
    action    = "gate"
    instances = [each.value]
    groups    = var.groups
    timeout   = var.timeout
    "for"     = local.last_drain_seconds
    since     = timeadd(plantimestamp(), "${index(local.keys_of[each.value], each.key) * 8760}h")
  })

  # A new ID replaces the invocation, which makes the new instance ready and only then drains the old.
  triggers = { instance = each.value }

  depends_on = [var.after, terraform_data.targetsync_keys]

  lifecycle {
    # Terraform passes this on to the instances, since the invocation depends on them.
    create_before_destroy = true

    # A gate keeps the input with which it was made, so that `delete` says which gate it is. See takeover.tf.
    ignore_changes       = [function_name, input]
    replace_triggered_by = [terraform_data.targetsync_timeout]

    precondition {
      condition     = var.unguarded || contains(keys(local.objects), each.key)
      error_message = <<-TEXT
        The instance ${jsonencode(each.key)} is given by its ID alone, so the module cannot see a plan that would restart
        it in place. Pass an aws_instance, or an object with what a module was given:

          { id = module.web.id, instance_type = var.instance_type, user_data = var.user_data }

        To go without that guard, set unguarded = true.
      TEXT
    }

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
      condition     = lookup(local.keeps_its_options, each.key, true)
      error_message = <<-TEXT
        This plan would restart the instance ${jsonencode(each.key)} in place, for new cpu_options or a new
        capacity_reservation_specification. Roll the plan instead, which is saved despite this error:

          terraform plan -out=plan
          targetsync roll --plan plan -- terraform apply

        The module cannot read these two from EC2, so it remembers them. If the instance has the new values already,
        apply once with -replace for this module's terraform_data.targetsync_options[${jsonencode(each.key)}].
      TEXT
    }

    precondition {
      condition     = lookup(local.keeps_its_attribute, each.key, true)
      error_message = <<-TEXT
        This plan would restart the instance ${jsonencode(each.key)} in place, since its user data moves between user_data
        and user_data_base64. Leave it where it was, or roll the plan, which is saved despite this error:

          terraform plan -out=plan
          targetsync roll --plan plan -- terraform apply

        After that, apply once with -replace for this module's terraform_data.targetsync_attribute[${jsonencode(each.key)}].
      TEXT
    }

    precondition {
      condition     = lookup(local.keeps_its_drain, each.key, true)
      error_message = <<-TEXT
        This plan would undo the tag targetsync:drain on the instance ${jsonencode(each.key)}, which would then serve in
        the middle of whatever it was drained for. Add this to the AWS provider:

          ignore_tags { keys = ["targetsync:drain", "targetsync:change"] }

        If the drain is meant to end, run `targetsync undrain` first.
      TEXT
    }
  }
}

# A new timeout reaches the gates by replacing them.
resource "terraform_data" "targetsync_timeout" {
  triggers_replace = var.timeout
}

# The wait for new groups. It only creates, since the provider repeats a `create` that has failed, and no `update`.
resource "aws_lambda_invocation" "groups" {
  function_name = var.function_name

  input = jsonencode({
    action    = "groups"
    instances = [for id in values(local.ids) : id if length(var.groups) > 0]
    groups    = var.groups
    timeout   = var.timeout
  })

  triggers = { groups = join(" ", sort(var.groups)) }

  depends_on = [var.after, aws_lambda_invocation.gate]

  lifecycle {
    # After a failure the old one is kept, so a revert waits for nothing.
    create_before_destroy = true

    # A new instance's own gate waits for the groups.
    ignore_changes = [function_name, input]
  }
}
