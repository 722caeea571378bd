# The statements that the roles, and the policies for people, are made of. docs/security.md explains them.

locals {
  read_actions = [
    "autoscaling:DescribeAutoScalingGroups",
    "autoscaling:DescribeAutoScalingInstances",
    "ec2:DescribeInstances",
    "ec2:DescribeSpotInstanceRequests",
    "ec2:DescribeTags",
    "elasticloadbalancing:DescribeLoadBalancerAttributes",
    "elasticloadbalancing:DescribeTags",
    "elasticloadbalancing:DescribeTargetGroupAttributes",
    "elasticloadbalancing:DescribeTargetGroups",
    "elasticloadbalancing:DescribeTargetHealth",
  ]

  opted_in = {
    "Null"                    = { "aws:ResourceTag/targetsync:mode" = "false" }
    StringNotEqualsIgnoreCase = { "aws:ResourceTag/targetsync:mode" = "off" }
  }

  # Terraform calls with the qualifier $LATEST, which a policy on the bare ARN denies.
  gate_arns = [for qualifier in ["", ":$LATEST"] : "${local.arn.lambda}:function:${local.functions.GateFunction.name}${qualifier}"]

  function_arn = "${local.arn.lambda}:function:${local.functions.Function.name}"

  write_tag = {
    for key in ["targetsync:drain", "targetsync:change"] : key => {
      Action   = ["ec2:CreateTags", "ec2:DeleteTags"]
      Resource = "${local.arn.ec2}:instance/*"
      Condition = {
        "ForAllValues:StringEquals" = { "aws:TagKeys" = [key] }
        # DeleteTags with no key deletes every tag, and would pass the condition above.
        "Null" = { "aws:TagKeys" = "false" }
      }
    }
  }

  # Actions that begin with Describe cannot be limited to resources.
  statements = {
    read = { Sid = "Read", Action = local.read_actions, Resource = "*" }

    read_with_hooks = {
      Sid      = "Read"
      Action   = sort(concat(local.read_actions, ["autoscaling:DescribeLifecycleHooks"]))
      Resource = "*"
    }

    # ELB makes these reads with the rights of whoever registers a target.
    read_for_elb = {
      Sid      = "ReadForElb"
      Action   = ["ec2:DescribeInternetGateways", "ec2:DescribeSubnets", "ec2:DescribeVpcs"]
      Resource = "*"
    }

    write_groups = {
      Sid       = "WriteOptedInGroups"
      Action    = ["elasticloadbalancing:DeregisterTargets", "elasticloadbalancing:RegisterTargets"]
      Resource  = "${local.arn.elasticloadbalancing}:targetgroup/*"
      Condition = local.opted_in
    }

    read_classic = {
      Sid      = "ReadClassic"
      Action   = ["elasticloadbalancing:DescribeInstanceHealth", "elasticloadbalancing:DescribeLoadBalancers"]
      Resource = "*"
    }

    read_for_classic_elb = {
      Sid = "ReadForClassicElb"
      Action = [
        "ec2:DescribeAccountAttributes",
        "ec2:DescribeClassicLinkInstances",
        "ec2:DescribeSecurityGroups",
        "ec2:DescribeVpcClassicLink",
      ]
      Resource = "*"
    }

    write_classic = {
      Sid = "WriteOptedInClassic"
      Action = [
        "elasticloadbalancing:DeregisterInstancesFromLoadBalancer",
        "elasticloadbalancing:RegisterInstancesWithLoadBalancer",
      ]
      Resource  = "${local.arn.elasticloadbalancing}:loadbalancer/*"
      Condition = local.opted_in
    }

    read_schedule = { Sid = "ReadScheduledEvents", Action = ["ec2:DescribeInstanceStatus"], Resource = "*" }

    assume_roles = { Sid = "AssumeLendersRoles", Action = ["sts:AssumeRole"], Resource = var.group_roles }

    # IAM cannot limit this to one hook's name.
    complete_hooks = {
      Sid      = "CompleteDrainHooks"
      Action   = ["autoscaling:CompleteLifecycleAction"]
      Resource = "${local.arn.autoscaling}:autoScalingGroup:*"
    }

    read_zones = { Sid = "ReadZones", Action = ["elasticloadbalancing:DescribeLoadBalancers"], Resource = "*" }

    # A composite alarm shows only to those who may read every alarm.
    read_alarms = { Sid = "ReadAlarms", Action = ["cloudwatch:DescribeAlarms"], Resource = "*" }

    write_drain_tag  = merge(local.write_tag["targetsync:drain"], { Sid = "WriteTheDrainTag" })
    write_change_tag = merge(local.write_tag["targetsync:change"], { Sid = "WriteTheNameOfAChange" })

    receive = {
      Sid      = "Queues"
      Action   = ["sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]
      Resource = values(local.queue_arns)
    }

    log = {
      Sid      = "Log"
      Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
      Resource = "${local.arn.logs}:log-group:${aws_cloudwatch_log_group.this.name}:*"
    }

    # Whoever writes to an encrypted log needs its key, but only by way of CloudWatch Logs.
    log_key = {
      Sid       = "LogKey"
      Action    = ["kms:Decrypt", "kms:DescribeKey", "kms:Encrypt", "kms:GenerateDataKey*", "kms:ReEncrypt*"]
      Resource  = var.log_kms_key_arn
      Condition = { StringEquals = { "kms:ViaService" = "logs.${local.region}.amazonaws.com" } }
    }

    read_wiring = {
      Sid      = "ReadTheStacksWiring"
      Action   = ["events:DescribeRule", "events:ListRuleNamesByTarget", "lambda:GetAccountSettings", "lambda:ListEventSourceMappings"]
      Resource = "*"
    }

    # `check` asks it for a plan, and to try its writes. The same right can forge a departure, so only operators get it.
    call_function = { Sid = "CallTheFunction", Action = ["lambda:InvokeFunction"], Resource = [local.function_arn] }

    read_settings = { Sid = "ReadTheStacksSettings", Action = ["lambda:GetFunctionConfiguration"], Resource = concat(local.gate_arns, [local.function_arn]) }
    call_gate     = { Sid = "CallTheGate", Action = ["lambda:InvokeFunction"], Resource = local.gate_arns }
  }
}
