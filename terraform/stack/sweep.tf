# The schedule. A sweep that fails is not retried, since the next one is a better retry.

resource "aws_cloudwatch_event_rule" "sweep" {
  region              = var.region
  name                = "${var.name}-SweepRule"
  description         = "Repairs what lost events and manual changes have left."
  state               = "ENABLED"
  schedule_expression = var.sweep_schedule
  tags                = var.tags
}

resource "aws_lambda_permission" "sweep" {
  region        = var.region
  statement_id  = "SweepPermission"
  function_name = local.function.function_name
  action        = "lambda:InvokeFunction"
  principal     = "events.amazonaws.com"
  source_arn    = "${local.arn.events}:rule/${aws_cloudwatch_event_rule.sweep.name}"
}

resource "aws_cloudwatch_event_target" "sweep" {
  region    = var.region
  rule      = aws_cloudwatch_event_rule.sweep.name
  target_id = "Sweep"
  arn       = "${local.arn.lambda}:function:${aws_lambda_permission.sweep.function_name}"

  retry_policy {
    maximum_retry_attempts       = 0
    maximum_event_age_in_seconds = 60
  }
}

resource "aws_lambda_function_event_invoke_config" "sweep" {
  region                       = var.region
  function_name                = local.function.function_name
  maximum_retry_attempts       = 0
  maximum_event_age_in_seconds = 60
}
