# Compares each instance as it is planned with the instance as it is, for the gate's preconditions.
#
# A new instance has no ID at plan time, so it is read only once it is as planned. That is why a replacement passes.
# The data source must have no condition and no depends_on: either would put every read off until after the change.

locals {
  # `length` gives an answer even for an ID that is not known yet.
  objects = { for key, vm in var.instances : key => vm if !can(length([tostring(vm)])) }

  # The provider never updates a Spot request's instance, nor its tags.
  planned = { for key, vm in local.objects : key => vm if !contains(keys(vm), "wait_for_fulfillment") }

  # EC2's copy is known by its SHA-1, and Terraform can hash only text.
  user_data = {
    for key, vm in local.planned : key => {
      text   = try(vm.user_data, null) == null ? "" : vm.user_data
      base64 = try(vm.user_data_base64, null) == null ? "" : vm.user_data_base64
    } if contains(keys(vm), "user_data") || contains(keys(vm), "user_data_base64")
  }

  # The provider takes user_data in Base64 too. Version 5 shows it as its hash, which only looks like that.
  as_base64 = {
    for key, given in local.user_data :
    key => replace(given.base64 != "" ? given.base64 : replace(given.text, "/^[0-9a-f]{40}$/", ""), "/[\\r\\n]/", "")
  }

  # Terraform cannot decode what is compressed, and it would put other text into Unicode's form NFC.
  is_opaque = {
    for key, encoded in local.as_base64 :
    key => length(encoded) % 4 == 0 && can(regex("^[A-Za-z0-9+/]+=?=?$", encoded)) && try(base64encode(base64decode(encoded)), "") != encoded
  }

  # Such user data must be fetched to be compared, and so must text that EC2 may hold in another form than NFC.
  # A secret is not fetched, since its copy would not be marked as one.
  is_fetched = {
    for key, given in local.user_data :
    key => try(!issensitive(local.as_base64[key]), false) ? local.is_opaque[key] || can(regex("[^[:ascii:]]", given.text)) : false
  }
}

data "aws_instance" "live" {
  for_each = { for key, vm in local.planned : key => local.ids[key] }

  instance_id   = each.value
  get_user_data = lookup(local.is_fetched, each.key, false)
}

locals {
  live = data.aws_instance.live

  user_data_hashes = {
    for key, given in local.user_data :
    key => concat([try(sha1(base64decode(local.as_base64[key])), "?")], given.base64 == "" ? [given.text, sha1(given.text)] : [])
  }

  keeps_user_data = {
    for key, given in local.user_data : key => (
      contains(local.user_data_hashes[key], local.live[key].user_data == null ? "" : local.live[key].user_data) ? true :
      !local.is_fetched[key] ? local.is_opaque[key] :
      local.live[key].user_data_base64 == local.as_base64[key] || try(base64decode(local.live[key].user_data_base64), null) == given.text
    )
  }

  # A module's input may be null, where a launch template gives the type.
  keeps_running = {
    for key, live in local.live :
    key => coalesce(local.planned[key].instance_type, live.instance_type) == live.instance_type && lookup(local.keeps_user_data, key, true)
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
      contains(["false", "no", "off", "0"], split(" ", tag.live)[0]) ||
      (tag.planned == null ? false : lower(trimspace(tag.planned)) == tag.live || !strcontains(tag.live, " ") && !strcontains(tag.live, ":"))
    )
  }
}
