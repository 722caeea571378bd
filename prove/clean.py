"""Destroys what a proof has made, whatever state it is in.

A killed apply leaves things that Terraform does not know, and a destroy would wait on those and on the gate. So this
first deletes whatever has the proof's own name or tag. Terraform then checks its state against that.
"""

import json
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from prove.account import Account
from prove.basics import BETWEEN_LOOKS, ProofError, say
from prove.workspace import Workspace

# A load balancer's interfaces can hold their subnets for many minutes.
GONE_WITHIN = 20 * 60
# No wait mends these. Each service has its own words for them.
DENIALS = re.compile("AccessDenied|Unauthorized|AuthFailure|Expired")
ALIVE = ["pending", "running", "stopping", "stopped", "shutting-down"]


@dataclass
class Kind:
    name: str
    find: Callable[[], list[str]]
    delete: Callable[[str], Any]


def kinds_of_the_service(account: Account, name: str) -> list[Kind]:
    """Each comes before those that it depends on."""
    ec2, elb, tagged = account.client("ec2"), account.client("elbv2"), {"Name": "tag:proof", "Values": [name]}

    def in_ec2(action: str, query: str, *filters: Any) -> Callable[[], list[str]]:
        return lambda: account.all("ec2", action, query, Filters=[tagged, *filters])

    def in_elb(action: str, kind: str) -> Callable[[], list[str]]:
        return lambda: account.all("elbv2", action, f"{kind}s[?starts_with({kind}Name, '{name}')].{kind}Arn")

    alive = {"Name": "instance-state-name", "Values": ALIVE}
    return [
        Kind(
            "instance",
            in_ec2("describe_instances", "Reservations[].Instances[].InstanceId", alive),
            lambda it: ec2.terminate_instances(InstanceIds=[it]),
        ),
        Kind(
            "load balancer",
            in_elb("describe_load_balancers", "LoadBalancer"),
            lambda it: elb.delete_load_balancer(LoadBalancerArn=it),
        ),
        Kind(
            "target group",
            in_elb("describe_target_groups", "TargetGroup"),
            lambda it: elb.delete_target_group(TargetGroupArn=it),
        ),
        Kind(
            "security group",
            in_ec2("describe_security_groups", "SecurityGroups[].GroupId"),
            lambda it: ec2.delete_security_group(GroupId=it),
        ),
        Kind("subnet", in_ec2("describe_subnets", "Subnets[].SubnetId"), lambda it: ec2.delete_subnet(SubnetId=it)),
        Kind("VPC", in_ec2("describe_vpcs", "Vpcs[].VpcId"), lambda it: ec2.delete_vpc(VpcId=it)),
    ]


def kinds_of_the_stack(account: Account, name: str) -> list[Kind]:
    events, functions, sqs, alarms, logs, iam = map(
        account.client, ("events", "lambda", "sqs", "cloudwatch", "logs", "iam")
    )

    def named(service: str, action: str, query: str, **request: Any) -> Callable[[], list[str]]:
        return lambda: account.all(service, action, query, **request)

    def delete_rule(rule: str) -> None:
        for target in account.all("events", "list_targets_by_rule", "Targets[].Id", Rule=rule):
            events.remove_targets(Rule=rule, Ids=[target])
        events.delete_rule(Name=rule)

    def delete_role(role: str) -> None:
        for policy in account.all("iam", "list_role_policies", "PolicyNames[]", RoleName=role):
            iam.delete_role_policy(RoleName=role, PolicyName=policy)
        iam.delete_role(RoleName=role)

    mappings = f"EventSourceMappings[?contains(EventSourceArn || '', ':{name}-')].UUID"
    return [
        Kind("rule", named("events", "list_rules", "Rules[].Name", NamePrefix=name), delete_rule),
        Kind(
            "queue's mapping",
            named("lambda", "list_event_source_mappings", mappings),
            lambda it: functions.delete_event_source_mapping(UUID=it),
        ),
        Kind(
            "function",
            named("lambda", "list_functions", f"Functions[?starts_with(FunctionName, '{name}')].FunctionName"),
            lambda it: functions.delete_function(FunctionName=it),
        ),
        Kind(
            "queue",
            named("sqs", "list_queues", "QueueUrls[]", QueueNamePrefix=name),
            lambda it: sqs.delete_queue(QueueUrl=it),
        ),
        Kind(
            "alarm",
            named("cloudwatch", "describe_alarms", "MetricAlarms[].AlarmName", AlarmNamePrefix=name),
            lambda it: alarms.delete_alarms(AlarmNames=[it]),
        ),
        Kind("role", named("iam", "list_roles", f"Roles[?starts_with(RoleName, '{name}')].RoleName"), delete_role),
        Kind(
            "policy",
            named("iam", "list_policies", f"Policies[?PolicyName == '{name}'].Arn", Scope="Local"),
            lambda it: iam.delete_policy(PolicyArn=it),
        ),
        Kind(
            "log group",
            named("logs", "describe_log_groups", "logGroups[].logGroupName", logGroupNamePrefix=f"/aws/lambda/{name}"),
            lambda it: logs.delete_log_group(logGroupName=it),
        ),
    ]


