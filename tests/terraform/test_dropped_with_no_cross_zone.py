"""Counts the requests that fail with cross-zone balancing off, while two hosts of one zone are patched at once."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.region import DELAY
from harness.traffic import traffic

PATCH_SECONDS = 5


@pytest.mark.parametrize("zone_floor", [None, "0"], ids=["no tag", "min-healthy-per-zone = 0"])
def test_a_zone_keeps_a_target_unless_its_floor_is_turned_off(account, region, zone_floor, capsys):
    group, balancer = account.group("web"), region.balancer
    settings = {"load_balancing.cross_zone.enabled": "false", "deregistration_delay.timeout_seconds": str(DELAY)}
    attributes = [{"Key": key, "Value": value} for key, value in settings.items()]
    account.elbv2.modify_target_group_attributes(TargetGroupArn=group, Attributes=attributes)
    (front,) = account.elbv2.create_load_balancer(Name="front", Subnets=account.subnets)["LoadBalancers"]
    forward = [{"Type": "forward", "TargetGroupArn": group}]
    account.elbv2.create_listener(
        LoadBalancerArn=front["LoadBalancerArn"], Protocol="HTTP", Port=80, DefaultActions=forward
    )
    if zone_floor:
        account.elbv2.add_tags(
            ResourceArns=[group], Tags=[{"Key": "targetsync:min-healthy-per-zone", "Value": zone_floor}]
        )
    balancer.zones = {account.instance("web", subnet=subnet): subnet for subnet in account.subnets * 2}
    account.say("sync")
    region.settle(4)

    def patch(instance):
        account.say("drain", instance, "--for", "30m", "--wait")
        time.sleep(PATCH_SECONDS)
        account.say("undrain", instance, "--wait")

    with traffic(balancer) as count, ThreadPoolExecutor() as side_by_side:
        time.sleep(3)
        list(side_by_side.map(patch, list(balancer.zones)[::2]))
    with capsys.disabled():
        print(f"\nTwo hosts of one zone, cross-zone off, zone floor {zone_floor}: {count}")
    assert count.sent > 100 and (count.dropped == 0) == (zone_floor is None)
