"""Whole proofs. Each test also shows that the account is left as it was found."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

from dist import Binaries, release, write
from harness import stack
from harness.function import function
from harness.live_region import LiveRegion
from harness.local import ROOT
from harness.terraform import Terraform, override_providers
from prove.report import report
from prove.steps import Result

STEPS = ["build", "launch", "drain by a tag", "replace through the gate", "roll a new type in place", "scale in"]
WITHOUT_A_REGISTRY = '#!/bin/sh\n[ "$1" = init ] && set -- get\nexec {} "$@"\n'
CONTROL = "control: end one undrained"


def inventory(account):
    """Whatever a proof could leave, by other means than its own."""
    alive = [{"Name": "instance-state-name", "Values": ["pending", "running", "stopping", "stopped"]}]
    listings = [
        account.ec2.describe_instances(Filters=alive)["Reservations"],
        account.ec2.describe_vpcs()["Vpcs"],
        account.ec2.describe_subnets()["Subnets"],
        account.elbv2.describe_load_balancers()["LoadBalancers"],
        account.elbv2.describe_target_groups()["TargetGroups"],
        account.client("lambda").list_functions()["Functions"],
        account.client("lambda").list_event_source_mappings()["EventSourceMappings"],
        account.client("events").list_rules()["Rules"],
        account.client("sqs").list_queues().get("QueueUrls", []),
        account.client("cloudwatch").describe_alarms()["MetricAlarms"],
        account.client("logs").describe_log_groups()["logGroups"],
        account.client("iam").list_roles()["Roles"],
        account.client("iam").list_policies(Scope="Local")["Policies"],
    ]
    return [len(each) for each in listings]


class Proof:
    def __init__(self, account, folder):
        self.account, self.folder = account, folder / "proof"
        wrapper = f'#!/bin/sh\nexec "{account.binary}" "$@"\n'.encode()
        write(release({"x86_64": Binaries(b"no real code", wrapper)}), folder / "dist")
        self.command = [
            sys.executable,
            "-m",
            "prove",
            "--folder",
            self.folder,
            "--dist",
            folder / "dist",
            "--pace",
            "0.15",
        ]
        self.env = account.env | {"HOME": str(folder), "TERRAFORM": os.environ.get("TERRAFORM", "terraform")}
        if override_providers(folder):
            (program := folder / "terraform").write_text(WITHOUT_A_REGISTRY.format(self.env["TERRAFORM"]))
            program.chmod(0o755)
            self.env["TERRAFORM"] = str(program)

    def start(self, *flags):
        self.before = inventory(self.account)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen([*self.command, *flags], cwd=ROOT, env=self.env, text=True, **pipes)

    def end(self, process):
        """Returns each step's verdict, and what it has dropped."""
        self.said, self.status = process.communicate()[0], process.returncode
        print(self.said)
        assert inventory(self.account) == self.before and not (self.folder / "work").exists()
        rows = re.findall(r"^(\S.{27})(\w[\w ]{13})(?:(\d+) of|-)", self.said, re.M)
        return {step.strip(): (verdict.strip(), int(dropped) if dropped else None) for step, verdict, dropped in rows}

    def run(self, *flags):
        return self.end(self.start("--yes", *flags))


@pytest.fixture
def region(relay, tmp_path):
    with (
        function(relay.account, tmp_path / "function.log", {}) as invoke,
        closing(LiveRegion(relay, invoke, tmp_path / "function.log")) as region,
    ):
        yield region


@pytest.fixture
def proof(region, account, tmp_path):
    return Proof(account, tmp_path)


@pytest.fixture
def deployed(account, tmp_path):
    """The user's own stack. The provider waits 25 seconds for each queue and each policy, so they go side by side."""
    (code := tmp_path / "function.zip").write_bytes(stack.package())
    module = Terraform(shutil.copytree(ROOT / "terraform/stack", tmp_path / "stack"), account, tmp_path)
    module.apply("-parallelism=50", package_file=str(code))


def is_client(command):
    return any(word.endswith(".console") for word in command)


def wait_for_a_call(relay, action, process):
    while not relay.made(action):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.1)


def test_a_sound_run_with_a_stack_of_its_own_passes(proof):
    steps = proof.run()
    assert proof.status == 0 and [steps[step] for step in STEPS] == [("passed", None)] + [("passed", 0)] * 5
    assert steps[CONTROL][0] == "passed" and steps[CONTROL][1] > 0
    written = (proof.folder / "report.txt").read_text()
    assert re.search(r"whole time +GateTimedOut", written) and not re.search(r"123456789012|i-[0-9a-f]{8}", written)


def test_behind_an_nlb_it_tells_when_the_last_connection_came_and_leaves_the_users_group(
    deployed, proof, account, relay
):
    users = account.group("theirs", "off")
    proof.run("--nlb")
    assert proof.status == 0 and re.search(r"last new connection came \d+ s before", proof.said)
    assert {call["Action"] for call in relay.calls if call.get("TargetGroupArn") == users} <= {"DescribeTargetHealth"}


