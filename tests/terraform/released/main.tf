# What the gate module of 0.4.0 leaves in a state.

variable "instances" { type = any }
variable "groups" { default = [] }
variable "after" { default = null }
variable "timeout" { default = null }

data "aws_instance" "live" {
  for_each    = { for key, vm in var.instances : key => vm.id }
  instance_id = each.value
}

resource "aws_lambda_invocation" "gate" {
  for_each = { for key, vm in var.instances : key => vm.id }

  function_name   = "targetsync-gate"
  lifecycle_scope = "CRUD"

  input = jsonencode(merge(
    { action = "gate", instances = [each.value], timeout = var.timeout },
    { for field in ["groups"] : field => var.groups if length(var.groups) > 0 },
  ))

  triggers   = { instance = each.value }
  depends_on = [var.after, data.aws_instance.live]

  lifecycle {
    create_before_destroy = true
    ignore_changes        = [function_name]
  }
}
