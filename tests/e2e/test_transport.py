"""What lies between the binary and AWS: replies, connections, certificates and credentials."""

import json

import pytest


def spoil_once(relay, action, spoil):
    spoils = [spoil]
    relay.spoil = lambda call, reply: spoils.pop()(reply) if spoils and call["Action"] == action else reply
    return spoils


@pytest.mark.parametrize(
    "action", ["DescribeInstances", "DescribeTargetGroups", "DescribeTags", "DescribeTargetHealth"]
)
def test_a_reply_that_is_cut_short_is_asked_for_again(account, relay, action):
    account.group("web", "exclusive")
    fleet = [account.instance("web") for _ in range(4)]
    account.say("sync")
    left = spoil_once(relay, action, lambda reply: reply[: reply.index(b">", len(reply) // 2) + 1])
    relay.calls.clear()
    assert json.loads(account.say("sync", "--json")) == {"dry_run": False, "changes": [], "problems": []}
    assert not left and len(relay.made(action)) == 2 and len(account.targets("web")) == len(fleet)


@pytest.mark.parametrize("body", [b"", b"<html>Sign in to the network</html>"])
def test_a_200_that_is_not_from_aws_is_no_successful_write(account, relay, body):
    account.group("web")
    account.instance("web")
    spoil_once(relay, "RegisterTargets", lambda _: body)
    account.say("sync")
    assert len(relay.made("RegisterTargets")) == 2
