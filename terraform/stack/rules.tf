# The events that wake the function, each with its queue.

locals {
  # A bus may carry events that other accounts and regions forward to it.
  from_here = { account = [data.aws_caller_identity.current.account_id], region = [local.region] }

  state_change = { source = ["aws.ec2"], detail-type = ["EC2 Instance State-change Notification"] }
  tag_change   = { source = ["aws.tag"], detail-type = ["Tag Change on Resource"] }
  on_instance  = { service = ["ec2"], resource-type = ["instance"] }

  on_group = {
    service = ["elasticloadbalancing"]
    changed-tag-keys = [
      for key in ["mode", "labels", "min-healthy", "min-healthy-per-zone", "interface", "select", "admit", "rejoin", "ignore", "account"] :
      "targetsync:${key}"
    ]
  }

  every_rule = {
    DownRule = {
      description = "An instance stops or ends."
      queue       = "DeparturesQueue"
      pattern     = merge(local.state_change, { detail = { state = ["stopping", "stopped", "shutting-down", "terminated"] } })
    }
    SpotWarningRule = {
      description = "EC2 is about to reclaim an instance."
      queue       = "DeparturesQueue"
      pattern = {
        source      = ["aws.ec2"]
        detail-type = ["EC2 Spot Instance Interruption Warning", "EC2 Capacity Reservation Instance Interruption Warning"]
      }
    }
    ScaleInRule = {
      description = "A termination hook holds an instance."
      queue       = "DeparturesQueue"
      pattern     = { source = ["aws.autoscaling"], detail-type = ["EC2 Instance-terminate Lifecycle Action"] }
    }
    RunningRule = {
      description = "An instance runs."
      queue       = "ArrivalsQueue"
      pattern     = merge(local.state_change, { detail = { state = ["running"] } })
    }
    InServiceRule = {
      description = "Auto Scaling has launched an instance."
      queue       = "ArrivalsQueue"
      pattern     = { source = ["aws.autoscaling"], detail-type = ["EC2 Instance Launch Successful"] }
    }
    SpotFulfilledRule = {
      description = "A Spot request gets its instance."
      queue       = "ArrivalsQueue"
      pattern     = { source = ["aws.ec2"], detail-type = ["EC2 Spot Instance Request Fulfillment"] }
    }
    InstanceTagRule = {
      description = "One of targetsync's tags changes on an instance."
      queue       = "ArrivalsQueue"
      pattern = merge(local.tag_change, {
        detail = merge(local.on_instance, { changed-tag-keys = [var.tag_key, { prefix = "${var.tag_key}:" }, "targetsync:drain"] })
      })
    }
    SelectTagRule = {
      description = "A tag by which groups may select changes on an instance."
      queue       = "ArrivalsQueue"
      pattern     = merge(local.tag_change, { detail = merge(local.on_instance, { changed-tag-keys = var.select_keys }) })
    }
    GroupTagRule = {
      description = "One of targetsync's tags changes on a target group."
      queue       = "ArrivalsQueue"
      pattern     = merge(local.tag_change, { detail = merge(local.on_group, { resource-type = ["targetgroup"] }) })
    }
    ClassicTagRule = {
      description = "One of targetsync's tags changes on a Classic Load Balancer."
      queue       = "ArrivalsQueue"
      pattern     = merge(local.tag_change, { detail = merge(local.on_group, { resource-type = ["loadbalancer"] }) })
    }
  }

  optional_rules = { SelectTagRule = length(var.select_keys) > 0, ClassicTagRule = var.classic }
  rules          = { for id, rule in local.every_rule : id => rule if lookup(local.optional_rules, id, true) }
}

resource "aws_cloudwatch_event_rule" "this" {
  for_each = local.rules

  region        = var.region
  name          = "${var.name}-${each.key}"
  description   = each.value.description
  state         = "ENABLED" # If it were left out, an apply would not turn a disabled rule back on.
  event_pattern = jsonencode(merge(local.from_here, each.value.pattern))
  tags          = var.tags
}

resource "aws_cloudwatch_event_target" "this" {
  for_each = local.rules

  region    = var.region
  rule      = aws_cloudwatch_event_rule.this[each.key].name
  target_id = trimsuffix(each.value.queue, "Queue")
  arn       = local.queue_arns[each.value.queue]

  dead_letter_config {
    arn = local.dead_letter_arn
  }

  # EventBridge does not retry an event that a queue refuses.
  depends_on = [aws_sqs_queue_policy.this]
}
