"""The example of docs/first-deploy.md, and the probes."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from harness.account import sample
from harness.balancer import Balancer
from harness.local import ROOT

EXAMPLES = ROOT / "examples/terraform"


def test_the_stack_and_the_listener_stand_whenever_the_gate_is_called(account, terraform, network, relay, package_file):
    balancer, iam, seen = Balancer(relay, warm_up=1, delay=1), account.client("iam"), []

    def look(call):
        if call.get("Action") == "Invoke":
            gate = account.client("lambda").get_function_configuration(FunctionName=call["FunctionName"])
            policies = iam.list_role_policies(RoleName=gate["Role"].split("/")[-1])["PolicyNames"]
            (load_balancer,) = account.elbv2.describe_load_balancers()["LoadBalancers"]
            listeners = account.elbv2.describe_listeners(LoadBalancerArn=load_balancer["LoadBalancerArn"])["Listeners"]
            seen.append((policies, len(listeners)))

    relay.before = look
    example = terraform(EXAMPLES / "service")
    old = example.apply(**network, package_file=package_file)["instance_ids"]
    assert set(balancer.healthy()) == {(instance, 80) for instance in old}
    example.expect_empty_plan()

    new = example.apply("-replace=aws_instance.web[0]")["instance_ids"]
    assert new[0] != old[0] and balancer.states() == {(instance, 80): "healthy" for instance in new}
    assert balancer.fewest_healthy == 2

    example.run("destroy", "-auto-approve", "-no-color")
    # Two were made, one was replaced, and two were destroyed.
    assert seen == [(["targetsync"], 1)] * 6 and example.run("state", "list") == ""


def test_the_probes_answer_each_question_of_the_page(account, terraform, network):
    """The answers are moto's, and say nothing about AWS. moto raises no tag event, so the test does."""
    probes = terraform(EXAMPLES / "probes")
    instance = probes.apply(**network)["instance"]
    event = sample("instance-tagged", instance)
    detail = json.dumps(event["detail"] | {"changed-tag-keys": ["targetsync-probe"], "version": 1})
    account.client("events").put_events(
        Entries=[{"Source": "aws.tag", "DetailType": "Tag", "Resources": event["resources"], "Detail": detail}]
    )
    path = os.pathsep.join([str(Path(sys.executable).parent), probes.env["PATH"]])
    env = probes.env | {"PATH": path, "PAUSE_SECONDS": "0", "TERRAFORM": probes.program}
    done = subprocess.run([probes.folder / "ask.sh"], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    answers = {line[:50].strip(): line[51:] for line in done.stdout.splitlines()}
    assert list(answers) == re.findall(r"^\| (\d+\. .*?) \|", (EXAMPLES / "probes/README.md").read_text(), re.M)
    assert answers["4. A group's name in capitals"] == "TargetGroupNotFound"
    assert answers["5. A deleted group, under a tag condition"] == "TargetGroupNotFound"
    assert answers["10. The event for tags given at launch"] == '"version": 1'
    probes.run("destroy", "-auto-approve", "-no-color")
