"""docs/migrating.md, step by step, there and back."""

import json
from pathlib import Path

import pytest

from harness.local import ROOT
from harness.manual import blocks

SERVICE = Path(__file__).parent / "service"
(REMOVED,) = blocks(ROOT / "docs/migrating.md", "hcl")


@pytest.mark.parametrize("key", ["targetsync:groups", "loadBalancerTargetGroup"])
def test_no_target_leaves_at_any_step(account, terraform, network, relay, key):
    account.env["TARGETSYNC_TAG_KEY"] = key
    service = terraform(SERVICE)
    fleet = service.apply(**network)["instance_ids"]
    attachments, serving = service.folder / "attachments.tf", {(fleet[0], 80), (fleet[1], 8080)}

    def step(**variables):
        service.apply(**variables)
        assert account.say("plan", "--detailed-exitcode").rstrip().split("\n")[-1].startswith("No changes.")
        account.say("sync")
        assert account.targets("web") == serving and relay.made("DeregisterTargets") == []

    adopted = {
        each["instance"]: each["tags"] for each in json.loads(account.say("adopt", "web", "--json"))["instances"]
    }
    assert adopted == {fleet[0]: {f"{key}:web": "web"}, fleet[1]: {f"{key}:web": "web:8080"}}
    step(instance_tags=[adopted[instance] for instance in fleet])
    assert account.say("plan", "web", "--as", "shared") == "No changes.\n"
    assert "No instance needs a new tag" in account.say("adopt", "web")
    step(group_tags={"targetsync:mode": "shared"})
    attachments.write_text(REMOVED)
    step()
    assert "attachment" not in service.run("state", "list")
    assert account.say("plan", "web", "--as", "exclusive") == "No changes.\n"
    step(group_tags={"targetsync:mode": "exclusive"})
    service.expect_empty_plan()

    step(group_tags={"targetsync:mode": "off"})
    attachments.write_text((SERVICE / "attachments.tf").read_text())
    step()
    step(group_tags={}, instance_tags=[{}, {}])
    service.expect_empty_plan()


def test_attachments_that_cannot_be_edited_are_taken_out_of_the_state(account, terraform, network, relay):
    service = terraform(SERVICE)
    fleet, attachments = service.apply(**network)["instance_ids"], service.folder / "attachments.tf"
    for has_applied_in_between in (True, False):
        service.run("state", "rm", "aws_lb_target_group_attachment.web")
        if has_applied_in_between:
            service.apply()
    # As the module's inputs would.
    attachments.write_text(attachments.read_text().replace("count = 2", "count = 0"))
    service.expect_empty_plan()
    assert account.targets("web") == {(fleet[0], 80), (fleet[1], 8080)} and relay.made("DeregisterTargets") == []


def test_simply_deleting_the_attachments_would_deregister(account, terraform, network):
    service = terraform(SERVICE)
    service.apply(**network)
    (service.folder / "attachments.tf").unlink()
    service.apply()
    assert account.targets("web") == set()


def test_adopts_terraform_applies_as_printed(account, terraform, tmp_path):
    odd = '${file("x")}%{if}\\n'
    arn, instance = account.group("web", mode=""), account.instance(odd, name='"\n}', key="targetsync:groups:web")
    account.elbv2.register_targets(TargetGroupArn=arn, Targets=[{"Id": instance, "Port": 81}])
    (source := tmp_path / "source/tags").mkdir(parents=True)
    (source / "main.tf").write_text(account.say("adopt", "web"))
    terraform(source).apply()
    assert [row["entry"] for row in json.loads(account.say("explain", instance, "--json"))["entries"]] == [
        odd,
        "web:81",
    ]
