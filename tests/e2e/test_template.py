"""The stack: its rules in moto, and its role against the code."""

import json
import re

import pytest

from harness import stack
from harness.account import sample
from harness.local import REGION, ROOT
from harness.rights import actions_in
from harness.router import Router

ROUTES = {
    "Arrivals": {"running", "spot-fulfilled", "in-service", "instance-tagged", "group-tagged"},
    "Departures": {
        "spot-warning",
        "reservation-warning",
        "scale-in",
        "stopping",
        "stopped",
        "shutting-down",
        "terminated",
    },
}


@pytest.fixture
def template(monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", REGION)
    return stack.transformed()


@pytest.fixture
def create(account, template):
    """Creates the stack, and returns a function that tells which queues an event reaches."""

    def start(**parameters):
        stack.upload(account)
        account.client("cloudformation").create_stack(
            StackName="targetsync",
            TemplateBody=json.dumps(template),
            Parameters=[{"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()],
            Capabilities=["CAPABILITY_IAM"],
        )
        return Router(account).route

    return start


def changing(name, key):
    event = sample(name)
    event["detail"]["changed-tag-keys"] = ["Other", key]
    return event


def test_each_sample_reaches_its_queue_or_none(create):
    route = create()
    events = {path.stem: sample(path.stem) for path in (ROOT / "events").iterdir()}
    for name, event in events.items():
        if "source" in event:
            assert route(event) == [queue for queue, names in ROUTES.items() if name in names], name
    for key in ("targetsync:groups:more", "targetsync:drain", "targetsync:groupsx", "Name"):
        assert bool(route(changing("instance-tagged", key))) == (key.endswith(("more", "drain"))), key
    for key in ("labels", "min-healthy", "min-healthy-per-zone", "interface", "select", "admit", "rejoin", "account"):
        assert route(changing("group-tagged", f"targetsync:{key}")) == ["Arrivals"], key
    assert route(changing("group-tagged", "Name")) == []


def test_the_rules_follow_the_parameters(create):
    route = create(TagKey="lb", Classic="true", SelectKeys="Role, eks:nodegroup-name")
    assert route(sample("classic-tagged")) == ["Arrivals"]
    routes = [
        route(changing("instance-tagged", key)) for key in ("lb", "lb:2", "eks:nodegroup-name", "targetsync:groups")
    ]
    assert routes == [["Arrivals"]] * 3 + [[]]


def test_select_keys_are_taken_as_people_type_them_up_to_the_limit(template):
    pattern, keys = template["Parameters"]["SelectKeys"]["AllowedPattern"], [f"Key{n}" for n in range(21)]
    accepted = ["", " Role , Env, ", "Role,,Env", ",".join(keys[:20]) + ","]
    refused = [",".join(keys), ", ".join(keys), "Role Env", "Role=web", "k" * 129]
    assert [text for text in accepted + refused if re.fullmatch(pattern, text)] == accepted


def test_group_roles_are_refused_if_malformed_too_many_or_in_one_account(template):
    pattern = template["Parameters"]["GroupRoles"]["AllowedPattern"]
    roles = [f"arn:aws:iam::2000000000{n:02}:role/net/lend" for n in range(11)]
    accepted = ["", f" {roles[0]} , {roles[1]} ", ",".join(roles[:10])]
    refused = [",".join(roles), f"{roles[0]},{roles[0]}2", " ".join(roles[:2]), f"{roles[0]}*", "200000000000"]
    assert [text for text in accepted + refused if re.fullmatch(pattern, text)] == accepted


OPTIONS = {"classic": "WithClassic", "maintenance": "WithMaintenance", "lenders": "WithLenders"}


def statements(template, options=OPTIONS, role="Role"):
    """`options` are the files in crates/aws/src whose calls a parameter has turned on."""
    listed = template["Resources"][role]["Properties"]["Policies"][0]["PolicyDocument"]["Statement"]
    kept = [each for each in listed if "Fn::If" not in each or each["Fn::If"][0] in map(OPTIONS.get, options)]
    return [each["Fn::If"][1] if "Fn::If" in each else each for each in kept]


@pytest.mark.parametrize("options", [[], ["classic"], ["maintenance"], ["lenders"]])
def test_the_role_allows_exactly_the_calls_that_the_function_and_elb_make(template, options):
    # From "Elastic Load Balancing API permissions" in AWS's user guide.
    by_elb = ["InternetGateways", "Subnets", "Vpcs"]
    by_elb += ["AccountAttributes", "ClassicLinkInstances", "SecurityGroups", "VpcClassicLink"] * ("classic" in options)
    called = {f"ec2:Describe{name}" for name in by_elb}
    for path in (ROOT / "crates/aws/src").glob("*.rs"):
        if path.stem not in ("operator", "deployed", "zones") and (path.stem in options or path.stem not in OPTIONS):
            called |= actions_in(path)
    allowed = {action for statement in statements(template, options) for action in statement["Action"]}
    assert {action for action in allowed if not action.startswith(("sqs:", "logs:"))} == called


def test_the_gates_role_adds_the_operators_calls_and_may_write_one_tag(template):
    ours, gates = (statements(template, role=role) for role in ("Role", "GateRole"))
    added = {action for each in gates for action in each["Action"]} - {act for each in ours for act in each["Action"]}
    assert added == actions_in(ROOT / "crates/aws/src/operator.rs")
    assert {each["Sid"] for each in ours if each not in gates} == {"Read", "CompleteDrainHooks", "Queues"}
    assert set(ours[0]["Action"]) - set(gates[0]["Action"]) == {"autoscaling:DescribeLifecycleHooks"}
    (tagging,) = (each for each in gates if "ec2:DeleteTags" in each["Action"])
    assert tagging["Condition"] == {
        "ForAllValues:StringEquals": {"aws:TagKeys": ["targetsync:drain"]},
        "Null": {"aws:TagKeys": "false"},
    }


def test_the_gate_has_the_functions_settings_no_alarm_and_takes_no_old_request(template):
    resources = template["Resources"]
    function, gate = (resources[name]["Properties"] for name in ("Function", "GateFunction"))
    settings = function["Environment"]["Variables"] | {
        "TARGETSYNC_EVENTS": "false",
        "TARGETSYNC_FUNCTION": {"Ref": "Function"},
    }
    assert (gate["Timeout"], gate["Environment"]["Variables"]) == (900, settings)
    (limits,) = (
        each["Properties"] for each in resources.values() if '"GateFunction"' in json.dumps(each["Properties"])
    )
    assert limits["MaximumEventAgeInSeconds"] == 300


def test_the_role_writes_only_to_groups_that_opted_in(template):
    writes = [each for each in statements(template) if any("egister" in action for action in each["Action"])]
    assert [each["Condition"]["Null"] for each in writes] == [{"aws:ResourceTag/targetsync:mode": "false"}] * 2


def test_every_rule_may_send_to_its_queue_and_to_the_dead_letter_queue(template):
    resources = template["Resources"]
    rules = {name: each for name, each in resources.items() if "EventPattern" in each["Properties"]}
    assert len(rules) == 10
    for name, rule in rules.items():
        (target,) = rule["Properties"]["Targets"]
        for arn in (target["Arn"], target["DeadLetterConfig"]["Arn"]):
            assert f'["{name}", "Arn"]' in json.dumps(resources[arn["Fn::GetAtt"][0] + "Policy"])


def test_every_rule_matches_only_its_own_account_and_region(template):
    patterns = [each["Properties"].get("EventPattern") for each in template["Resources"].values()]
    here = ([{"Ref": "AWS::AccountId"}], [{"Ref": "AWS::Region"}])
    assert [(each.get("account"), each.get("region")) for each in patterns if each] == [here] * 10


def test_a_failed_departure_returns_soon_and_waits_in_no_window(template):
    function, queue, mapping = (
        template["Resources"][name]["Properties"] for name in ("Function", "DeparturesQueue", "FunctionDepartures")
    )
    assert function["Timeout"] < queue["VisibilityTimeout"] <= 60
    assert "MaximumBatchingWindowInSeconds" not in mapping and "ReservedConcurrentExecutions" not in function


def test_the_dashboard_is_json_and_each_alarm_has_its_page(template):
    assert len(json.loads(template["Resources"]["Dashboard"]["Properties"]["DashboardBody"]["Fn::Sub"])["widgets"]) == 6
    alarms = [name for name, each in template["Resources"].items() if each["Type"] == "AWS::CloudWatch::Alarm"]
    assert [name for name in alarms if f"`{name}`" not in (ROOT / "docs/operations.md").read_text()] == []
    assert [
        name for name in template["Parameters"] if f"`{name}`" not in (ROOT / "docs/reference/stack.md").read_text()
    ] == []