def kinds_of(account: Account, name: str, has_own_stack: bool) -> list[Kind]:
    return kinds_of_the_service(account, name) + (kinds_of_the_stack(account, name) if has_own_stack else [])


def expect_rights_to_list(kinds: list[Kind]) -> None:
    """A proof must not make what its clean-up could not find."""
    for kind in kinds:
        try:
            kind.find()
        except ClientError as error:
            raise ProofError(f"nothing was made, since the clean-up could not find its {kind.name}: {error}") from error


def delete_once(kinds: list[Kind]) -> dict[str, Exception | None]:
    """Returns what it has found, and each listing that has failed. Only a later round shows that something is gone."""
    found: dict[str, Exception | None] = {}
    for kind in kinds:
        try:
            things = kind.find()
        except (BotoCoreError, ClientError) as error:
            found[f"perhaps a {kind.name}, since those cannot be listed"] = error
            continue
        for thing in things:
            found[f"{kind.name} {thing}"] = None
            try:
                kind.delete(thing)
            except (BotoCoreError, ClientError) as error:
                found[f"{kind.name} {thing}"] = error
    return found


def is_a_denial(error: Exception | None) -> bool:
    return isinstance(error, ClientError) and bool(DENIALS.search(error.response["Error"]["Code"]))


def delete_all(kinds: list[Kind], name: str, pace: float) -> None:
    give_up, how_many = time.monotonic() + GONE_WITHIN * pace, 0
    while left := delete_once(kinds):
        if time.monotonic() > give_up or all(map(is_a_denial, left.values())):
            lines = [f"{thing}: {error}" if error else thing for thing, error in left.items()]
            raise ProofError("\n  ".join([f"these are left of {name}, so run `make prove-clean` again:", *lines]))
        if len(left) != how_many:
            say(f"{(how_many := len(left))} still to go, such as {next(iter(left))}")
        time.sleep(BETWEEN_LOOKS)


def destroy_the_rest(workspace: Workspace) -> None:
    state = workspace.work / "terraform.tfstate"
    try:
        json.loads(state.read_bytes())
    except (FileNotFoundError, ValueError):
        # A kill can leave half of a state, or none. The listings alone then show that everything is gone.
        return
    # With no gate in the state, this fails, and nothing is lost.
    with suppress(ProofError):
        workspace.terraform("state", "rm", "module.gate")
    workspace.set(has_gates=False)
    workspace.terraform("destroy", "-auto-approve", "-no-color")


def clean_up(workspace: Workspace, pace: float) -> None:
    """Raises an error that lists whatever is left."""
    variables = workspace.variables()
    account, name = Account(variables["region"]), variables["name"]
    if account.id != variables["account"]:
        raise ProofError(f"the proof is in account {variables['account']}, and these credentials are for {account.id}")
    say(f"Destroying {name}. If this is cut short, run `make prove-clean`.")
    try:
        delete_all(kinds_of(account, name, variables["has_own_stack"]), name, pace)
        destroy_the_rest(workspace)
    except (ProofError, OSError) as error:
        raise ProofError(f"{error}\nIf you delete what is left by hand, delete {workspace.work} too.") from error
    shutil.rmtree(workspace.work)
    say("Nothing is left.")
