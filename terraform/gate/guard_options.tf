# The provider also stops an instance for new cpu_options or a new capacity_reservation_specification. No data source
# shows those, so the module remembers what each instance had.

locals {
  # A resource has each as a list of one block, and a module's input as an object.
  blocks = {
    for key, vm in local.planned : key => {
      for name in ["cpu_options", "capacity_reservation_specification"] : name => flatten([vm[name]]) if contains(keys(vm), name)
    }
  }

  reservations = {
    for key, blocks in local.blocks : key => try(flatten([blocks.capacity_reservation_specification[0].capacity_reservation_target]), [])
  }

  # Providers and their versions write a value that is not set in each of these ways.
  options = {
    for key, blocks in local.blocks : key => join(" ", [
      for value in [
        try(blocks.cpu_options[0].core_count, null),
        try(blocks.cpu_options[0].threads_per_core, null),
        try(blocks.cpu_options[0].nested_virtualization, null),
        try(blocks.capacity_reservation_specification[0].capacity_reservation_preference, null),
        try(local.reservations[key][0].capacity_reservation_id, null),
        try(local.reservations[key][0].capacity_reservation_resource_group_arn, null),
      ] : replace(coalesce(tostring(value), "-"), "/^(0|disabled)$/", "-")
    ])
  }

  keeps_its_options = { for key, options in local.options : key => terraform_data.targetsync_options[key].input == options }
}

resource "terraform_data" "targetsync_options" {
  for_each = { for key, vm in local.planned : key => local.ids[key] }

  input = local.options[each.key]

  # A new type brings its own number of cores, once a roll has made that change.
  triggers_replace = {
    instance = each.value
    type     = local.live[each.key].instance_type
    given    = keys(local.blocks[each.key])
  }

  lifecycle {
    ignore_changes = [input]
  }
}
