"""The account and region in which a proof runs, and what it must know of them before it makes anything."""

import re
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

import boto3

from prove.basics import PREFIX, ProofError

IMAGE = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"
# The servers have the first, until the roll gives them the second.
TYPES = ("t3.micro", "t3.small")
TAGS_PER_CALL = 20


@dataclass
class Stack:
    name: str
    tag_key: str


class Account:
    def __init__(self, region: str | None = None) -> None:
        session = boto3.Session(region_name=region)
        if not session.region_name:
            raise ProofError("no region is set: set AWS_REGION")
        self.session, self.region, self.client = session, str(session.region_name), cache(session.client)
        caller = self.client("sts").get_caller_identity()
        self.id: str = caller["Account"]
        self.clock_offset = (
            parsedate_to_datetime(caller["ResponseMetadata"]["HTTPHeaders"]["date"]).timestamp() - time.time()
        )

    def now(self) -> float:
        """By AWS's clock, which the client has too. A reply's date is rounded down, so this is never early."""
        return time.time() + self.clock_offset + 1

    def all(self, service: str, action: str, query: str, **request: Any) -> list[Any]:
        pages = self.client(service).get_paginator(action).paginate(**request)
        return [each for each in pages.search(query) if each is not None]

    def image(self) -> str:
        return str(self.client("ssm").get_parameter(Name=IMAGE)["Parameter"]["Value"])

    def two_zones(self) -> list[str]:
        def offering(kind: str) -> set[str]:
            request = {"LocationType": "availability-zone", "Filters": [{"Name": "instance-type", "Values": [kind]}]}
            return set(
                self.all("ec2", "describe_instance_type_offerings", "InstanceTypeOfferings[].Location", **request)
            )

        # The name of a Local Zone is longer.
        zones = sorted(zone for zone in set.intersection(*map(offering, TYPES)) if zone[:-1] == self.region)
        if len(zones) < 2:
            raise ProofError(f"{self.region} does not offer {' and '.join(TYPES)} in two zones")
        return zones[:2]

    def stack(self) -> Stack | None:
        """The region's own, whatever its name. A gate is the function that names another and takes no events."""
        for function in self.all("lambda", "list_functions", "Functions[]"):
            settings, name = function.get("Environment", {}).get("Variables", {}), function["FunctionName"]
            if "TARGETSYNC_EVENTS" in settings and name.endswith("-gate"):
                if name.startswith(PREFIX):
                    raise ProofError(f"{name} is another proof's: let that one end, or run `make prove-clean` for it")
                if settings.get("TARGETSYNC_DRY_RUN") == "true":
                    raise ProofError(f"the stack of {name} is paused, so it would register nothing")
                return Stack(name.removesuffix("-gate"), settings.get("TARGETSYNC_TAG_KEY", "targetsync:groups"))
        return None

    def rules_that_are_off(self, stack: str) -> list[str]:
        """By their logical IDs."""
        off = self.all("events", "list_rules", "Rules[?State == 'DISABLED'].Name", NamePrefix=stack)
        return re.findall(rf"^{re.escape(stack)}-(\w+Rule)\b", "\n".join(off), re.M)

    def opted_in_groups(self) -> list[str]:
        arns, found = self.all("elbv2", "describe_target_groups", "TargetGroups[].TargetGroupArn"), []
        for start in range(0, len(arns), TAGS_PER_CALL):
            for group in self.client("elbv2").describe_tags(ResourceArns=arns[start : start + TAGS_PER_CALL])[
                "TagDescriptions"
            ]:
                if any(tag["Key"] == "targetsync:mode" for tag in group["Tags"]):
                    found.append(group["ResourceArn"].split("/")[1])
        return found
