"""Rolls of plans in which `-target` does not do what it seems to. None may drop a request."""

import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.region import DELAY, NEXT_IMAGE
from harness.traffic import traffic


@pytest.fixture
def fleet(terraform, network, region):
    def start(name, **variables):
        fleet = terraform(Path(__file__).parent / name)
        fleet.apply(**network, deregistration_delay=DELAY, **variables)
        region.settle(3)
        return fleet

    return start


@pytest.fixture
def under_load(region, capsys):
    @contextmanager
    def count_requests(what):
        with traffic(region.balancer) as count:
            time.sleep(3)
            yield
            region.settle(3)
        with capsys.disabled():
            print(f"\n{what}, roll: {count}")
        assert count.sent > 100 and (count.dropped, region.most_instances) == (0, 3)

    return count_requests


def outcomes(rolled):
    return [each["outcome"] for each in rolled["instances"]]


def test_each_host_of_a_module_keeps_its_volume_address_and_record(fleet, under_load, account):
    route53 = account.client("route53")
    zone = route53.create_hosted_zone(Name="example.test", CallerReference="1")["HostedZone"]["Id"].split("/")[-1]
    hosts = fleet("hosts", zone_id=zone)
    with under_load("Hosts from a module"):
        rolled = hosts.roll(ami=NEXT_IMAGE)
        assert outcomes(rolled) == ["done"] * 3
        assert rolled["changes_left"] and all(each.startswith("module.gate.") for each in rolled["changes_left"])

        ids = {each["successor"] for each in rolled["instances"]}
        reservations = account.ec2.describe_instances(InstanceIds=list(ids))["Reservations"]
        records = route53.list_resource_record_sets(HostedZoneId=zone)["ResourceRecordSets"]
        assert {each["ResourceRecords"][0]["Value"] for each in records if each["Type"] == "A"} == {
            each["Instances"][0]["PrivateIpAddress"] for each in reservations
        }
        assert {each["InstanceId"] for each in account.ec2.describe_addresses()["Addresses"]} == ids
        volumes = account.ec2.describe_volumes(Filters=[{"Name": "attachment.device", "Values": ["/dev/sdf"]}])
        assert {each["Attachments"][0]["InstanceId"] for each in volumes["Volumes"]} == ids
        hosts.apply()


def test_a_trigger_replaces_every_host_and_the_same_plan_then_changes_nothing(fleet, under_load, region):
    tied = fleet("tied")
    with under_load("A trigger"):
        assert outcomes(tied.roll(release=2)) == ["done"] * 3
        assert outcomes(tied.roll_approved()) == ["done"] * 3
    assert len(region.balancer.ended) == 3


def test_one_attachment_block_takes_no_host_along_undrained(fleet, under_load, region):
    tied = fleet("tied", has_volumes=True)
    with under_load("One attachment block"):
        with pytest.raises(RuntimeError, match=r"would also replace aws_instance\.west"):
            tied.roll("east", ami=NEXT_IMAGE)
        assert region.balancer.ended == {}
        assert outcomes(tied.roll_approved("east", "west", "north", "--batch", "2")) == ["done"] * 3
    assert len(region.balancer.ended) == 3
