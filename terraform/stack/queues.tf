# Two queues, so that a burst of launches becomes a few calls and a Spot warning never waits behind it.

locals {
  queues = {
    DeparturesQueue = {
      # Just above the function's timeout, so that a failed message comes back soon.
      visibility = 60
      batch_size = 10
      # On a quiet queue, any window can hold a message for 20 seconds.
      window      = null
      concurrency = 4
    }
    ArrivalsQueue = {
      # Short enough that a failed `running` event returns twice while it still counts as new.
      visibility  = 120
      batch_size  = 1000
      window      = 1
      concurrency = 2
    }
  }

  all_queues      = merge(aws_sqs_queue.this, { DeadLetterQueue = aws_sqs_queue.dead_letter })
  queue_arns      = { for id, queue in aws_sqs_queue.this : id => "${local.arn.sqs}:${queue.name}" }
  dead_letter_arn = "${local.arn.sqs}:${aws_sqs_queue.dead_letter.name}"
}

resource "aws_sqs_queue" "this" {
  for_each = local.queues

  region                     = var.region
  name                       = "${var.name}-${each.key}"
  sqs_managed_sse_enabled    = true
  visibility_timeout_seconds = each.value.visibility
  redrive_policy             = jsonencode({ deadLetterTargetArn = local.dead_letter_arn, maxReceiveCount = 5 })
  tags                       = var.tags
}

resource "aws_sqs_queue" "dead_letter" {
  region                    = var.region
  name                      = "${var.name}-DeadLetterQueue"
  sqs_managed_sse_enabled   = true
  message_retention_seconds = 1209600
  tags                      = var.tags
}

# A rule may send to its own queue, and to the dead-letter queue.
resource "aws_sqs_queue_policy" "this" {
  for_each = toset(["ArrivalsQueue", "DeparturesQueue", "DeadLetterQueue"])

  region    = var.region
  queue_url = local.all_queues[each.key].url

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "events.amazonaws.com" }
      Action    = "sqs:SendMessage"
      Resource  = "${local.arn.sqs}:${local.all_queues[each.key].name}"
      Condition = {
        ArnEquals = {
          "aws:SourceArn" = [
            for id, rule in local.rules : "${local.arn.events}:rule/${aws_cloudwatch_event_rule.this[id].name}"
            if contains([rule.queue, "DeadLetterQueue"], each.key)
          ]
        }
      }
    }]
  })
}

resource "aws_lambda_event_source_mapping" "this" {
  for_each = local.queues

  region                             = var.region
  function_name                      = local.function.function_name
  event_source_arn                   = local.queue_arns[each.key]
  batch_size                         = each.value.batch_size
  maximum_batching_window_in_seconds = each.value.window
  function_response_types            = ["ReportBatchItemFailures"]
  tags                               = var.tags

  scaling_config {
    maximum_concurrency = each.value.concurrency
  }
}
