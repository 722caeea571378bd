"""Two accounts in moto: the real binary fills the groups that one lends to the other."""

import json
import re

import pytest

from harness.account import sample
from harness.lender import LENDER, ROLE, lend, lender_beside

BORROWING = {"TARGETSYNC_GROUP_ROLES": ROLE}


@pytest.fixture
def lender(account):
    return lender_beside(account)


def test_events_the_gate_and_commands_cover_a_lent_group_in_one_session(account, lender, relay, deploy):
    invoke = deploy(**BORROWING)
    account.group("web")
    lend(lender, "edge"), lend(lender, "theirs", to="555555555555")
    invoke(sample("running", account.instance("web")))
    assert relay.made("AssumeRole") == relay.made("GetCallerIdentity") == []

    first, second = account.instance("edge theirs"), account.instance("edge")
    assert [each["code"] for each in invoke(sample("running", first))["problems"]] == ["unknown_group"]
    invoke({"action": "sync"})
    assert lender.targets("edge") == {(account.address(each), 80) for each in (first, second)}
    assert "changes" in invoke({"action": "drain", "instances": [second], "timeout": 20})
    assert (lender.targets("edge"), lender.targets("theirs")) == ({(account.address(first), 80)}, set())
    assert [(call["RoleArn"], call["RoleSessionName"]) for call in relay.made("AssumeRole")] == [(ROLE, "targetsync")]

    account.say("undrain", second, "--wait", **BORROWING)
    account.say("roll", second, "--", "true", **BORROWING)
    groups = json.loads(account.say("status", "--json", **BORROWING))["groups"]
    assert [(each["name"], each["account"], len(each["targets"])) for each in groups] == [
        ("edge", LENDER, 2),
        ("web", None, 1),
    ]


@pytest.mark.parametrize("how", ["it runs out", "it is refused"])
def test_a_session_that_has_ended_is_replaced(account, lender, relay, deploy, how):
    invoke = deploy(**BORROWING)
    lend(lender, "edge")
    if how == "it runs out":
        relay.spoil = lambda call, reply: re.sub(rb"<Expiration>\d+", b"<Expiration>2020", reply)
    invoke({"action": "sync"})
    sessions, refusals = len(relay.made("AssumeRole")), ["ExpiredToken"] * (how == "it is refused")
    relay.refuse = lambda call: refusals.pop() if refusals and call.get("Action") == "RegisterTargets" else None
    invoke(sample("running", account.instance("edge")))
    assert len(lender.targets("edge")) == 1 and len(relay.made("AssumeRole")) > sessions


def test_a_role_that_cannot_be_assumed_is_reported_with_what_to_check(account, lender, relay):
    account.group("web"), lend(lender, "edge"), account.instance("web edge")
    relay.refuse = lambda call: "AccessDenied" if call.get("Action") == "AssumeRole" else None
    done = account.run("sync", **BORROWING)
    assert (done.returncode, len(account.targets("web")), len(relay.made("AssumeRole"))) == (1, 1, 1)
    assert f"{ROLE} cannot be assumed" in done.stderr and "trusts this caller" in done.stderr
    assert "names no group" not in done.stdout
