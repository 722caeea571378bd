locals {
  our_metric = {
    for metric in ["Changes", "DryRun", "SweepCompleted", "Problems", "SweepProblems", "Holds", "EventToWrite", "Failures", "FailedDepartureAge"] :
    metric => ["targetsync", metric, "FunctionName", local.function.function_name]
  }

  charts = [
    {
      title   = "Changes and sweeps"
      stat    = "Sum"
      metrics = [local.our_metric.Changes, local.our_metric.DryRun, local.our_metric.SweepCompleted]
    },
    {
      title   = "Problems and holds in a run"
      stat    = "Maximum"
      metrics = [local.our_metric.Problems, local.our_metric.SweepProblems, local.our_metric.Holds]
    },
    {
      title   = "From event to write"
      stat    = "Maximum"
      metrics = [local.our_metric.EventToWrite]
    },
    {
      title   = "Failures"
      stat    = "Sum"
      metrics = [local.our_metric.Failures, ["AWS/Lambda", "Errors", "FunctionName", local.function.function_name]]
    },
    {
      title = "Oldest waiting event"
      stat  = "Maximum"
      metrics = concat([local.our_metric.FailedDepartureAge], [
        for id in ["DeparturesQueue", "ArrivalsQueue"] :
        ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", aws_sqs_queue.this[id].name]
      ])
    },
    {
      title   = "Dead letters"
      stat    = "Maximum"
      metrics = [["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", aws_sqs_queue.dead_letter.name]]
    },
  ]
}

resource "aws_cloudwatch_dashboard" "this" {
  count = var.create_dashboard ? 1 : 0

  # All regions share one list of dashboards, so the name holds the region.
  region         = var.region
  dashboard_name = "${var.name}-${local.region}"

  dashboard_body = jsonencode({
    widgets = [
      for chart in local.charts :
      { type = "metric", width = 12, height = 6, properties = merge(chart, { region = local.region, period = 60 }) }
    ]
  })
}
