"""The plans that the gate module fails, and those that it lets pass."""

import json
import re
from pathlib import Path

import pytest

from harness.region import NEXT_IMAGE

SCRIPTS = {"plain": "one", "secret": "hunter2", "encoded": "one", "compressed": "one", "compressed_secret": "hunter2"}
SCRIPTS |= {"not_nfc": "ZcyBIQ=="}
DRAIN = "targetsync:drain"


@pytest.fixture
def fleet(terraform):
    return terraform(Path(__file__).parent / "guarded")


def refusal(fleet, **variables):
    with pytest.raises(RuntimeError, match="precondition failed") as error:
        fleet.plan(**variables)
    return " ".join(str(error.value).split())


def named_in(refusal):
    return set(re.findall(r'the instance "(\w+)"', refusal))


def test_a_restart_in_place_fails_the_plan_and_that_plan_can_be_rolled(fleet, network, account):
    ids = fleet.apply(**network)["ids"]
    fleet.expect_empty_plan()

    said = refusal(fleet, scripts={key: "ZcyB" + script for key, script in SCRIPTS.items()})
    assert named_in(said) == set(SCRIPTS) - {"compressed_secret"} and "hunter2" not in said

    assert named_in(refusal(fleet, moved=True)) == {"plain", "encoded"}

    # A pending change in what the gates come after does not put the guard off.
    said = refusal(fleet, instance_type="t3.small", listener=2)
    assert named_in(said) == set(ids) and "targetsync roll --plan plan" in said
    (fleet.folder / "plan").rename(fleet.folder / "approved")
    assert [each["outcome"] for each in fleet.roll_approved("--batch", "3")["instances"]] == ["done"] * len(ids)
    assert fleet.apply(instance_type="t3.small", listener=2)["ids"] == ids and len(account.targets("web")) == len(ids)


def test_an_apply_that_would_undo_a_drain_fails_the_plan(fleet, network, account):
    ids = fleet.apply(**network)["ids"]
    for key, value in {"none": "2099-01-05T10:00:00Z", "plain": "true", "encoded": "False"}.items():
        account.ec2.create_tags(Resources=[ids[key]], Tags=[{"Key": DRAIN, "Value": value}])
    said = refusal(fleet)
    assert named_in(said) == {"none", "plain"} and "ignore_tags" in said
    assert named_in(refusal(fleet, tags={DRAIN: "false"})) == {"none"}
    fleet.apply(ignored=[DRAIN], tags={"Team": "web"})


def test_a_move_from_ids_a_replacement_and_a_destroy_pass_and_show_no_secret(fleet, network, relay):
    main = fleet.folder / "main.tf"
    objects = main.read_text()
    # Modules often output an ID like this, whose very type is unknown at plan time.
    ids = "= { for key, vm in aws_instance.web : key => try(vm.id, null) }\n"
    main.write_text(objects.replace("= aws_instance.web\n", ids))
    assert "unguarded = true" in refusal(fleet, **network)
    main.write_text(objects.replace("= aws_instance.web\n", ids + "unguarded = true\n"))
    old = fleet.apply(**network)["ids"]
    main.write_text(objects)
    assert fleet.apply()["ids"] == old and relay.made("DeregisterTargets") == []

    new = fleet.apply(ami=NEXT_IMAGE, instance_type="t3.small")["ids"]
    assert set(new.values()).isdisjoint(old.values())
    state = json.loads(fleet.run("show", "-json"))["values"]["root_module"]
    live = {each["index"]: each["values"] for each in state["child_modules"][0]["resources"] if each["mode"] == "data"}
    assert [key for key, values in live.items() if values["user_data_base64"]] == ["compressed", "not_nfc"]
    fleet.run("destroy", "-auto-approve")
