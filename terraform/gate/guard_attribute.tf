# The provider stops an instance whose user data moves between user_data and user_data_base64, even if its bytes stay
# the same. EC2 does not know which of the two gave it, so the module remembers that.

locals {
  attributes = { for key, given in local.user_data : key => "text: ${given.text != ""}, base64: ${given.base64 != ""}" }

  keeps_its_attribute = { for key, used in local.attributes : key => terraform_data.targetsync_attribute[key].input == used }
}

resource "terraform_data" "targetsync_attribute" {
  for_each = { for key, given in local.user_data : key => local.ids[key] }

  input = local.attributes[each.key]

  # A roll of new bytes may move them too.
  triggers_replace = { instance = each.value, bytes = local.live[each.key].user_data }

  lifecycle {
    ignore_changes = [input]
  }
}
