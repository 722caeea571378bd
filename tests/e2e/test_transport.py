"""What lies between the binary and AWS: replies, connections, certificates and credentials."""

import hashlib
import json
import ssl
import time

import pytest
import trustme

from harness.relay import relayed


def spoil_once(relay, action, spoil):
    spoils = [spoil]
    relay.spoil = lambda call, reply: spoils.pop()(reply) if spoils and call.get("Action") == action else reply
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


def test_a_command_reuses_its_connections(account, relay):
    account.group("web")
    account.instance("web")
    account.say("sync")
    relay.connections.clear()
    account.say("undrain", *[account.instance("web") for _ in range(3)], "--wait")
    assert len(set(relay.connections)) <= len(relay.connections) / 2


def test_a_private_authority_is_trusted_only_through_the_bundle(account, tmp_path):
    authority, tls, bundle = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), tmp_path / "roots.pem"
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(bundle)
    with relayed(account, tls):
        assert "certificate" in account.run("plan").stderr
        assert account.say("plan", AWS_CA_BUNDLE=str(bundle)) == "No changes.\n"
    spoilt = tmp_path / "spoilt.pem"
    spoilt.write_text(bundle.read_text() + "-----BEGIN CERTIFICATE-----\nbm8=\n-----END CERTIFICATE-----\n")
    for wrong in (tmp_path / "missing", __file__, spoilt):
        done = account.run("plan", AWS_CA_BUNDLE=str(wrong))
        assert done.returncode == 1 and "AWS_CA_BUNDLE" in done.stderr
    function = account.run(AWS_LAMBDA_RUNTIME_API="127.0.0.1:1", SSL_CERT_FILE=str(spoilt))
    assert function.returncode == 1 and "SSL_CERT_FILE" in function.stdout and "block 2" in function.stdout


def test_the_session_of_aws_login_gives_credentials(account, tmp_path):
    session, config = "arn:aws:iam::123456789012:user/work", tmp_path / "config"
    config.write_text(f"[profile work]\nlogin_session = {session}\n")
    settings = {"AWS_CONFIG_FILE": str(config), "AWS_LOGIN_CACHE_DIRECTORY": str(tmp_path), "HOME": str(tmp_path)}
    assert "aws login" in account.run("plan", "--profile", "work", **settings).stderr
    keys = dict.fromkeys(("accessKeyId", "secretAccessKey", "sessionToken"), "testing")
    expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 3600))
    token = dict.fromkeys(("refreshToken", "idToken", "clientId", "dpopKey"), "unused") | {
        "accessToken": keys | {"accountId": "123456789012", "expiresAt": expiry},
        "tokenType": "aws_sigv4",
    }
    (tmp_path / f"{hashlib.sha256(session.encode()).hexdigest()}.json").write_text(json.dumps(token))
    assert account.say("plan", "--profile", "work", **settings) == "No changes.\n"


def test_every_read_of_instances_includes_those_that_a_service_manages(account, relay):
    account.group("web")
    account.instance("web")
    account.say("sync")
    assert {call.get("IncludeManagedResources") for call in relay.made("DescribeInstances")} == {"true"}
