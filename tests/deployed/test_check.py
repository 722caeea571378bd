"""`targetsync check` on a sound stack, and with each fault made for real. These run first, in an empty account."""

import json
import shlex
from contextlib import contextmanager

import pytest

from harness.account import tag_list
from harness.deployment import eventually


@pytest.fixture(autouse=True)
def sweeping(stack):
    stack.events.enable_rule(Name=stack.sweep_rule)
    yield
    stack.events.disable_rule(Name=stack.sweep_rule)


def with_status(stack, status, *words):
    code, answers = stack.check(*words)
    assert code == (3 if any(each["status"] == "fail" for each in answers) else 0)
    return {each["question"]: each for each in answers if each["status"] == status}


@contextmanager
def undone_by(repair):
    try:
        yield
    finally:
        repair()


def option(fix, name):
    words = shlex.split(fix.split("`")[1])
    return words[words.index(name) + 1]


def alarm(account, name):
    alarms = account.client("cloudwatch").describe_alarms()["MetricAlarms"]
    return next(each["AlarmName"] for each in alarms if name in each["AlarmName"])


def test_a_sound_stack_passes_and_a_new_one_is_told_to_wait(account, stack):
    account.group("checked"), account.instance("checked")
    account.client("cloudwatch").set_alarm_state(
        AlarmName=alarm(account, "NoSweep"), StateValue="ALARM", StateReason="new"
    )
    code, answers = stack.check()
    passed = {each["question"] for each in answers if each["status"] == "ok"}
    assert code == 0 and passed >= {"deployed", "release", "paused", "rules", "queues", "function", "problems"}, answers
    assert [each["status"] for each in answers if each["question"] == "rights"] == ["ok", "ok"], answers
    assert any("wait" in each["fix"] for each in answers if each["question"] == "alarms")
    assert {"notified", "admit"} <= with_status(stack, "warn").keys()


def test_a_stack_that_is_missing_fails(stack):
    assert list(with_status(stack, "fail", "--stack", "other")) == ["deployed"]


def test_each_rule_that_is_off_is_named(stack):
    rules = sorted(each["Name"] for each in stack.events.list_rules()["Rules"])
    with undone_by(lambda: [stack.events.enable_rule(Name=name) for name in rules]):
        for name in rules:
            stack.events.disable_rule(Name=name)
        off = [each for each in stack.check()[1] if each["status"] == "fail"]
        assert len(rules) == 9 and [each["about"] for each in off] == [[name] for name in rules]
        for each in off:
            stack.events.enable_rule(Name=option(each["fix"], "--name"))
        assert with_status(stack, "fail") == {}


def test_a_rule_that_reaches_nothing_is_named(stack):
    rule = next(each["Name"] for each in stack.events.list_rules()["Rules"] if "ScaleInRule" in each["Name"])
    targets = stack.events.list_targets_by_rule(Rule=rule)["Targets"]
    with undone_by(lambda: stack.events.put_targets(Rule=rule, Targets=targets)):
        stack.events.remove_targets(Rule=rule, Ids=[each["Id"] for each in targets])
        assert with_status(stack, "fail")["rules"]["about"] == ["ScaleInRule"]


def test_a_mapping_that_is_off_fails(stack):
    mapping = stack.functions.list_event_source_mappings()["EventSourceMappings"][0]["UUID"]
    with undone_by(lambda: stack.functions.update_event_source_mapping(UUID=mapping, Enabled=True)):
        stack.functions.update_event_source_mapping(UUID=mapping, Enabled=False)
        ((question, answer),) = with_status(stack, "fail").items()
        assert (question, option(answer["fix"], "--uuid")) == ("queues", mapping)


@pytest.mark.parametrize(
    ("function", "action"),
    [
        ("FunctionName", "elasticloadbalancing:RegisterTargets"),
        ("FunctionName", "elasticloadbalancing:DeregisterTargets"),
        ("GateFunctionName", "elasticloadbalancing:DeregisterTargets"),
        ("GateFunctionName", "ec2:CreateTags"),
        ("GateFunctionName", "ec2:DeleteTags"),
        ("GateFunctionName", "*"),
    ],
)
def test_a_role_that_may_not_write_fails_and_the_check_changes_nothing(account, stack, function, action):
    which = {"RoleName": stack.role_of(function).split("/")[-1], "PolicyName": "denial"}
    denial = {"Version": "2012-10-17", "Statement": [{"Effect": "Deny", "Action": action, "Resource": "*"}]}
    before = account.targets("checked"), account.ec2.describe_tags()["Tags"]
    with undone_by(lambda: stack.iam.delete_role_policy(**which)):
        stack.iam.put_role_policy(**which, PolicyDocument=json.dumps(denial))
        assert action.strip("*") in with_status(stack, "fail")["rights"]["reason"]
    assert (account.targets("checked"), account.ec2.describe_tags()["Tags"]) == before


def test_a_gate_that_lambda_does_not_run_fails(stack):
    gate = {"FunctionName": stack.outputs["GateFunctionName"]}
    with undone_by(lambda: stack.functions.delete_function_concurrency(**gate)):
        stack.functions.put_function_concurrency(**gate, ReservedConcurrentExecutions=0)
        assert "concurrency" in with_status(stack, "fail")["rights"]["fix"]


def test_a_function_whose_policy_is_gone_fails(stack):
    which = {"RoleName": stack.role_of("FunctionName").split("/")[-1], "PolicyName": "targetsync"}
    policy = json.dumps(stack.iam.get_role_policy(**which)["PolicyDocument"])
    with undone_by(lambda: stack.iam.put_role_policy(**which, PolicyDocument=policy)):
        stack.iam.delete_role_policy(**which)
        assert "Describe" in with_status(stack, "fail")["function"]["reason"]


def test_an_alarm_that_rings_fails(account, stack):
    def set_to(state):
        account.client("cloudwatch").set_alarm_state(AlarmName=name, StateValue=state, StateReason="test")

    name = alarm(account, "DeadLetter")
    with undone_by(lambda: set_to("OK")):
        set_to("ALARM")
        assert with_status(stack, "fail")["alarms"]["about"] == [name]


def test_a_problem_that_would_raise_the_alarm_fails(account, stack):
    instance = account.instance("wbe")
    with undone_by(lambda: account.ec2.create_tags(Resources=[instance], Tags=tag_list({"targetsync:groups": ""}))):
        assert instance in with_status(stack, "fail")["problems"]["about"][0]
    assert eventually(lambda: with_status(stack, "fail") == {})


def test_a_paused_stack_of_another_release_warns(stack):
    def set_to(variables):
        stack.functions.update_function_configuration(FunctionName=gate, Environment={"Variables": variables})

    gate = stack.outputs["GateFunctionName"]
    deployed = stack.functions.get_function_configuration(FunctionName=gate)["Environment"]["Variables"]
    with undone_by(lambda: set_to(deployed)):
        set_to(deployed | {"TARGETSYNC_DRY_RUN": "true", "TARGETSYNC_VERSION": "0.3.0"})
        assert {"paused", "release"} <= with_status(stack, "warn").keys()
