"""MiniStack's server, with the events and the facts for IAM that it lacks. Its own judgement is left as it is."""

import itertools
import json
from collections.abc import Callable
from typing import Any

from ministack.app import main
from ministack.core import iam_actions
from ministack.core.responses import get_account_id, get_region
from ministack.services import alb, ec2, eventbridge, tagging

Parameters = dict[str, list[str]]
versions = itertools.count(2)


def arn_of(instance: str) -> str:
    return f"arn:aws:ec2:{get_region()}:{get_account_id()}:instance/{instance}"


def publish(source: str, kind: str, instance: str, detail: dict[str, Any]) -> None:
    entry = {"Source": source, "DetailType": kind, "Resources": [arn_of(instance)], "Detail": json.dumps(detail)}
    eventbridge._put_events({"Entries": [entry]}, allow_aws_source=True)


def with_events(handler: Callable[[Parameters], Any]) -> Callable[[Parameters], Any]:
    """Raises an event for each state and each set of tags that the call has changed."""

    def now() -> dict[str, tuple[str, dict[str, str]]]:
        tags = {key: {tag["Key"]: tag["Value"] for tag in ec2._tags.get(key, [])} for key in ec2._instances.keys()}  # noqa: SIM118
        return {key: (instance["State"]["Name"], tags[key]) for key, instance in ec2._instances.items()}

    def handle(parameters: Parameters) -> Any:
        before, reply = now(), handler(parameters)
        for instance, (state, tags) in now().items():
            old_state, old_tags = before.get(instance, ("", tags))
            if state != old_state:
                detail = {"instance-id": instance, "state": state}
                publish("aws.ec2", "EC2 Instance State-change Notification", instance, detail)
            if changed := sorted({key for key, _ in tags.items() ^ old_tags.items()}):
                change = {"changed-tag-keys": changed, "tags": tags, "version": next(versions)}
                about = {"service": "ec2", "resource-type": "instance"}
                publish("aws.tag", "Tag Change on Resource", instance, change | about)
        return reply

    return handle


def with_a_dry_run(handler: Callable[[Parameters], Any]) -> Callable[[Parameters], Any]:
    """It would make the write."""
    refusal = ("DryRunOperation", "Request would have succeeded, but DryRun flag is set.", 412)
    return lambda parameters: ec2._error(*refusal) if parameters.get("DryRun") == ["true"] else handler(parameters)


def name_the_tagged_instance() -> None:
    """Its IAM takes CreateTags and DeleteTags for calls on every resource."""
    extract = iam_actions.extract_resource_arn

    def extract_with_tags(
        service: str, method: str, path: str, headers: Any, body: bytes, query: Any, *more: str
    ) -> Any:
        instance = iam_actions._query_param(query, "ResourceId.1") if service == "ec2" else ""
        return arn_of(instance) if instance else extract(service, method, path, headers, body, query, *more)

    iam_actions.extract_resource_arn = extract_with_tags


if __name__ == "__main__":
    for action in ("RunInstances", "StartInstances", "StopInstances", "TerminateInstances", "CreateTags", "DeleteTags"):
        ec2._ACTION_MAP[action] = with_events(ec2._ACTION_MAP[action])
    for action in ("CreateTags", "DeleteTags"):
        ec2._ACTION_MAP[action] = with_a_dry_run(ec2._ACTION_MAP[action])
    tagging._RESOURCE_TAG_COLLECTORS["elasticloadbalancing"] = lambda: alb._tags.items()
    name_the_tagged_instance()
    main()
