"""The stack on MiniStack, an emulator that runs the function, its rules and its queues, and enforces IAM."""

import json
import shlex
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from harness.account import Account
from harness.local import ROOT, environment, free_port, running, wait_for

PYTHON = ROOT / ".tools/ministack/bin/python"
# MiniStack takes a key of twelve digits for that account's root user.
ROOT_KEYS = {"AWS_ACCESS_KEY_ID": "123456789012", "AWS_SECRET_ACCESS_KEY": "test"}


@contextmanager
def ministack(folder: Path) -> Iterator[str]:
    """Starts MiniStack on loopback alone, with no Docker engine in reach, and yields its URL."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    settings = {"AUTH": "true", "GATEWAY_PORT": str(port), "BIND_HOST": "127.0.0.1", "MINISTACK_HOST": "127.0.0.1"}
    settings |= {"SFTP_ENABLED": "0", "IOT_MTLS_ENABLED": "0", "DOCKER_HOST": f"unix://{folder}/no-docker"}
    settings |= {"TMPDIR": str(folder), "HOME": str(folder)}
    # -P keeps the harness's own modules from hiding those of the same name.
    command = [str(PYTHON), "-P", str(ROOT / "tests/harness/ministack_server.py")]
    with (folder / "ministack.log").open("wb") as log, running(command, environment(url) | settings, log) as server:
        wait_for(port, server)
        yield url


def package(binary: Path) -> bytes:
    """A function's zip that starts the binary where it is, since a debug build is too large for one."""
    with zipfile.ZipFile(archive := BytesIO(), "w") as files:
        entry = zipfile.ZipInfo("bootstrap")
        entry.external_attr = 0o100755 << 16
        files.writestr(entry, f"#!/bin/sh\nexec {shlex.quote(str(binary))}\n")
    return archive.getvalue()


def eventually(check: Callable[[], Any], seconds: float = 30) -> bool:
    give_up = time.monotonic() + seconds
    while not (result := bool(check())) and time.monotonic() < give_up:
        time.sleep(0.2)
    return result


def passes(call: Callable[[], Any]) -> bool:
    """Whether IAM lets the call through."""
    try:
        call()
    except ClientError as error:
        if error.response["Error"]["Code"] not in ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation"):
            raise
        return False
    return True


class Deployment:
    """`outputs` have the template's names."""

    def __init__(self, account: Account, outputs: dict[str, str]) -> None:
        self.account, self.outputs = account, outputs
        self.functions, self.iam, self.events = (account.client(name) for name in ("lambda", "iam", "events"))
        (self.sweep_rule,) = (
            each["Name"] for each in self.events.list_rules()["Rules"] if each.get("ScheduleExpression")
        )

    def role_of(self, function: str) -> str:
        return str(self.functions.get_function_configuration(FunctionName=self.outputs[function])["Role"])

    def keys_for_policy(self, name: str, policy: str) -> dict[str, str]:
        self.iam.create_user(UserName=name)
        self.iam.put_user_policy(UserName=name, PolicyName=name, PolicyDocument=policy)
        key = self.iam.create_access_key(UserName=name)["AccessKey"]
        return {"AWS_ACCESS_KEY_ID": key["AccessKeyId"], "AWS_SECRET_ACCESS_KEY": key["SecretAccessKey"]}

    def ask_the_gate(self, action: str, instance: str) -> Any:
        payload = json.dumps({"action": action, "instances": [instance], "timeout": 20})
        return json.load(
            self.functions.invoke(FunctionName=self.outputs["GateFunctionName"], Payload=payload)["Payload"]
        )

    def check(self, *words: str, **env: str) -> tuple[int, list[Any]]:
        """The exit status of `targetsync check`, and its answers."""
        done = self.account.run("check", "--json", *words, **env)
        answers = json.loads(done.stdout)
        return done.returncode, answers["stack"] + answers["groups"]

    def unasked(self, keys: dict[str, str]) -> list[Any]:
        return [each for each in self.check(**keys)[1] if each["reason"].startswith(("not checked", "cannot tell"))]
