"""Counts the requests that fail when a host goes down only after a roll has let it back in."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.region import DELAY
from harness.traffic import traffic

HOSTS, COUNTED_FOR = 6, 360
INTERVAL, THRESHOLD = 10, 2
REBOOT_BEGINS_AFTER, REBOOT_LASTS, CRASHES_AFTER = 30, 60, 20


def reboot(balancer, instance):
    time.sleep(REBOOT_BEGINS_AFTER)
    balancer.ended[instance] = time.monotonic()
    time.sleep(REBOOT_LASTS)
    balancer.restart(instance)


def crash(balancer, instance):
    give_up = time.monotonic() + 3 * balancer.warm_up
    while (instance, 80) not in balancer.healthy() and time.monotonic() < give_up:
        time.sleep(0.1)
    time.sleep(CRASHES_AFTER)
    balancer.ended[instance] = time.monotonic()


@pytest.mark.parametrize("failure", [reboot, crash])
def test_the_roll_stops_before_it_has_reached_half_of_the_fleet(account, region, failure, capsys):
    group, balancer = account.group("web"), region.balancer
    check = {"HealthCheckIntervalSeconds": INTERVAL, "UnhealthyThresholdCount": THRESHOLD}
    account.elbv2.modify_target_group(TargetGroupArn=group, **check)
    delay = [{"Key": "deregistration_delay.timeout_seconds", "Value": str(DELAY)}]
    account.elbv2.modify_target_group_attributes(TargetGroupArn=group, Attributes=delay)
    balancer.detection = INTERVAL * THRESHOLD
    fleet = [account.instance("web") for _ in range(HOSTS)]
    account.say("sync")
    region.settle(HOSTS)

    command = [account.binary, "roll", "--group", "web", "--json", "--", "echo", "{}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with traffic(balancer) as count, ThreadPoolExecutor(HOSTS) as hosts:
        end = time.monotonic() + COUNTED_FOR
        with subprocess.Popen(command, env=account.env, **pipes) as roll:
            printed = (line.strip() for line in roll.stderr)
            changed = [hosts.submit(failure, balancer, line) for line in printed if line in fleet]
            outcomes = [each["outcome"] for each in json.load(roll.stdout)["instances"]]
        time.sleep(max(0, end - time.monotonic()))
    with capsys.disabled():
        print(f"\nA late {failure.__name__}: {count}, with {len(changed)} of {HOSTS} hosts changed: {outcomes}")
    assert roll.returncode == 1 and outcomes[0] == "failed" and 0 < len(changed) < HOSTS / 2
    assert len(balancer.healthy()) >= HOSTS - len(changed) and count.dropped > 0
