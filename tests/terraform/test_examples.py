"""examples/terraform, applied to moto. `targetsync sync` stands in for EventBridge."""

import json

from harness import stack
from harness.account import IMAGE, tag_list
from harness.balancer import Balancer
from harness.lender import LENDER, lender_beside
from harness.local import REGION, ROOT

EXAMPLES = ROOT / "examples/terraform"


def test_spot_instances_join_by_their_requests_tag(account, terraform, network):
    example = terraform(EXAMPLES / "spot")
    example.apply(**network)
    account.say("sync")
    requests = account.ec2.describe_spot_instance_requests()["SpotInstanceRequests"]
    assert len(requests) == 2 and account.targets("workers") == {(each["InstanceId"], 80) for each in requests}
    example.expect_empty_plan()


def test_scaling_and_replacing_leave_the_other_targets_untouched(account, terraform, network, relay):
    example = terraform(EXAMPLES / "scaling")
    (first,) = example.apply(**network)["instance_ids"]
    account.say("sync")
    relay.calls.clear()
    seen = {first}
    for flags in ([], ["-replace=aws_instance.web[1]"]):
        fleet = example.apply(*flags, size=2)["instance_ids"]
        account.say("sync")
        assert account.targets("web") == {(first, 80), (fleet[1], 80)} and fleet[1] not in seen
        seen.add(fleet[1])
    assert not any(first in call.values() for call in relay.made("RegisterTargets") + relay.made("DeregisterTargets"))
    example.expect_empty_plan()


def test_an_auto_scaling_group_serves_two_ports_of_one_group(account, terraform, network, relay):
    balancer = Balancer(relay, warm_up=0, delay=0)
    example = terraform(EXAMPLES / "auto-scaling")
    example.apply(**network)
    account.say("sync")
    fleet = account.client("autoscaling").describe_auto_scaling_instances()["AutoScalingInstances"]
    assert len(fleet) == 2
    assert set(balancer.healthy()) == {(each["InstanceId"], port) for each in fleet for port in (8080, 8081)}

    example.run("destroy", "-auto-approve")
    (hook,) = relay.made("PutLifecycleHook")
    assert hook["LifecycleHookName"] == "targetsync-drain" and relay.made("DeleteLifecycleHook") == []


def test_every_instance_joins_every_group_on_its_port(account, terraform, network):
    example = terraform(EXAMPLES / "matrix")
    fleet = example.apply(**network)["instance_ids"]
    account.say("sync")
    for group, ports in {"http": [80] * 3, "https": [443] * 3, "admin": [9001, 9002, 9003]}.items():
        assert account.targets(group) == set(zip(fleet, ports, strict=True))
    example.expect_empty_plan()


def test_a_group_selects_a_node_group_and_admits_only_its_profile(account, terraform):
    def node(node_group, profile):
        tags = tag_list({"eks:cluster-name": "shop", "eks:nodegroup-name": node_group})
        made = account.ec2.run_instances(
            ImageId=IMAGE,
            MinCount=1,
            MaxCount=1,
            SubnetId=account.subnets[0],
            IamInstanceProfile={"Name": profile},
            TagSpecifications=[{"ResourceType": "instance", "Tags": tags}],
        )
        return made["Instances"][0]["InstanceId"]

    for profile in ("eks-nodes", "other"):
        account.client("iam").create_instance_profile(InstanceProfileName=profile)
    serving = [node("blue", "eks-nodes"), node("green", "eks-nodes")]
    node("batch", "eks-nodes")
    node("blue", "other")
    example = terraform(EXAMPLES / "select")
    example.apply(vpc_id=account.vpc, cluster="shop", node_groups=["blue", "green"], instance_profiles=["eks-nodes"])
    account.say("sync", TARGETSYNC_SELECT_KEYS="eks:cluster-name,eks:nodegroup-name")
    assert account.targets("ingress") == {(instance, 30080) for instance in serving}
    example.expect_empty_plan()


def test_a_new_balancers_group_is_full_before_its_listener_exists(account, terraform, network, relay):
    listeners = []

    def note_listener(call):
        if call.get("Action") == "CreateListener":
            group = call["DefaultActions.member.1.TargetGroupArn"].split("/")[1]
            listeners.append((call["LoadBalancerArn"], group, account.targets(group)))

    relay.before = note_listener
    example = terraform(EXAMPLES / "replace-balancer")
    old = example.apply(**network, function_name="targetsync")
    new = example.apply(generation="2")
    full = {(instance, 80) for instance in old["instance_ids"]}
    assert [row[1:] for row in listeners] == [(old["group_name"], full), (new["group_name"], full)]
    assert listeners[0][0] != listeners[1][0] and old["group_name"] != new["group_name"]
    example.expect_empty_plan()


def test_the_stack_deploys_from_its_packaged_template(account, terraform, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", REGION)
    stack.upload(account)
    (tmp_path / "packaged.yaml").write_text(json.dumps(stack.transformed()))
    example = terraform(EXAMPLES / "deploy")
    outputs = example.apply(packaged_template=str(tmp_path / "packaged.yaml"), parameters={"Classic": "true"})
    function = account.client("lambda").get_function_configuration(FunctionName=outputs["function_name"])
    assert function["Environment"]["Variables"]["TARGETSYNC_CLASSIC"] == "true"
    example.expect_empty_plan()


def test_a_network_account_lends_a_group(account, terraform, package_file):
    lender, example = lender_beside(account), terraform(EXAMPLES / "lent-group")
    network = {"network_deployer_arn": f"arn:aws:iam::{LENDER}:role/deployer", "network_vpc_id": lender.vpc}
    outputs = example.apply(
        "-parallelism=50", **network, subnet_ids=account.subnets, ami=IMAGE, package_file=package_file
    )
    # It takes the role from the deployed stack's settings.
    account.say("sync", "--stack", "targetsync")
    assert lender.targets("targetsync-lent") == {(address, 80) for address in outputs["addresses"]}
    (role,) = lender.client("iam").list_roles()["Roles"]
    trusted = role["AssumeRolePolicyDocument"]["Statement"][0]["Principal"]["AWS"]
    assert sorted(trusted) == sorted(each["Arn"] for each in account.client("iam").list_roles()["Roles"])
    example.expect_empty_plan()


def test_each_team_has_an_alarm_and_a_topic_in_place_of_the_shared_one(account, terraform, package_file):
    topics = {name: f"arn:aws:sns:{REGION}:123456789012:{name}" for name in ("payments", "search", "platform")}
    example = terraform(EXAMPLES / "teams")
    example.apply(
        "-parallelism=50", package_file=package_file, **{f"{name}_topic_arn": arn for name, arn in topics.items()}
    )
    alarms = account.client("cloudwatch").describe_alarms()["MetricAlarms"]
    routes = {
        tuple(sorted(each["Value"] for each in alarm["Dimensions"])): alarm["AlarmActions"]
        for alarm in alarms
        if alarm.get("MetricName") == "SweepProblems"
    }
    teams = {"payments": "payments", "search": "search", "(none)": "platform"}
    assert routes == {(team, "targetsync"): [topics[topic]] for team, topic in teams.items()}
    example.expect_empty_plan()
