"""From a change in the account, through a rule and a queue, to the function and its group."""

import json
import subprocess

from harness.account import GROUPS, tag_list
from harness.deployment import eventually
from harness.local import ROOT
from harness.manual import blocks


def test_a_launch_a_tag_edit_and_a_stop_each_change_the_group(account):
    account.group("first"), account.group("second")
    stays, moves = account.instance("first"), account.instance("first")
    assert eventually(lambda: account.targets("first") == {(stays, 80), (moves, 80)})
    account.ec2.create_tags(Resources=[moves], Tags=tag_list({GROUPS: "second"}))
    assert eventually(lambda: (account.targets("first"), account.targets("second")) == ({(stays, 80)}, {(moves, 80)}))
    account.ec2.stop_instances(InstanceIds=[moves])
    assert eventually(lambda: account.targets("second") == set())


def test_a_message_that_keeps_failing_ends_in_the_dead_letter_queue_and_can_be_brought_back(account, stack):
    sqs, role, outputs = account.client("sqs"), stack.role_of("FunctionName").split("/")[-1], stack.outputs
    arrivals = sqs.get_queue_url(QueueName=outputs["ArrivalsQueueArn"].split(":")[-1])["QueueUrl"]
    # Five deliveries would otherwise take ten minutes.
    sqs.set_queue_attributes(QueueUrl=arrivals, Attributes={"VisibilityTimeout": "1"})
    deny = {"Effect": "Deny", "Action": "elasticloadbalancing:DescribeTargetHealth", "Resource": "*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [deny]})
    stack.iam.put_role_policy(RoleName=role, PolicyName="fault", PolicyDocument=policy)
    account.group("failing")
    instance, dead = account.instance("failing"), []

    def has_a_dead_letter():
        dead.extend(sqs.receive_message(QueueUrl=outputs["DeadLetterQueueUrl"]).get("Messages", []))
        return dead

    try:
        assert eventually(has_a_dead_letter) and account.targets("failing") == set()
    finally:
        stack.iam.delete_role_policy(RoleName=role, PolicyName="fault")
        sqs.set_queue_attributes(QueueUrl=arrivals, Attributes={"VisibilityTimeout": "120"})

    # MiniStack has no StartMessageMoveTask. So the test moves the message from and to the queues that the manual names.
    (redrive,) = (block for block in blocks(ROOT / "docs/operations.md", "sh") if "start-message-move-task" in block)
    script = f'aws() {{ echo "$@"; }}\n{redrive}'
    *_, source, _, destination = subprocess.check_output(["bash", "-c", script], env=outputs, text=True).split()
    assert source == outputs["DeadLetterQueueArn"]
    sqs.send_message(
        QueueUrl=sqs.get_queue_url(QueueName=destination.split(":")[-1])["QueueUrl"], MessageBody=dead[0]["Body"]
    )
    assert eventually(lambda: account.targets("failing") == {(instance, 80)})


def test_the_schedule_repairs_a_removal_by_hand(account, stack):
    group, instance = account.group("swept"), account.instance("swept")
    assert eventually(lambda: account.targets("swept"))
    account.elbv2.deregister_targets(TargetGroupArn=group, Targets=[{"Id": instance, "Port": 80}])
    assert account.targets("swept") == set()
    stack.events.enable_rule(Name=stack.sweep_rule)
    try:
        assert eventually(lambda: account.targets("swept") == {(instance, 80)}, seconds=100)
    finally:
        stack.events.disable_rule(Name=stack.sweep_rule)
