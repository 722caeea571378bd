# Compares each instance as it is planned with the instance as it is, for the gate's preconditions.
#
# A new instance has no ID at plan time, so it is read only once it is as planned. That is why a replacement passes.
# The data source must have no condition and no depends_on: either would put every read off until after the change.

locals {
  # Those that are objects. `length` gives an answer even for an ID that is not known yet.
  planned = { for key, vm in var.instances : key => vm if !can(length([tostring(vm)])) }

  # EC2's copy is known by its SHA-1, and Terraform can hash only text.
  user_data = {
    for key, vm in local.planned : key => {
      text   = vm.user_data == null ? "" : vm.user_data
      base64 = vm.user_data_base64 == null ? "" : vm.user_data_base64
    }
  }
  is_binary = { for key, given in local.user_data : key => !can(base64decode(given.base64)) }

  # Compressed user data must be fetched to be compared. A secret is not, since its copy would not be marked as one.
  is_fetched = { for key, given in local.user_data : key => try(!issensitive(given.base64), false) ? local.is_binary[key] : false }
}

data "aws_instance" "live" {
  for_each = { for key, vm in local.planned : key => vm.id }

  instance_id   = each.value
  get_user_data = local.is_fetched[each.key]
}

locals {
  live = data.aws_instance.live

  # Version 5 of the provider shows user_data as its hash, and both take it in Base64 too.
  user_data_hashes = {
    for key, given in local.user_data : key => given.base64 != "" ? [try(sha1(base64decode(given.base64)), "")] : [
      given.text, sha1(given.text), try(sha1(base64decode(given.text)), given.text),
    ]
  }

  keeps_user_data = {
    for key, live in local.live : key => (
      local.is_fetched[key] ? live.user_data_base64 == local.user_data[key].base64 :
      local.is_binary[key] || contains(local.user_data_hashes[key], live.user_data == null ? "" : live.user_data)
    )
  }

  keeps_running = {
    for key, live in local.live : key => live.instance_type == local.planned[key].instance_type && local.keeps_user_data[key]
  }

  # With ignore_tags, the data source does not show the tag either.
  drain_tags = {
    for key, live in local.live : key => {
      live    = lower(trimspace(lookup(live.tags, "targetsync:drain", "false")))
      planned = try(local.planned[key].tags_all["targetsync:drain"], null)
    }
  }

  # A configuration that sets the tag itself may change its own bare word.
  keeps_its_drain = {
    for key, tag in local.drain_tags : key => (
      contains(["false", "no", "off", "0"], tag.live) ||
      (tag.planned == null ? false : lower(trimspace(tag.planned)) == tag.live || !strcontains(tag.live, " ") && !strcontains(tag.live, ":"))
    )
  }
}
