"""Counts the requests that fail while real Terraform changes a fleet, for docs/no-dropped-requests.md."""

import json
import re
import threading
import time
from pathlib import Path

import pytest

from harness.account import IMAGE, sample
from harness.balancer import Balancer
from harness.traffic import traffic

SERVICE = Path(__file__).parent / "traffic"
WARM_UP, DELAY, EVENT_DELAY = 20, 5, 1
NEXT_IMAGE, BAD_IMAGE = "ami-1812c061", "ami-1e749f67"


@pytest.fixture
def balancer(account, relay):
    """Also plays EC2 and EventBridge: a terminated instance ends, and each new state raises its event."""
    balancer, events = Balancer(relay, WARM_UP, DELAY), []

    def raise_event(name, instance):
        payload = json.dumps(sample(name, instance))
        events.append(threading.Timer(EVENT_DELAY, account.run, ("invoke", "-"), {"stdin": payload}))
        events[-1].start()

    def watch(call, reply):
        if call.get("Action") == "RunInstances":
            instance = re.search(r"i-[0-9a-f]{17}", reply.decode().partition("<instanceId>")[2])[0]
            balancer.broken |= {instance} if call["ImageId"] == BAD_IMAGE else set()
            raise_event("running", instance)
        if call.get("Action") == "TerminateInstances":
            balancer.ended[call["InstanceId.1"]] = time.monotonic()
            raise_event("shutting-down", call["InstanceId.1"])
        return reply

    relay.spoil = watch
    yield balancer
    for event in events:
        event.join()


def settle(balancer, size):
    give_up = time.monotonic() + 3 * WARM_UP
    while list(balancer.states().values()) != ["healthy"] * size:
        assert time.monotonic() < give_up, balancer.states()
        time.sleep(0.2)


def service(terraform, network, balancer, way):
    made = terraform(SERVICE)
    made.apply(**network, way=way, size=3, deregistration_delay=DELAY, gate_timeout=WARM_UP + 25)
    settle(balancer, 3)
    return made


@pytest.mark.parametrize("way", ["attachment", "tags", "gate"])
def test_only_the_gate_drops_no_request(terraform, network, balancer, way, capsys):
    fleet, counts = service(terraform, network, balancer, way), []
    for image, size in ((NEXT_IMAGE, 3), (NEXT_IMAGE, 2), (NEXT_IMAGE, 4)):
        with traffic(balancer) as count:
            time.sleep(3)
            fleet.apply(ami=image, size=size)
            settle(balancer, size)
        counts.append(count)
    with capsys.disabled():
        print(f"\n| {way} |", " | ".join(f"{count.dropped} of {count.sent}" for count in counts), "|")
    assert all(count.sent > 100 for count in counts) and len(balancer.ended) == 4
    assert (sum(count.dropped for count in counts) == 0) == (way == "gate")


def test_a_replacement_that_never_turns_healthy_fails_the_apply_and_drops_nothing(terraform, network, balancer, capsys):
    fleet = service(terraform, network, balancer, "gate")
    old = set(balancer.healthy())
    with traffic(balancer) as count, pytest.raises(RuntimeError, match="FailedHealthChecks"):
        fleet.apply(ami=BAD_IMAGE)
    with capsys.disabled():
        print(f"\nA bad image, with the gate: {count.dropped} of {count.sent}")
    assert (count.dropped, set(balancer.healthy()), balancer.ended) == (0, old, {})

    with traffic(balancer) as count:
        fleet.apply(ami=IMAGE)
    assert count.dropped == 0 and len(balancer.healthy()) == 3


def test_a_paused_stack_fails_the_apply_and_drops_nothing(account, terraform, network, balancer, capsys):
    fleet = service(terraform, network, balancer, "gate")
    old = set(balancer.healthy())
    account.env["TARGETSYNC_DRY_RUN"] = "true"
    with traffic(balancer) as count:
        for change in ({"size": 2}, {"size": 3, "ami": NEXT_IMAGE}):
            with pytest.raises(RuntimeError, match="GateRefused"):
                fleet.apply(**change)
    with capsys.disabled():
        print(f"\nA paused stack, with the gate: {count.dropped} of {count.sent}")
    assert (count.dropped, set(balancer.healthy()), balancer.ended) == (0, old, {}) and count.sent > 20
