"""examples/ssm/runbook.yaml, with its payloads answered by the real binary."""

import pytest
from samtranslator.yaml_helper import yaml_parse

from harness.automation import Automation, StepFailed
from harness.balancer import Balancer, Registration
from harness.local import ROOT

RUNBOOK = yaml_parse((ROOT / "examples/ssm/runbook.yaml").read_text())["Resources"]["Runbook"]["Properties"]["Content"]


@pytest.fixture
def balancer(account, relay):
    account.group("web")
    return Balancer(relay, warm_up=0, delay=2)


@pytest.fixture(params=[False, True], ids=["an error passes its step", "an error fails its step"])
def run(request, relay, balancer):
    """Returns each operation that was carried out, with the instance's state in the group at that moment."""

    def start(instance, done, **parameters):
        def note(call):
            if call.get("Action") in ("Patch", "Reboot"):
                done.append((call["Action"], balancer.states().get((call["InstanceId.1"], 80))))

        relay.before = note
        Automation(RUNBOOK, relay, request.param, InstanceId=instance, CallSeconds="1", **parameters).run()
        return done

    return start


def test_a_drain_that_outlasts_a_call_ends_before_the_patch_and_a_host_in_no_group_passes(account, balancer, run):
    member, _, idle = account.instance("web"), account.instance("web"), account.instance(None)
    account.say("sync")
    assert run(member, []) == [("Patch", None)] and len(balancer.healthy()) == 2
    assert run(idle, [], Operation="Reboot") == [("Reboot", None)]


def test_a_refused_drain_patches_nothing(account, balancer, run):
    instance, done = account.instance("web"), []
    account.say("sync")
    account.ec2.delete_tags(Resources=[instance], Tags=[{"Key": "targetsync:groups"}])
    with pytest.raises(StepFailed):
        run(instance, done)
    assert done == []


def test_a_host_in_another_managers_group_is_patched_only_if_that_is_allowed(account, balancer, run):
    member, _, done = account.instance("web"), account.instance("web"), []
    account.say("sync")
    balancer.registrations[member, 8080] = Registration(legacy := account.group("legacy", mode=""), since=0)
    (front,) = account.elbv2.create_load_balancer(Name="front", Subnets=account.subnets)["LoadBalancers"]
    forward = [{"Type": "forward", "TargetGroupArn": legacy}]
    account.elbv2.create_listener(
        LoadBalancerArn=front["LoadBalancerArn"], Protocol="HTTP", Port=80, DefaultActions=forward
    )
    with pytest.raises(StepFailed):
        run(member, done)
    assert done == [] and run(member, done, AllowOtherGroups="true") == [("Patch", None)]


def test_an_instance_that_cannot_serve_fails_the_run(account, run):
    done = []
    with pytest.raises(StepFailed):
        run(account.instance("wbe"), done)
    assert done == [("Patch", None)]


def test_each_call_ends_before_its_step_does_and_each_step_within_automations_limit():
    calls = [inner for step in RUNBOOK["mainSteps"] for inner in step["inputs"].get("Steps", [])]
    wait = int(RUNBOOK["parameters"]["CallSeconds"]["default"])
    assert len(calls) == 2 and all(wait + 30 < step["timeoutSeconds"] < 300 for step in calls)


def test_no_step_needs_a_role_that_the_default_lacks():
    assert "aws:executeScript" not in str(RUNBOOK["mainSteps"])
