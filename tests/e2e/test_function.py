"""The real binary under AWS's Runtime Interface Emulator, against moto."""

import json
import time

from harness.account import GROUPS, IMAGE, sample, tag_list
from harness.local import free_port


def log_lines(tmp_path):
    return [json.loads(line) for line in (tmp_path / "log").read_text().splitlines() if line.startswith("{")]


def test_an_instance_joins_every_kind_of_group_and_leaves_when_it_stops(account, deploy, tmp_path):
    invoke = deploy(TARGETSYNC_CLASSIC="true")
    account.group("web", labels="edge")
    account.group("by-address", "exclusive", kind="ip")
    account.classic("site")
    instance = account.instance("@edge:8080, by-address, site")
    address = account.ec2.describe_instances()["Reservations"][0]["Instances"][0]["PrivateIpAddress"]

    def members():
        classic = account.elb.describe_load_balancers()["LoadBalancerDescriptions"][0]["Instances"]
        return account.targets("web"), account.targets("by-address"), classic

    assert invoke(sample("running", instance))["problems"] == []
    assert members() == ({(instance, 8080)}, {(address, 80)}, [{"InstanceId": instance}])
    assert invoke(sample("schedule")) == {"dry_run": False, "changes": [], "problems": []}
    account.ec2.stop_instances(InstanceIds=[instance])
    assert [change["code"] for change in invoke(sample("stopped", instance))["changes"]] == ["not_running"] * 3
    assert members() == (set(), set(), [])

    changes = [line for line in log_lines(tmp_path) if line.get("kind") == "change"]
    assert [(line["action"], line["instance"]) for line in changes] == [
        (action, instance) for action in ("register", "deregister") for _ in range(3)
    ]
    assert [line["Changes"] for line in log_lines(tmp_path) if "_aws" in line] == [3, 0, 3]


def test_a_spot_instance_joins_by_its_requests_tag_and_leaves_at_the_warning(account, deploy):
    invoke = deploy()
    account.group("web")
    instance = account.spot("web")
    invoke(sample("spot-fulfilled", instance))
    assert account.targets("web") == {(instance, 80)}
    invoke(sample("spot-warning", instance))
    assert account.targets("web") == set()


def test_only_the_bad_message_of_a_batch_goes_back(account, deploy):
    account.group("web")
    instance = account.instance("web")
    batch = sample("sqs-batch", instance)
    batch["Records"][1]["body"] = "not json"
    assert deploy()(batch) == {"batchItemFailures": [{"itemIdentifier": batch["Records"][1]["messageId"]}]}
    assert account.targets("web") == {(instance, 80)}


def test_a_sweep_finds_a_custom_key_and_its_suffixes(account, deploy):
    account.group("web")
    fleet = [account.instance("web", key=key) for key in ("lb", "lb:more", GROUPS, "lbx")]
    deploy(TARGETSYNC_TAG_KEY="lb")(sample("sync"))
    assert account.targets("web") == {(instance, 80) for instance in fleet[:2]}


def test_an_emptied_tag_leaves_down_to_the_floor(account, deploy):
    invoke = deploy()
    account.group("web")
    fleet = [account.instance("web") for _ in range(2)]
    invoke(sample("sync"))
    for instance in fleet:
        account.ec2.create_tags(Resources=[instance], Tags=tag_list({GROUPS: ""}))
        event = sample("instance-tagged", instance)
        event["detail"]["tags"] = {GROUPS: ""}
        reply = invoke(event)
    assert [problem["code"] for problem in reply["problems"]] == ["held_floor"]
    assert account.targets("web") == {(fleet[1], 80)}


def test_a_dry_run_reports_and_writes_nothing(account, deploy):
    account.group("web")
    reply = deploy(TARGETSYNC_DRY_RUN="true")(sample("running", account.instance("web")))
    assert (reply["dry_run"], len(reply["changes"]), account.targets("web")) == (True, 1, set())


def test_a_connection_that_lay_idle_is_not_trusted_with_a_warning(account, relay, deploy):
    invoke = deploy()
    account.group("web")
    instance = account.spot("web")
    invoke(sample("spot-fulfilled", instance))
    idle, relay.connections = set(relay.connections), []
    time.sleep(6)
    invoke(sample("spot-warning", instance))
    assert relay.connections and idle.isdisjoint(relay.connections)


def test_the_gate_drains_and_makes_ready(account, deploy):
    invoke = deploy()
    account.group("web")
    old, new = account.instance("web"), account.instance("web")
    assert [change["code"] for change in invoke(sample("gate", old))["changes"]] == ["tagged"]
    assert invoke(sample("drain", old) | {"timeout": 1})["errorType"] == "GateTimedOut"
    invoke(sample("ready", new))
    assert [change["code"] for change in invoke(sample("drain", old))["changes"]] == ["timed_drain"]
    invoke(sample("ready", old))
    assert account.targets("web") == {(old, 80), (new, 80)}
    assert not account.ec2.describe_tags(Filters=[{"Name": "key", "Values": ["targetsync:drain"]}])["Tags"]


def test_an_auto_scaling_instance_leaves_in_standby(account, deploy):
    invoke, scaling, instance = deploy(), account.client("autoscaling"), account.instance("web")
    account.group("web")
    scaling.create_launch_configuration(LaunchConfigurationName="web", ImageId=IMAGE, InstanceType="t3.micro")
    group = {"AutoScalingGroupName": "web"}
    scaling.create_auto_scaling_group(
        **group, LaunchConfigurationName="web", MinSize=0, MaxSize=1, VPCZoneIdentifier=account.subnets[0]
    )
    scaling.attach_instances(**group, InstanceIds=[instance])
    account.ec2.create_tags(Resources=[instance], Tags=tag_list({"aws:autoscaling:groupName": "web"}))
    assert [change["code"] for change in invoke(sample("in-service", instance))["changes"]] == ["tagged"]
    scaling.enter_standby(**group, InstanceIds=[instance], ShouldDecrementDesiredCapacity=True)
    assert [change["code"] for change in invoke(sample("schedule"))["changes"]] == ["out_of_service"]


def test_a_bad_payload_is_an_error_that_names_its_cause(deploy):
    reply = deploy()({"action": "synk"})
    assert reply["errorType"] == "BadPayload" and "synk" in reply["errorMessage"]


def test_a_wrong_setting_stops_the_start(account):
    done = account.run(AWS_LAMBDA_RUNTIME_API=f"127.0.0.1:{free_port()}", TARGETSYNC_CLASSIC="maybe")
    assert done.returncode == 1 and "TARGETSYNC_CLASSIC" in json.loads(done.stdout)["reason"]