def test_a_stack_whose_rules_are_off_fails_though_sweeps_do_the_work(deployed, proof, account):
    events = account.client("events")
    for rule in events.list_rules()["Rules"]:
        if re.search("RunningRule|InstanceTagRule", rule["Name"]):
            events.disable_rule(Name=rule["Name"])
    steps = proof.run()
    assert proof.status == 1 and (steps["launch"], steps["drain by a tag"]) == (("failed", 0), ("failed", 0))
    assert steps["build"][0] == "failed" and "the stack's RunningRule is off" in proof.said


def test_a_gate_that_answers_at_once_drops_requests(deployed, proof, relay):
    relay.gate_answers_at_once = True
    verdict, dropped = proof.run()["replace through the gate"]
    assert proof.status == 1 and verdict == "failed" and dropped > 0


def test_a_client_that_says_nothing_proves_nothing(deployed, proof, region):
    region.hosts.console_is_silent = True
    steps = proof.run()
    assert proof.status == 1 and {verdict for verdict, _ in steps.values()} == {"inconclusive", "not run"}


def test_a_step_in_which_the_client_stalls_is_not_passed(deployed, proof, region, relay):
    def stall_once(call):
        if call.get("Tag.1.Key") == "targetsync:drain" and not stalled:
            stalled.extend(
                region.hosts.processes[id] for id, words in region.hosts.commands.items() if is_client(words)
            )
            stalled[0].send_signal(signal.SIGSTOP)
            threading.Timer(2, stalled[0].send_signal, [signal.SIGCONT]).start()

    stalled, relay.before = [], stall_once
    steps = proof.run()
    assert proof.status == 1 and (steps["launch"][0], steps["drain by a tag"][0]) == ("passed", "inconclusive")


def test_ctrl_c_destroys_everything_though_the_gate_fails(deployed, proof, relay):
    def interrupt_at_a_gate(call):
        if (
            call.get("Action") == "Invoke"
            and (proof.folder / "log.txt").read_text().count("-replace")
            and not signalled
        ):
            signalled.append(process.send_signal(signal.SIGINT))
            relay.refuse = lambda call: "AccessDenied" if call.get("Action") == "DescribeTargetHealth" else None

    signalled, process = [], proof.start("--yes")
    relay.before = interrupt_at_a_gate
    assert proof.end(process)["replace through the gate"][0] == "interrupted" and proof.status == 1


def test_after_a_kill_the_clean_up_leaves_nothing(proof, relay, account):
    process = proof.start("--yes")
    wait_for_a_call(relay, "RunInstances", process)
    before = proof.before
    process.kill()
    process.communicate()
    refused = subprocess.run([*proof.command, "--yes"], cwd=ROOT, env=proof.env, capture_output=True, text=True)
    assert "make prove-clean" in refused.stderr
    roles = account.client("iam").list_roles()["Roles"]
    boundaries = [account.client("iam").get_role(RoleName=role["RoleName"])["Role"] for role in roles]
    assert [":policy/tsproof-" in str(each.get("PermissionsBoundary")) for each in boundaries] == [True, True]
    relay.refuse = lambda call: None if call.get("Action") == "GetCallerIdentity" else "AccessDenied"
    denied = subprocess.run([*proof.command, "--clean"], cwd=ROOT, env=proof.env, capture_output=True, text=True)
    assert denied.returncode == 1 and "perhaps a VPC" in denied.stderr
    relay.refuse = lambda call: None
    # As if Terraform had been killed too, while it saved its state.
    (proof.folder / "work/terraform.tfstate").write_text('{"version": 4, "resou')
    cleaning = proof.start("--clean")
    proof.before = before
    assert inventory(account) != before and proof.end(cleaning) == {} and "Nothing is left" in proof.said


@pytest.mark.parametrize(
    "text", ["role_123456789012", "iam%3A123456789012", "AROA" + "X7" * 8 + "Q", "0f8fad5b-d9cb-469f-a165-70867728950e"]
)
def test_the_report_hides_an_id_wherever_an_error_has_it(text):
    assert re.search(r"denied: (role_|iam%3A)?ID\n", report([Result("build", remarks=[f"denied: {text}"])], [], False))


def test_it_makes_nothing_without_a_yes_or_where_its_stack_would_manage_the_users_groups(proof, account):
    proof.end(proof.start())
    assert proof.status == 1 and "YES=1" in proof.said
    account.group("theirs")
    proof.run()
    assert proof.status == 1 and "would also manage theirs" in proof.said


def test_it_makes_nothing_that_its_clean_up_could_not_list(proof, relay):
    relay.refuse = lambda call: "AccessDenied" if call.get("Action") == "DescribeSecurityGroups" else None
    proof.run()
    assert proof.status == 1 and "could not find its security group" in proof.said
