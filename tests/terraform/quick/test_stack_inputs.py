"""What terraform/stack refuses, where its code comes from, and the policies that it outputs."""

import base64
import hashlib
import json
import re

import pytest

from harness import stack
from harness.local import ROOT
from harness.rights import actions_in

ROLES = [f"arn:aws:iam::2000000000{n:02}:role/lend" for n in range(11)]


def refusal(module, **inputs):
    with pytest.raises(RuntimeError) as error:
        module.plan(**inputs)
    return " ".join(str(error.value).split())


def code_of(plan):
    functions = [each["change"]["after"] for each in plan["resource_changes"] if each["type"] == "aws_lambda_function"]
    names = ("filename", "source_code_hash", "s3_bucket", "s3_key", "s3_object_version")
    function, gate = ({name: each[name] for name in names if each.get(name)} for each in functions)
    assert function == gate
    return function


def test_with_no_zip_the_plan_says_how_to_get_one(module):
    assert "Run `make dist`" in refusal(module)


def test_the_code_is_the_modules_zip_for_the_architecture_unless_another_is_given(module):
    for architecture in ("x86_64", "arm64"):
        (module.folder / f"lambda-{architecture}.zip").write_bytes(stack.package(architecture))
    digest = base64.b64encode(hashlib.sha256(stack.package("arm64")).digest()).decode()
    assert code_of(module.plan(architecture="arm64")) == {"filename": "./lambda-arm64.zip", "source_code_hash": digest}
    in_s3 = module.plan(package_s3={"bucket": "code", "key": "f.zip", "version": "3"})
    assert code_of(in_s3) == {"s3_bucket": "code", "s3_key": "f.zip", "s3_object_version": "3"}
    assert 'not at "typo.zip"' in refusal(module, package_file="typo.zip")


def test_each_wrong_input_is_named(module):
    wrong = {
        "name": "a_b",
        "tag_key": "AWS:groups",
        "select_keys": ["Role, Env"],
        "maintenance_lead": 0.5,
        "group_roles": ["arn:aws:iam::200000000000:role/*"],
        "sweep_schedule": "1 minute",
        "sweep_alarm_minutes": 1,
        "architecture": "amd64",
        "memory_size": 64,
        "log_retention_days": 10,
        "log_kms_key_arn": "alias/logs",
        "permissions_boundary": "boundary",
        "alarm_topic_arn": "pager",
    }
    message = refusal(module, **wrong)
    assert [name for name in wrong if f"var.{name} is" not in message] == []


def test_inputs_that_do_not_fit_together_are_refused(module, package_file):
    key, topic = "arn:aws:kms:us-east-1:123456789012:key/1", "arn:aws:sns:us-east-1:123456789012:pager"
    elsewhere = {"region": "eu-west-1", "package_file": package_file}
    assert "must be a key in eu-west-1" in refusal(module, **elsewhere, log_kms_key_arn=key)
    assert "must be a topic in eu-west-1" in refusal(module, **elsewhere, alarm_topic_arn=topic)
    message = refusal(module, group_roles=[*ROLES, ROLES[0] + "2"])
    assert "limit is 10 roles" in message and "must be in another account" in message
    assert "this very account" in refusal(module, **elsewhere, group_roles=["arn:aws:iam::123456789012:role/lend"])
    assert "not both" in refusal(module, **elsewhere, package_s3={"bucket": "code", "key": "f.zip"})


def test_the_policies_for_people_allow_the_calls_of_their_commands(module, package_file):
    plan = module.plan(package_file=package_file, classic=True, maintenance_lead=15, group_roles=ROLES[:2])
    read_only, operator, caller = (
        json.loads(plan["output_changes"][f"{name}_policy_json"]["after"])["Statement"]
        for name in ("read_only", "operator", "gate_caller")
    )
    called = {action for path in (ROOT / "crates/aws/src").rglob("*.rs") for action in actions_in(path)}
    reads = {action for action in called if re.search(":(Describe|Get|List)", action)}
    assert {action for each in read_only for action in each["Action"]} == reads
    assert {action for each in operator if "Elb" not in each["Sid"] for action in each["Action"]} == called

    roles = [each["change"]["after"] for each in plan["resource_changes"] if each["type"] == "aws_iam_role_policy"]
    of_roles = [statement for role in roles for statement in json.loads(role["policy"])["Statement"]]
    assert [each["Sid"] for each in operator if each not in of_roles] == [
        "WriteTheNameOfAChange",
        "ReadZones",
        "ReadAlarms",
        "ReadTheStacksWiring",
        "ReadTheStacksSettings",
        "CallTheFunction",
        "CallTheGate",
    ]
    assert [each["Resource"] for each in of_roles if each["Action"] == ["sts:AssumeRole"]] == [ROLES[:2]] * 2
    gate = "arn:aws:lambda:us-east-1:123456789012:function:targetsync-gate"
    assert [each["Action"] for each in caller] == [["lambda:InvokeFunction"]]
    on_functions = [each for each in read_only + operator + caller if each["Action"][0].startswith("lambda:")]
    gates, function = [gate, f"{gate}:$LATEST"], gate.removesuffix("-gate")
    assert [each["Resource"] for each in on_functions] == [[*gates, function]] * 2 + [[function], gates, gates]
