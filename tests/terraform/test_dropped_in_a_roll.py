"""Counts the requests that fail in the changes that cannot make the new before they end the old."""

import time
from contextlib import nullcontext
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


@pytest.mark.parametrize("passed", ["objects", "IDs"])
def test_a_plain_apply_of_a_change_in_place_is_stopped_only_by_the_guard(terraform, network, region, passed, capsys):
    fleet = terraform(SERVICE)
    if passed == "IDs":
        main = fleet.folder / "main.tf"
        main.write_text(
            main.read_text().replace("= aws_instance.web\n", "= aws_instance.web[*].id\nunguarded = true\n")
        )
    fleet.apply(**network, way="roll", deregistration_delay=DELAY, warm_up=WARM_UP)
    region.settle(3)
    outcome = pytest.raises(RuntimeError, match="targetsync roll") if passed == "objects" else nullcontext()
    with traffic(region.balancer) as count:
        time.sleep(3)
        with outcome:
            fleet.apply(instance_type="t3.small")
        region.settle(3)
    with capsys.disabled():
        print(f"\nA change in place with no roll, {passed}: {count}")
    assert count.sent > 50 and (count.dropped == 0) == (region.balancer.restarted == {}) == (passed == "objects")


@every_way
def test_hosts_with_their_own_address_and_volume(change, region, account):
    change(has_address_and_volume=True)("Own address and volume", ami=NEXT_IMAGE)
    volumes = account.ec2.describe_volumes(Filters=[{"Name": "attachment.device", "Values": ["/dev/sdf"]}])["Volumes"]
    attached = {each["InstanceId"] for volume in volumes for each in volume["Attachments"]}
    assert attached == {instance for instance, _ in region.balancer.healthy()}
    assert (len(region.balancer.ended), region.most_instances) == (3, 3)
