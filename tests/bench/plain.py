"""The least that a boto3 function can do to register a running instance in the groups that its tag names."""

from typing import Any

import boto3

EC2 = boto3.client("ec2")
ELB = boto3.client("elbv2")


def handler(event: Any, _context: object) -> None:
    (reservation,) = EC2.describe_instances(InstanceIds=[event["detail"]["instance-id"]])["Reservations"]
    (instance,) = reservation["Instances"]
    (names,) = (tag["Value"] for tag in instance["Tags"] if tag["Key"] == "targetsync:groups")
    for group in ELB.describe_target_groups(Names=names.split(","))["TargetGroups"]:
        ELB.register_targets(TargetGroupArn=group["TargetGroupArn"], Targets=[{"Id": instance["InstanceId"]}])
