"""terraform/stack plans what template.yaml expands to."""

import json

import pytest

from counterparts import counterparts, snake
from harness import stack
from harness.expansion import ACCOUNT, Expansion, later
from harness.local import REGION

OTHER_REGION = "eu-west-1"
EVERY_PARAMETER = {
    "DryRun": "true",
    "TagKey": "load balancer",
    "Classic": "true",
    "SelectKeys": "Role,eks:nodegroup-name",
    "MaintenanceLead": 15,
    "SweepSchedule": "rate(5 minutes)",
    "SweepAlarmMinutes": 30,
    "Architecture": "arm64",
    "MemorySize": 512,
    "LogRetentionDays": 7,
    "LogKmsKeyArn": f"arn:aws:kms:{OTHER_REGION}:{ACCOUNT}:key/1234abcd-12ab-34cd-56ef-1234567890ab",
    "PermissionsBoundary": f"arn:aws:iam::{ACCOUNT}:policy/boundary",
    "AlarmTopicArn": f"arn:aws:sns:{OTHER_REGION}:{ACCOUNT}:pager",
    "CreateDashboard": "true",
}
OWN_INPUTS = {"name", "region", "tags", "package_file", "package_s3"}
OWN_OUTPUTS = {"read_only_policy_json", "operator_policy_json", "gate_caller_policy_json"}
OWN_ATTRIBUTES = {"region", "tags", "filename", "source_code_hash", "s3_bucket", "s3_key", "s3_object_version"}


def plain(value):
    """Reads JSON held in text, and leaves out whatever is unset."""
    if isinstance(value, str) and value.startswith("{"):
        return json.loads(value)
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items() if each not in (None, [], "")}
    return [plain(each) for each in value] if isinstance(value, list) else value


def planned(plan):
    """What the module sets on each resource, by its address."""
    blocks = plan["configuration"]["root_module"]["resources"]
    written = {each["address"]: each["expressions"] for each in blocks if each["mode"] == "managed"}
    found = {}
    for resource in plan["resource_changes"]:
        names = set(written[f"{resource['type']}.{resource['name']}"]) - OWN_ATTRIBUTES
        # A plan's list of what is written leaves out dynamic blocks.
        names |= {"metric_query"}
        found[resource["address"]] = plain({name: resource["change"]["after"].get(name) for name in names})
        found[resource["address"]] |= chosen_by_aws(resource)
    return found


def chosen_by_aws(resource):
    """No plan shows these. test_stack_module.py checks them once they are applied."""
    key = resource.get("index")
    return {
        "aws_lambda_function": {"role": later(str(key).replace("Function", "Role"), "arn")},
        "aws_iam_role_policy": {"role": later(key, "name")},
        "aws_sqs_queue_policy": {"queue_url": later(key, "url")},
    }.get(resource["type"], {})


@pytest.fixture
def template(monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", REGION)
    return stack.transformed()


@pytest.mark.parametrize(
    ("place", "parameters"),
    [({}, {}), ({"name": "edge", "region": OTHER_REGION}, EVERY_PARAMETER)],
    ids=["defaults", "every parameter"],
)
def test_the_module_plans_what_the_template_expands_to(module, package_file, template, place, parameters):
    inputs = {snake(name): value for name, value in parameters.items()}
    if "select_keys" in inputs:
        inputs["select_keys"] = inputs["select_keys"].split(",")
    plan = module.plan(package_file=package_file, tags={"team": "edge"}, **place, **inputs)
    expansion = Expansion(template, place.get("name", "targetsync"), place.get("region", REGION), parameters)

    expected, found = plain(counterparts(expansion)), planned(plan)
    assert found.keys() == expected.keys()
    for address in expected:
        assert found[address] == expected[address], address

    assert plan["variables"].keys() == {snake(name) for name in template["Parameters"]} | OWN_INPUTS
    outputs = {snake(name): value for name, value in expansion.outputs().items()}
    assert plan["output_changes"].keys() == outputs.keys() | OWN_OUTPUTS
    known = {name: each["after"] for name, each in plan["output_changes"].items() if not each["after_unknown"]}
    assert {name: known[name] for name in known.keys() - OWN_OUTPUTS}.items() <= outputs.items()

    for resource in (each["change"]["after"] for each in plan["resource_changes"]):
        assert resource.get("tags", {"team": "edge"}) == {"team": "edge"}
        assert resource.get("region", expansion.region) == expansion.region


def test_the_comparison_sets_every_parameter_to_another_value(template):
    defaults = {name: parameter["Default"] for name, parameter in template["Parameters"].items()}
    assert defaults.keys() == EVERY_PARAMETER.keys()
    assert [name for name, value in EVERY_PARAMETER.items() if value == defaults[name]] == []
