"""Counts the requests that fail while real Terraform changes a fleet, for docs/choosing.md."""

import time
from pathlib import Path

import pytest

from harness.account import IMAGE
from harness.region import BAD_IMAGE, DELAY, NEXT_IMAGE, WARM_UP
from harness.traffic import traffic

SERVICE = Path(__file__).parent / "traffic"


def service(terraform, network, region, way):
    made = terraform(SERVICE)
    made.apply(**network, way=way, size=3, deregistration_delay=DELAY, warm_up=WARM_UP)
    region.settle(3)
    return made


@pytest.mark.parametrize("way", ["attachment", "sleep", "tags", "gate"])
def test_only_a_wait_drops_no_request(terraform, network, region, way, capsys):
    fleet, counts = service(terraform, network, region, way), []
    for image, size in ((NEXT_IMAGE, 3), (NEXT_IMAGE, 2), (NEXT_IMAGE, 4)):
        with traffic(region.balancer) as count:
            time.sleep(3)
            fleet.apply(ami=image, size=size)
            region.settle(size)
        counts.append(count)
    with capsys.disabled():
        print(f"\n| {way} |", " | ".join(map(str, counts)), "|")
    assert all(count.sent > 100 for count in counts) and len(region.balancer.ended) == 4
    assert (sum(count.dropped for count in counts) == 0) == (way in ("sleep", "gate"))


def test_a_sleep_lets_a_replacement_through_that_never_turns_healthy(terraform, network, region, capsys):
    fleet = service(terraform, network, region, "sleep")
    with traffic(region.balancer) as count:
        fleet.apply(ami=BAD_IMAGE)
    with capsys.disabled():
        print(f"\nA bad image, with a sleep: {count}")
    assert count.dropped > 0 and region.balancer.healthy() == []


def test_a_replacement_that_never_turns_healthy_fails_the_apply_and_drops_nothing(terraform, network, region, capsys):
    fleet, balancer = service(terraform, network, region, "gate"), region.balancer
    old = set(balancer.healthy())
    with traffic(balancer) as count, pytest.raises(RuntimeError, match="FailedHealthChecks"):
        fleet.apply(ami=BAD_IMAGE)
    with capsys.disabled():
        print(f"\nA bad image, with the gate: {count}")
    assert (count.dropped, set(balancer.healthy()), balancer.ended) == (0, old, {})

    with traffic(balancer) as count:
        fleet.apply(ami=IMAGE)
    assert count.dropped == 0 and len(balancer.healthy()) == 3


def test_a_paused_stack_fails_the_apply_and_drops_nothing(account, terraform, network, region, capsys):
    fleet, balancer = service(terraform, network, region, "gate"), region.balancer
    old = set(balancer.healthy())
    account.env["TARGETSYNC_DRY_RUN"] = "true"
    with traffic(balancer) as count:
        for change in ({"size": 2}, {"size": 3, "ami": NEXT_IMAGE}):
            with pytest.raises(RuntimeError, match="GateRefused"):
                fleet.apply(**change)
    with capsys.disabled():
        print(f"\nA paused stack, with the gate: {count}")
    assert (count.dropped, set(balancer.healthy()), balancer.ended) == (0, old, {}) and count.sent > 20
