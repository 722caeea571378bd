# Each team hears of its own problems, and the platform team of those that are no team's.
#
# The teams tag their groups and instances with targetsync:team.

locals {
  # By the value of the dimension Team, which is in lower case.
  topics = {
    payments = var.payments_topic_arn
    search   = var.search_topic_arn
    "(none)" = var.platform_topic_arn
  }
}

module "targetsync" {
  source       = "../../../terraform/stack"
  package_file = var.package_file

  # The other alarms are about targetsync itself, and stay with whoever runs it.
  alarm_topic_arn       = var.platform_topic_arn
  create_problems_alarm = false
}

resource "aws_cloudwatch_metric_alarm" "problems" {
  for_each = local.topics

  alarm_name        = "targetsync-problems-${trim(each.key, "()")}"
  alarm_description = "No sweep for 15 minutes has been free of these problems. Run targetsync plan."
  alarm_actions     = [each.value]
  ok_actions        = [each.value]

  namespace   = "targetsync"
  metric_name = "SweepProblems"
  dimensions  = { FunctionName = module.targetsync.function_name, Team = each.key }

  # Each period must have a sweep, so lengthen it along with a slower schedule. The stack's own alarm tells of missing sweeps.
  period              = 300
  evaluation_periods  = 3
  statistic           = "Minimum"
  comparison_operator = "GreaterThanThreshold"
  threshold           = 0
  treat_missing_data  = "notBreaching"
}
