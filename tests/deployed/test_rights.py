"""What the roles and the module's policies allow, as IAM judges it."""

import json
import shutil

import pytest

from harness.account import GROUPS, tag_list
from harness.deployment import eventually, passes
from harness.local import ROOT
from harness.terraform import Terraform

DRAIN = "targetsync:drain"
SETTINGS, INVOKE_THE_GATE = "read the gate's settings", "invoke the gate"
READS = {"read instances", "read targets"}
WRITES = {"register where opted in", "deregister where opted in"}
DRAINS = {"set the drain tag", "delete the drain tag"}


@pytest.fixture(scope="session")
def allowed(stack):
    """Tries each kind of call with some credentials, and tells which of them IAM lets through."""
    account, outputs = stack.account, stack.outputs
    groups = {
        mode: account.group(f"rights-{mode}", mode.removeprefix("untagged")) for mode in ("shared", "off", "untagged")
    }
    instance = account.instance(None)

    def attempt(keys):
        ec2, elb, functions = (account.client(name, keys=keys) for name in ("ec2", "elbv2", "lambda"))
        target = lambda mode: {"TargetGroupArn": groups[mode], "Targets": [{"Id": instance}]}  # noqa: E731
        tags = lambda *keys: {"Resources": [instance], "Tags": tag_list(dict.fromkeys(keys, "false"))}  # noqa: E731
        plan = {"Payload": '{"action": "plan"}'}
        calls = {
            "read instances": lambda: ec2.describe_instances(),
            "read targets": lambda: elb.describe_target_health(TargetGroupArn=groups["shared"]),
            "register where opted in": lambda: elb.register_targets(**target("shared")),
            "deregister where opted in": lambda: elb.deregister_targets(**target("shared")),
            "register where off": lambda: elb.register_targets(**target("off")),
            "register where not opted in": lambda: elb.register_targets(**target("untagged")),
            "deregister where not opted in": lambda: elb.deregister_targets(**target("untagged")),
            "opt a group in": lambda: elb.add_tags(
                ResourceArns=[groups["off"]], Tags=tag_list({"targetsync:mode": "off"})
            ),
            "set the drain tag": lambda: ec2.create_tags(**tags(DRAIN)),
            "delete the drain tag": lambda: ec2.delete_tags(**tags(DRAIN)),
            "set another tag": lambda: ec2.create_tags(**tags(GROUPS)),
            "set another beside it": lambda: ec2.create_tags(**tags(DRAIN, "Owner")),
            "delete another tag": lambda: ec2.delete_tags(**tags("Name")),
            "delete every tag": lambda: ec2.delete_tags(Resources=[instance]),
            "stop an instance": lambda: ec2.stop_instances(InstanceIds=[instance]),
            SETTINGS: lambda: functions.get_function_configuration(FunctionName=outputs["GateFunctionName"]),
            INVOKE_THE_GATE: lambda: functions.invoke(FunctionName=outputs["GateFunctionName"], **plan),
            "invoke the function": lambda: functions.invoke(FunctionName=outputs["FunctionName"], **plan),
        }
        return {name for name, call in calls.items() if passes(call)}

    return attempt


def keys_for(stack, holder):
    if f"{holder}PolicyJson" not in stack.outputs:
        pytest.skip("only the module outputs policies")
    return stack.keys_for_policy(holder, stack.outputs[f"{holder}PolicyJson"])


def test_the_roles_write_only_to_groups_that_opted_in_and_only_the_gate_a_tag(stack, allowed):
    assert allowed(stack.account.keys_of_role(stack.role_of("FunctionName"))) == READS | WRITES
    assert allowed(stack.account.keys_of_role(stack.role_of("GateFunctionName"))) == READS | WRITES | DRAINS


def test_the_read_only_policy_allows_the_commands_that_write_nothing(account, stack, allowed):
    keys = keys_for(stack, "ReadOnly")
    account.group("read")
    instance = account.instance("read")
    assert eventually(lambda: account.targets("read"))
    for words in (["plan"], ["status"], ["explain", instance], ["wait", "read", "--healthy", "1"], ["adopt", "read"]):
        assert "error" not in json.loads(account.say(*words, "--json", "--stack", "targetsync", **keys))
    unasked = stack.unasked(keys)
    assert [each["question"] for each in unasked] == ["function", "rights", "rights"]
    assert all(each["status"] == "warn" and "lambda:InvokeFunction" in each["reason"] for each in unasked)
    assert allowed(keys) == READS | {SETTINGS}


def test_the_operators_policy_allows_every_command(account, stack, allowed):
    keys = keys_for(stack, "Operator")
    account.group("operated")
    instance, _ = account.instance("operated"), account.instance("operated")
    account.say("sync", "--stack", "targetsync", **keys)
    for words in (
        ["drain", instance, "--for", "1m", "--wait"],
        ["undrain", instance, "--wait"],
        ["roll", instance, "--change", "v2", "--", "true"],
    ):
        account.say("--stack", "targetsync", *words, **keys)
    assert stack.unasked(keys) == []
    assert allowed(keys) == READS | WRITES | DRAINS | {SETTINGS, INVOKE_THE_GATE, "invoke the function"}


def test_the_callers_policy_lets_terraform_call_the_gate(account, stack, allowed, tmp_path):
    keys = keys_for(stack, "GateCaller")
    account.group("called")
    instance, other = account.instance("called"), account.instance("called")
    assert eventually(lambda: len(account.targets("called")) == 2)
    gate = Terraform(shutil.copytree(ROOT / "terraform/gate", tmp_path / "gate"), account, tmp_path)
    gate.env |= keys
    gate.apply(instances={"only": instance}, unguarded=True)
    gate.apply(instances={})
    assert account.targets("called") == {(other, 80)} and allowed(keys) == {INVOKE_THE_GATE}
