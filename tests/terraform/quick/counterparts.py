"""The Terraform resources that stand for each resource of the template.

Each function takes the properties that it knows out of `p`. One that is left over fails the test.
"""

import json
import re

from harness.expansion import later


def snake(name):
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def same(p, *names):
    return {snake(name): p.pop(name) for name in names if name in p}


def block(p, name, *names):
    """Terraform writes a nested block as a list of one."""
    if name not in p:
        return {}
    inner = p.pop(name)
    return {snake(name): [same(inner, *names) | inner]}


def function(key, name, p):
    # The code is compared by the tests of the package, and SAM adds the tag.
    del p["Code"]
    assert p.pop("Tags") == [{"Key": "lambda:createdBy", "Value": "SAM"}]
    attributes = same(p, "Description", "Role", "Timeout", "MemorySize", "Architectures", "Runtime", "Handler")
    attributes |= block(p, "Environment", "Variables") | block(p, "LoggingConfig", "LogGroup")
    variables = attributes["environment"][0]["variables"]
    variables |= {name: str(value) for name, value in variables.items()}
    attributes["logging_config"][0]["log_format"] = "Text"
    yield f'aws_lambda_function.this["{key}"]', attributes | {"function_name": p.pop("FunctionName", name)}


def role(key, name, p):
    (policy,) = p.pop("Policies")
    trust = {"assume_role_policy": p.pop("AssumeRolePolicyDocument"), "name_prefix": f"{name}-"}
    yield f'aws_iam_role.this["{key}"]', trust | same(p, "PermissionsBoundary")
    inline = {"name": policy["PolicyName"], "policy": policy["PolicyDocument"], "role": later(key, "name")}
    yield f'aws_iam_role_policy.this["{key}"]', inline


def log_group(key, name, p):
    yield "aws_cloudwatch_log_group.this", {"name": name} | same(p, "RetentionInDays", "KmsKeyId")


def queue(key, name, p):
    attributes = {"name": name} | same(p, "SqsManagedSseEnabled", "RedrivePolicy")
    attributes["visibility_timeout_seconds"] = p.pop("VisibilityTimeout", None)
    attributes["message_retention_seconds"] = p.pop("MessageRetentionPeriod", None)
    yield "aws_sqs_queue.dead_letter" if key == "DeadLetterQueue" else f'aws_sqs_queue.this["{key}"]', attributes


def queue_policy(key, name, p):
    (url,), policy = p.pop("Queues"), p.pop("PolicyDocument")
    for statement in policy["Statement"]:
        statement["Condition"]["ArnEquals"]["aws:SourceArn"].sort()
    yield f'aws_sqs_queue_policy.this["{key.removesuffix("Policy")}"]', {"queue_url": url, "policy": policy}


def mapping(key, name, p):
    attributes = same(p, "FunctionName", "EventSourceArn", "BatchSize", "MaximumBatchingWindowInSeconds")
    attributes |= same(p, "FunctionResponseTypes") | block(p, "ScalingConfig", "MaximumConcurrency")
    yield f'aws_lambda_event_source_mapping.this["{key.removeprefix("Function")}Queue"]', attributes


def rule(key, name, p):
    label, (target,) = "sweep" if key == "SweepRule" else f'this["{key}"]', p.pop("Targets")
    attributes = {"name": name} | same(p, "Description", "EventPattern", "ScheduleExpression")
    attributes["state"] = p.pop("State")
    yield f"aws_cloudwatch_event_rule.{label}", attributes
    attributes = {"rule": name, "target_id": target.pop("Id")} | same(target, "Arn")
    attributes |= block(target, "DeadLetterConfig", "Arn")
    attributes |= block(target, "RetryPolicy", "MaximumRetryAttempts", "MaximumEventAgeInSeconds")
    yield f"aws_cloudwatch_event_target.{label}", attributes | target


def permission(key, name, p):
    attributes = same(p, "FunctionName", "Action", "Principal", "SourceArn")
    yield "aws_lambda_permission.sweep", attributes | {"statement_id": key}


def invoke_config(key, name, p):
    assert (p.pop("Qualifier"), p.pop("DestinationConfig", {})) == ("$LATEST", {})
    attributes = same(p, "FunctionName", "MaximumRetryAttempts", "MaximumEventAgeInSeconds")
    yield f"aws_lambda_function_event_invoke_config.{'gate' if key.startswith('Gate') else 'sweep'}", attributes


def dimensions(p):
    return {each["Name"]: each["Value"] for each in p.pop("Dimensions", [])} or None


def metric_query(p):
    query = same(p, "Id", "Expression", "ReturnData")
    if stat := p.pop("MetricStat", None):
        metric = stat.pop("Metric")
        named = same(metric, "Namespace", "MetricName") | {"dimensions": dimensions(metric)}
        query["metric"] = [same(stat, "Period", "Stat") | named | stat | metric]
    return query | p


def alarm(key, name, p):
    attributes = same(p, "AlarmDescription", "Namespace", "MetricName", "Statistic", "Period", "EvaluationPeriods")
    attributes |= same(p, "DatapointsToAlarm", "ComparisonOperator", "Threshold", "TreatMissingData", "AlarmActions")
    attributes["dimensions"] = dimensions(p)
    attributes["metric_query"] = [metric_query(each) for each in p.pop("Metrics", [])]
    attributes["ok_actions"] = p.pop("OKActions", None)
    yield f'aws_cloudwatch_metric_alarm.this["{key}"]', attributes | {"alarm_name": name}


def dashboard(key, name, p):
    body = {"dashboard_body": json.loads(p.pop("DashboardBody"))}
    yield "aws_cloudwatch_dashboard.this[0]", same(p, "DashboardName") | body


BY_TYPE = {
    "AWS::CloudWatch::Alarm": alarm,
    "AWS::CloudWatch::Dashboard": dashboard,
    "AWS::Events::Rule": rule,
    "AWS::IAM::Role": role,
    "AWS::Lambda::EventInvokeConfig": invoke_config,
    "AWS::Lambda::EventSourceMapping": mapping,
    "AWS::Lambda::Function": function,
    "AWS::Lambda::Permission": permission,
    "AWS::Logs::LogGroup": log_group,
    "AWS::SQS::Queue": queue,
    "AWS::SQS::QueuePolicy": queue_policy,
}


def counterparts(expansion):
    """The attributes of each Terraform resource, by its address."""
    found = {}
    for key, properties in expansion.resources().items():
        found |= BY_TYPE[expansion.template["Resources"][key]["Type"]](key, expansion.name_of(key), properties)
        assert not properties, f"{key} has properties that terraform/stack may lack"
    return found
