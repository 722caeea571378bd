"""terraform/stack plans what template.yaml expands to."""

import json

import pytest

from counterparts import counterparts, snake
from harness import stack
from harness.expansion import ACCOUNT, Expansion, later
from harness.local import REGION

OTHER_REGION = "eu-west-1"
ELSEWHERE = {"name": "edge", "region": OTHER_REGION}
EVERY_PARAMETER = {
    "DryRun": "true",
    "TagKey": "load balancer",
    "Classic": "true",
    "SelectKeys": "Role,eks:nodegroup-name",
    "MaintenanceLead": 0,
    "GroupRoles": "arn:aws:iam::210987654321:role/lend,arn:aws:iam::555555555555:role/net/lend",
    "SweepSchedule": "rate(5 minutes)",
    "SweepAlarmMinutes": 30,
    "Architecture": "arm64",
    "MemorySize": 512,
    "LogRetentionDays": 7,
    "LogKmsKeyArn": f"arn:aws:kms:{OTHER_REGION}:{ACCOUNT}:key/1234abcd-12ab-34cd-56ef-1234567890ab",
    "PermissionsBoundary": f"arn:aws:iam::{ACCOUNT}:policy/boundary",
    "AlarmTopicArn": f"arn:aws:sns:{OTHER_REGION}:{ACCOUNT}:pager",
    "CreateProblemsAlarm": "false",
    "CreateDashboard": "true",
}
LISTS = {"SelectKeys", "GroupRoles"}
OWN_INPUTS = {"name", "region", "tags", "package_file", "package_s3"}
OWN_OUTPUTS = {"read_only_policy_json", "operator_policy_json", "gate_caller_policy_json"}
OWN_ATTRIBUTES = {"region", "tags", "filename", "source_code_hash", "s3_bucket", "s3_key", "s3_object_version"}
# AWS chooses these, so the plan of a new stack lacks them. They have a test of their own.
WIRING = {"aws_lambda_function": "role", "aws_iam_role_policy": "role", "aws_sqs_queue_policy": "queue_url"}


def plain(value):
    """Reads JSON held in text, and leaves out whatever is unset."""
    if isinstance(value, str) and value.startswith("{"):
        return json.loads(value)
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items() if each not in (None, [], "")}
    return [plain(each) for each in value] if isinstance(value, list) else value


def planned(module, resources):
    """What the module sets on each resource, by its address."""
    written = {each["address"]: each["expressions"] for each in module["resources"] if each["mode"] == "managed"}
    found = {}
    for resource in resources:
        names = set(written[f"{resource['type']}.{resource['name']}"]) - OWN_ATTRIBUTES
        # A plan's list of what is written leaves out dynamic blocks.
        names |= {"metric_query"}
        address = resource["address"].removeprefix(f"{resource.get('module_address')}.")
        found[address] = plain({name: resource["change"]["after"].get(name) for name in names})
    return found


def expect_the_same(expansion, found):
    expected = without_wiring(plain(counterparts(expansion)))
    assert found.keys() == expected.keys()
    for address in expected:
        assert found[address] == expected[address], address


def inputs_for(parameters):
    return {snake(name): value.split(",") if name in LISTS else value for name, value in parameters.items()}


def without_wiring(resources):
    return {
        address: {name: value for name, value in attributes.items() if name != WIRING.get(address.split(".")[0])}
        for address, attributes in resources.items()
    }


@pytest.fixture
def template(monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", REGION)
    return stack.transformed()


@pytest.mark.parametrize(
    ("place", "parameters"),
    [({}, {}), (ELSEWHERE, EVERY_PARAMETER)],
    ids=["defaults", "every parameter"],
)
def test_the_module_plans_what_the_template_expands_to(module, package_file, template, place, parameters):
    plan = module.plan(package_file=package_file, tags={"team": "edge"}, **place, **inputs_for(parameters))
    expansion = Expansion(template, place.get("name", "targetsync"), place.get("region", REGION), parameters)
    expect_the_same(expansion, planned(plan["configuration"]["root_module"], plan["resource_changes"]))

    assert plan["variables"].keys() == {snake(name) for name in template["Parameters"]} | OWN_INPUTS
    outputs = {snake(name): value for name, value in expansion.outputs().items()}
    assert plan["output_changes"].keys() == outputs.keys() | OWN_OUTPUTS
    known = {name: each["after"] for name, each in plan["output_changes"].items() if not each["after_unknown"]}
    assert {name: known[name] for name in known.keys() - OWN_OUTPUTS}.items() <= outputs.items()

    for resource in (each["change"]["after"] for each in plan["resource_changes"]):
        assert resource.get("tags", {"team": "edge"}) == {"team": "edge"}
        assert resource.get("region", expansion.region) == expansion.region


def test_each_parameter_on_its_own_changes_the_same(terraform, module, package_file, template, tmp_path):
    """One plan has a stack for each, since most of a plan's time goes into starting the provider."""
    common = {"source": str(module.folder), "package_file": package_file, **ELSEWHERE}
    calls = {name: common | inputs_for({name: value}) for name, value in EVERY_PARAMETER.items()}
    (folder := tmp_path / "each").mkdir()
    (folder / "main.tf.json").write_text(json.dumps({"module": calls}))
    plan = terraform(folder).plan()
    for name, value in EVERY_PARAMETER.items():
        resources = [each for each in plan["resource_changes"] if each["module_address"] == f"module.{name}"]
        found = planned(plan["configuration"]["root_module"]["module_calls"][name]["module"], resources)
        expect_the_same(Expansion(template, ELSEWHERE["name"], ELSEWHERE["region"], {name: value}), found)


def test_functions_and_policies_are_wired_as_in_the_template(account, module, package_file, template):
    """The roles and queues are imported, so that the plan shows what refers to which."""
    expected = counterparts(Expansion(template, "targetsync", REGION, {}))
    imports, stands_for = {}, {}
    for address, attributes in expected.items():
        if address.startswith("aws_iam_role."):
            # Terraform ends a name that it makes from a prefix with 26 digits.
            name, trust = attributes["name_prefix"] + "0" * 26, json.dumps(attributes["assume_role_policy"])
            arn = account.client("iam").create_role(RoleName=name, AssumeRolePolicyDocument=trust)["Role"]["Arn"]
            key, imports[address] = address.split('"')[1], name
            stands_for |= {arn: later(key, "arn"), name: later(key, "name")}
        if address.startswith("aws_sqs_queue."):
            name = attributes["name"]
            account.client("sqs").create_queue(QueueName=name)
            # Terraform imports only a URL of AWS's form. It is sent to the emulator as a name.
            imports[address] = f"https://sqs.{REGION}.amazonaws.com/{ACCOUNT}/{name}"
            stands_for[imports[address]] = later(name.removeprefix("targetsync-"), "url")
    blocks = [{"to": address, "id": known} for address, known in imports.items()]
    (module.folder / "imports.tf.json").write_text(json.dumps({"import": blocks}))

    wired = [each for each in module.plan(package_file=package_file)["resource_changes"] if each["type"] in WIRING]
    assert {each["type"] for each in wired} == WIRING.keys()
    for each in wired:
        attribute = WIRING[each["type"]]
        assert stands_for[each["change"]["after"][attribute]] == expected[each["address"]][attribute], each["address"]


def test_the_comparison_sets_every_parameter_to_another_value(template):
    defaults = {name: parameter["Default"] for name, parameter in template["Parameters"].items()}
    assert defaults.keys() == EVERY_PARAMETER.keys()
    assert [name for name, value in EVERY_PARAMETER.items() if value == defaults[name]] == []
