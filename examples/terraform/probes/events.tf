# Records the events about the probes in a log, where ask.sh looks for them.

resource "aws_cloudwatch_log_group" "events" {
  name              = "/aws/events/${local.name}"
  retention_in_days = 1
}

resource "aws_cloudwatch_log_resource_policy" "events" {
  policy_name = local.name

  policy_document = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = ["events.amazonaws.com", "delivery.logs.amazonaws.com"] }
      Action    = ["logs:CreateLogStream", "logs:PutLogEvents"]
      Resource  = "${aws_cloudwatch_log_group.events.arn}:*"
    }]
  })
}

resource "aws_cloudwatch_event_rule" "events" {
  for_each = {
    tags     = { source = ["aws.tag"], detail = { changed-tag-keys = [local.name] } }
    launches = { detail-type = ["EC2 Instance Launch Successful"], detail = { AutoScalingGroupName = [local.name] } }
  }

  name          = "${local.name}-${each.key}"
  event_pattern = jsonencode(each.value)
}

resource "aws_cloudwatch_event_target" "events" {
  for_each = aws_cloudwatch_event_rule.events

  rule = each.value.name
  arn  = aws_cloudwatch_log_group.events.arn

  depends_on = [aws_cloudwatch_log_resource_policy.events]
}
