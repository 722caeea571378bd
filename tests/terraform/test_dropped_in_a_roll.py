"""Counts the requests that fail in the changes that cannot make the new before they end the old."""

import time
from pathlib import Path

import pytest

from harness.region import DELAY, NEXT_IMAGE, WARM_UP
from harness.traffic import traffic

SERVICE = Path(__file__).parent / "rolled"
every_way = pytest.mark.parametrize("way", ["attachment", "sleep", "roll"])


@pytest.fixture
def change(terraform, network, region, way, capsys):
    """Makes a fleet, and returns a function that changes it under load."""
    fleet = terraform(SERVICE)

    def start(**variables):
        if way != "roll":
            # Even with no gate in it, the module would pass create_before_destroy on to the instances.
            main = fleet.folder / "main.tf"
            main.write_text(main.read_text().partition('module "gate"')[0])
        fleet.apply(**network, way=way, deregistration_delay=DELAY, warm_up=WARM_UP, **variables)
        region.settle(3)
        return apply

    def apply(what, **variables):
        with traffic(region.balancer) as count:
            time.sleep(3)
            if way == "roll":
                rolled = fleet.roll(**variables)
                assert [each["outcome"] for each in rolled["instances"]] == ["done"] * 3
                assert all("aws_lambda_invocation" in address for address in rolled["changes_left"])
            # Beside sleeps, one change at a time is the nearest that Terraform comes to a roll.
            fleet.apply(*["-parallelism=1"] * (way == "sleep"), **variables)
            region.settle(3)
        with capsys.disabled():
            print(f"\n{what}, {way}: {count}, with at most {region.most_instances} instances")
        assert count.sent > 100 and (count.dropped == 0) == (way == "roll") and region.most_instances <= 4

    return start


@every_way
def test_a_change_in_place_and_a_replacement_with_no_room_to_double(change, region):
    apply = change()
    apply("A change in place", instance_type="t3.small")
    assert len(region.balancer.restarted) == 3 and region.balancer.ended == {}
    apply("A replacement", ami=NEXT_IMAGE)
    assert len(region.balancer.ended) == 3


@every_way
def test_hosts_with_their_own_address_and_volume(change, region, account):
    change(has_address_and_volume=True)("Own address and volume", ami=NEXT_IMAGE)
    volumes = account.ec2.describe_volumes(Filters=[{"Name": "attachment.device", "Values": ["/dev/sdf"]}])["Volumes"]
    attached = {each["InstanceId"] for volume in volumes for each in volume["Attachments"]}
    assert attached == {instance for instance, _ in region.balancer.healthy()}
    assert (len(region.balancer.ended), region.most_instances) == (3, 3)
