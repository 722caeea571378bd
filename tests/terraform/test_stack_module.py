"""terraform/stack, applied to moto in two regions."""

import json
import shutil
from pathlib import Path

import pytest

from harness import stack
from harness.account import sample
from harness.router import Router


def left_in(account, region):
    listings = {
        ("lambda", "list_functions"): "Functions",
        ("lambda", "list_event_source_mappings"): "EventSourceMappings",
        ("sqs", "list_queues"): "QueueUrls",
        ("events", "list_rules"): "Rules",
        ("cloudwatch", "describe_alarms"): "MetricAlarms",
        ("cloudwatch", "list_dashboards"): "DashboardEntries",
        ("logs", "describe_log_groups"): "logGroups",
        ("iam", "list_roles"): "Roles",
    }
    replies = {key: getattr(account.client(service, region), call)() for (service, call), key in listings.items()}
    return {key: reply[key] for key, reply in replies.items() if reply.get(key)}


def check_what_no_plan_shows(account, region, outputs):
    """Each function has its own role with this region's policy, and each queue its own policy."""
    functions, iam, sqs = (account.client(service, region) for service in ("lambda", "iam", "sqs"))
    for output, statement in (("function_name", "Queues"), ("gate_function_name", "WriteTheDrainTag")):
        role = functions.get_function_configuration(FunctionName=outputs[output])["Role"].split("/")[-1]
        statements = iam.get_role_policy(RoleName=role, PolicyName="targetsync")["PolicyDocument"]["Statement"]
        assert [f":{region}:" in str(each["Resource"]) for each in statements if each["Sid"] == statement] == [True]
    for url in sqs.list_queues()["QueueUrls"]:
        queue = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
        assert json.loads(queue["Policy"])["Statement"][0]["Resource"] == queue["QueueArn"]
    assert outputs["function_arn"] == f"arn:aws:lambda:{region}:123456789012:function:targetsync"
    assert outputs["dead_letter_queue_url"].endswith("/targetsync-DeadLetterQueue")


@pytest.mark.parametrize("tool", ["terraform", "tofu"])
def test_two_regions_are_applied_upgraded_woken_and_destroyed(account, terraform, package_file, tool):
    assert shutil.which(tool), f"this test needs {tool} on PATH; `make terraform-tools` installs it"
    regions = terraform(Path(__file__).parent / "regions", tool)
    stacks = regions.apply(package_file=package_file)["stacks"]
    regions.expect_empty_plan()

    Path(package_file).write_bytes(stack.package("the next release"))
    changes = [(each["type"], *each["change"]["actions"]) for each in regions.plan()["resource_changes"]]
    assert [change for change in changes if "no-op" not in change] == [("aws_lambda_function", "update")] * 4
    regions.apply()

    routers = {region: Router(account, region) for region in stacks}
    for region, router in routers.items():
        check_what_no_plan_shows(account, region, stacks[region])
        assert [router.route(sample(name)) for name in ("running", "spot-warning")] == [["Arrivals"], ["Departures"]]
        assert [other.received() for other in routers.values()] == [[], []]

    # This puts back the triggers that the routers cut, so that the destroy has them to remove.
    regions.apply()
    regions.run("destroy", "-auto-approve", "-no-color")
    assert [left_in(account, region) for region in stacks] == [{}, {}]
