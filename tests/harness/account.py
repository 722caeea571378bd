"""An AWS account in an emulator, and targetsync's command line pointed at it."""

import json
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import boto3

from harness.local import REGION, ROOT, environment, free_port, running, wait_for

GROUPS = "targetsync:groups"
IMAGE = "ami-12c6146b"


@contextmanager
def moto() -> Iterator[str]:
    """Starts moto and yields its URL."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    # moto runs Lambda functions in Docker. Should a test ever trigger one, it finds no engine.
    env = environment(url) | {"DOCKER_HOST": f"tcp://127.0.0.1:{port}"}
    command = [sys.executable, str(ROOT / "tests/harness/moto_server.py"), "-H", "127.0.0.1", "-p", str(port)]
    with running(command, env) as server:
        wait_for(port, server)
        yield url


def tag_list(tags: dict[str, str]) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def sample(name: str, instance: str | None = None) -> Any:
    """An event from events/, dated now and aimed at an instance."""
    text = (ROOT / "events" / f"{name}.json").read_text()
    text = text.replace("2026-01-15T09:30:00Z", time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()))
    return json.loads(text.replace("i-0123456789abcdef0", instance) if instance else text)


def reset(moto_url: str) -> None:
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{moto_url}/moto-api/reset", b"").close()


class Account:
    """Gets a VPC with two subnets. `keys` are the variables that hold its credentials."""

    def __init__(self, url: str, binary: Path, keys: dict[str, str] | None = None) -> None:
        self.url, self.binary, self.env = url, binary, environment(url) | (keys or {})
        self.ec2, self.elbv2, self.elb = self.client("ec2"), self.client("elbv2"), self.client("elb")
        self.vpc = self.ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        self.subnets = [self.subnet("10.0.1.0/24", "a"), self.subnet("10.0.2.0/24", "b")]

    def client(self, service: str, region: str = REGION, keys: dict[str, str] | None = None) -> Any:
        names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
        credentials = {name.lower(): (keys or self.env).get(name) for name in names}
        return boto3.client(service, region_name=region, endpoint_url=self.url, **credentials)

    def keys_of_role(self, arn: str) -> dict[str, str]:
        keys = self.client("sts").assume_role(RoleArn=arn, RoleSessionName="test")["Credentials"]
        names = {"AWS_ACCESS_KEY_ID": "AccessKeyId", "AWS_SECRET_ACCESS_KEY": "SecretAccessKey"}
        return {name: keys[field] for name, field in (names | {"AWS_SESSION_TOKEN": "SessionToken"}).items()}

    def subnet(self, block: str, zone: str) -> str:
        made = self.ec2.create_subnet(VpcId=self.vpc, CidrBlock=block, AvailabilityZone=REGION + zone)
        return str(made["Subnet"]["SubnetId"])

    def group(self, name: str, mode: str = "shared", port: int = 80, kind: str = "instance", labels: str = "") -> str:
        tags = {"Name": name, "targetsync:mode": mode, "targetsync:labels": labels}
        made = self.elbv2.create_target_group(
            Name=name,
            Protocol="HTTP",
            Port=port,
            VpcId=self.vpc,
            TargetType=kind,
            HealthCheckIntervalSeconds=5,
            HealthCheckTimeoutSeconds=2,
            UnhealthyThresholdCount=2,
            Tags=tag_list({key: value for key, value in tags.items() if value}),
        )
        return str(made["TargetGroups"][0]["TargetGroupArn"])

    def classic(self, name: str) -> None:
        listener = {"Protocol": "HTTP", "LoadBalancerPort": 80, "InstancePort": 80}
        tags = tag_list({"targetsync:mode": "shared"})
        self.elb.create_load_balancer(LoadBalancerName=name, Listeners=[listener], Subnets=self.subnets, Tags=tags)

    def instance(self, groups: str | None, name: str = "host", key: str = GROUPS, subnet: str = "") -> str:
        tags = tag_list({"Name": name} | ({} if groups is None else {key: groups}))
        made = self.ec2.run_instances(
            ImageId=IMAGE,
            MinCount=1,
            MaxCount=1,
            SubnetId=subnet or self.subnets[0],
            TagSpecifications=[{"ResourceType": "instance", "Tags": tags}],
        )
        return str(made["Instances"][0]["InstanceId"])

    def spot(self, groups: str) -> str:
        """Tags only the request, and returns its instance."""
        made = self.ec2.request_spot_instances(
            LaunchSpecification={"ImageId": IMAGE, "InstanceType": "t3.micro", "SubnetId": self.subnets[0]},
            TagSpecifications=[{"ResourceType": "spot-instances-request", "Tags": tag_list({GROUPS: groups})}],
        )
        ids = [made["SpotInstanceRequests"][0]["SpotInstanceRequestId"]]
        found = self.ec2.describe_spot_instance_requests(SpotInstanceRequestIds=ids)
        return str(found["SpotInstanceRequests"][0]["InstanceId"])

    def alarm(self, name: str, state: str) -> None:
        """Makes a CloudWatch alarm, or sets its state."""
        alarms, metric = self.client("cloudwatch"), {"Namespace": "web", "MetricName": "Errors", "Statistic": "Sum"}
        limit = {"Period": 60, "EvaluationPeriods": 1, "Threshold": 0, "ComparisonOperator": "GreaterThanThreshold"}
        alarms.put_metric_alarm(AlarmName=name, **metric, **limit)
        alarms.set_alarm_state(AlarmName=name, StateValue=state, StateReason="set by hand")

    def address(self, instance: str) -> str:
        found = self.ec2.describe_instances(InstanceIds=[instance])
        return str(found["Reservations"][0]["Instances"][0]["PrivateIpAddress"])

    def targets(self, name: str) -> set[tuple[str, int]]:
        arn = self.elbv2.describe_target_groups(Names=[name])["TargetGroups"][0]["TargetGroupArn"]
        rows = self.elbv2.describe_target_health(TargetGroupArn=arn)["TargetHealthDescriptions"]
        return {(row["Target"]["Id"], row["Target"]["Port"]) for row in rows}

    def run(self, *words: str | Path, stdin: str = "", **env: str) -> subprocess.CompletedProcess[str]:
        """Runs targetsync. An empty variable is unset."""
        merged = {name: value for name, value in (self.env | env).items() if value}
        return subprocess.run(
            [self.binary, *words], env=merged, cwd=ROOT, input=stdin, capture_output=True, text=True, timeout=180
        )

    def say(self, *words: str | Path, **env: str) -> str:
        """Runs targetsync, which must succeed, and returns what it printed."""
        done = self.run(*words, **env)
        if done.returncode:
            raise RuntimeError(f"targetsync {words} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout
