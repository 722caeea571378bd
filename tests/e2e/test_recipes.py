"""The shell recipes of the manual, run as they are printed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.account import tag_list
from harness.balancer import Balancer
from harness.local import ROOT
from harness.manual import blocks

(WITH_A_ROLL,) = blocks(ROOT / "docs/rolls.md", "bash")
WITH_THE_FUNCTION = (ROOT / "examples/shell/gate.sh").read_text()
ALL_AT_ONCE = """
export -f gate reboot_one
printf '%s\\n' $instances | xargs -P 0 -n 1 bash -c 'reboot_one "$1"' -
"""


@pytest.mark.parametrize("recipe", [WITH_A_ROLL, WITH_THE_FUNCTION + ALL_AT_ONCE], ids=["a roll", "the function"])
def test_a_rolling_reboot_keeps_the_floor(account, relay, recipe):
    balancer, rebooted = Balancer(relay, warm_up=0.3, delay=0.3), {}
    account.elbv2.add_tags(ResourceArns=[account.group("web")], Tags=tag_list({"targetsync:min-healthy": "2"}))
    fleet = [account.instance("web") for _ in range(4)]
    account.say("sync")
    account.say("wait", "web", "--healthy", "4")

    def note_reboot(call):
        if call.get("Action") == "RebootInstances":
            rebooted[call["InstanceId.1"]] = balancer.states().get((call["InstanceId.1"], 80))

    relay.before = note_reboot
    path = os.pathsep.join([str(account.binary.parent), str(Path(sys.executable).parent), account.env["PATH"]])
    env = account.env | {"PATH": path, "instances": " ".join(fleet), "REBOOT_SECONDS": "0"}
    done = subprocess.run(["bash", "-c", recipe], env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert (rebooted, len(balancer.healthy())) == (dict.fromkeys(fleet), 4) and balancer.fewest_healthy >= 2


def test_a_drain_that_outlasts_one_call_is_asked_for_again(account, relay):
    balancer = Balancer(relay, warm_up=0, delay=3)
    account.group("web")
    fleet = [account.instance("web") for _ in range(2)]
    account.say("sync")
    path = os.pathsep.join([str(Path(sys.executable).parent), account.env["PATH"]])
    env = account.env | {"PATH": path, "CALL_SECONDS": "1"}
    subprocess.run(["bash", "-c", f"{WITH_THE_FUNCTION}gate drain {fleet[0]}"], env=env, check=True, timeout=120)
    assert list(balancer.states()) == [(fleet[1], 80)]


def test_a_failed_drain_through_the_function_reboots_nothing(account, relay):
    path = os.pathsep.join([str(Path(sys.executable).parent), account.env["PATH"]])
    recipe = WITH_THE_FUNCTION + "reboot_one not-an-id"
    done = subprocess.run(["bash", "-c", recipe], env=account.env | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode != 0 and "not-an-id" in done.stderr and relay.made("RebootInstances") == []
