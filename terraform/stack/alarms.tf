# docs/operations.md says what to do for each. The gate has none, since its caller gets its errors.

locals {
  # What an alarm has unless it says otherwise. With no `datapoints`, every one of its `minutes` must breach.
  # It watches either a `metric`, or an `expression` of its `inputs`.
  usual_alarm = {
    namespace  = "targetsync"
    dimensions = { FunctionName = local.function.function_name }
    statistic  = "Sum"
    comparison = "GreaterThanThreshold"
    threshold  = 0
    datapoints = null
    missing    = "notBreaching"
    expression = null
    inputs     = {}
  }

  alarms = {
    DeadLetterAlarm = merge(local.usual_alarm, {
      description = "An event could not be delivered or handled, and is in the dead-letter queue."
      namespace   = "AWS/SQS"
      metric      = "ApproximateNumberOfMessagesVisible"
      dimensions  = { QueueName = aws_sqs_queue.dead_letter.name }
      statistic   = "Maximum"
      minutes     = 1
    })

    ErrorsAlarm = merge(local.usual_alarm, {
      description = "Invocations end in an error, a crash or a time-out."
      namespace   = "AWS/Lambda"
      metric      = "Errors"
      minutes     = 5
      datapoints  = 3
    })

    # Lambda counts a batch with failed messages as a success, so this one has its own metric.
    FailuresAlarm = merge(local.usual_alarm, {
      description = "Calls to AWS keep failing, or messages are not understood."
      metric      = "Failures"
      minutes     = 5
      datapoints  = 3
    })

    # With a slower schedule most minutes have no sweep. Only a sweep with no problem keeps this alarm quiet.
    ProblemsAlarm = merge(local.usual_alarm, {
      description = "No sweep has been free of problems that need a person. Run targetsync plan."
      metric      = "SweepProblems"
      statistic   = "Minimum"
      minutes     = var.sweep_alarm_minutes
      missing     = "breaching"
    })

    # Where sweeps take the groups in turns, the clean turns would silence the other alarms. So one sighting is enough.
    PartialSweepAlarm = merge(local.usual_alarm, {
      description = "A sweep that could not reach every group met a fault in one. Run targetsync plan."
      metric      = "PartialSweepFaults"
      minutes     = var.sweep_alarm_minutes
      datapoints  = 1
    })

    # SQS leaves a message out of its age once it has been received three times, so the function reports those.
    DeparturesAlarm = merge(local.usual_alarm, {
      description = "A departure has waited over 90 seconds, of the 120 that a Spot warning gives."
      namespace   = null
      metric      = null
      dimensions  = null
      statistic   = null
      expression  = "MAX([FILL(queued, 0), FILL(failed, 0)])"
      inputs = {
        failed = { namespace = "targetsync", metric = "FailedDepartureAge", dimensions = local.usual_alarm.dimensions }
        queued = {
          namespace  = "AWS/SQS"
          metric     = "ApproximateAgeOfOldestMessage"
          dimensions = { QueueName = aws_sqs_queue.this["DeparturesQueue"].name }
        }
      }
      threshold = 90
      # Two deliveries of one message can be more than a minute apart.
      minutes    = 3
      datapoints = 1
    })

    NoSweepAlarm = merge(local.usual_alarm, {
      description = "No sweep has succeeded, so lost events are not being repaired."
      metric      = "SweepCompleted"
      comparison  = "LessThanThreshold"
      threshold   = 1
      minutes     = var.sweep_alarm_minutes
      missing     = "breaching"
    })
  }
}

resource "aws_cloudwatch_metric_alarm" "this" {
  for_each = { for id, alarm in local.alarms : id => alarm if id != "ProblemsAlarm" || var.create_problems_alarm }

  region              = var.region
  alarm_name          = "${var.name}-${each.key}"
  alarm_description   = each.value.description
  namespace           = each.value.namespace
  metric_name         = each.value.metric
  dimensions          = each.value.dimensions
  statistic           = each.value.statistic
  period              = each.value.expression == null ? 60 : null
  evaluation_periods  = each.value.minutes
  datapoints_to_alarm = each.value.datapoints
  comparison_operator = each.value.comparison
  threshold           = each.value.threshold
  treat_missing_data  = each.value.missing
  alarm_actions       = compact([var.alarm_topic_arn])
  ok_actions          = compact([var.alarm_topic_arn])
  tags                = var.tags

  dynamic "metric_query" {
    for_each = compact([each.value.expression])

    content {
      id          = "age"
      expression  = metric_query.value
      return_data = true
    }
  }

  dynamic "metric_query" {
    for_each = each.value.inputs

    content {
      id          = metric_query.key
      return_data = false

      metric {
        namespace   = metric_query.value.namespace
        metric_name = metric_query.value.metric
        dimensions  = metric_query.value.dimensions
        stat        = "Maximum"
        period      = 60
      }
    }
  }

  lifecycle {
    precondition {
      condition     = var.alarm_topic_arn == "" || strcontains(var.alarm_topic_arn, ":sns:${local.region}:")
      error_message = "alarm_topic_arn must be a topic in ${local.region}. Each region needs its own."
    }
  }
}
