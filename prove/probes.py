"""Asks AWS what targetsync assumes, and AWS's documentation leaves open. No answer fails a proof."""

import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from prove.account import Account

NO_INSTANCE, PORT = "i-0123456789abcdef0", 81
GATE_WAITS = 840


@dataclass
class Answer:
    question: str
    assumed: str
    otherwise: str
    found: str = "not asked"


def outcome(ask: Callable[[], Any]) -> str:
    """Returns the text that it gives, or else whether the call was accepted."""
    try:
        reply = ask()
    except ClientError as error:
        return str(error.response["Error"]["Code"])
    except BotoCoreError as error:
        return type(error).__name__
    return reply if isinstance(reply, str) else "accepted"


class Probes:
    def __init__(self, account: Account) -> None:
        self.account = account
        self.unknown = Answer(
            "An unknown instance is registered", "InvalidTarget", "one bad target fails its group's whole write"
        )
        self.again = Answer(
            "A draining address is registered again", "not draining", "an address returns only when its drain ends"
        )
        self.late_tag = Answer(
            "An ended instance is tagged", "accepted", "a drain that meets a termination can fail, and must be repeated"
        )
        self.silence = Answer(
            "A gate is silent for its whole time",
            "GateTimedOut",
            "this network drops silent connections: lower the gate module's timeout",
        )
        self.answers = [self.unknown, self.again, self.late_tag, self.silence]

    def begin_the_long_wait(self, stack: str, pace: float) -> None:
        """The gate waits for an instance that does not exist. Terraform keeps its connection alive too."""
        config = Config(read_timeout=GATE_WAITS + 90, tcp_keepalive=True, retries={"total_max_attempts": 1})
        functions = self.account.session.client("lambda", config=config)
        payload = json.dumps({"action": "ready", "instances": [NO_INSTANCE], "timeout": round(GATE_WAITS * pace)})

        def wait() -> str:
            reply = functions.invoke(FunctionName=f"{stack}-gate", Payload=payload)
            error = str(json.load(reply["Payload"]).get("errorType"))
            return error if error == self.silence.assumed else f"not asked, since the gate did not wait: {error}"

        def note() -> None:
            self.silence.found = outcome(wait)

        self.silence.found = "no answer before the proof's end"
        threading.Thread(target=note, daemon=True).start()

    def ask(self, made: dict[str, Any]) -> None:
        """Takes the service after its last step, which has ended a server."""
        elb, groups = self.account.client("elbv2"), made["groups"]
        address = {"TargetGroupArn": groups["by_address"], "Targets": [{"Id": made["client"]["address"], "Port": PORT}]}

        def register_again() -> str:
            for write in (elb.register_targets, elb.deregister_targets, elb.register_targets):
                write(**address)
                time.sleep(2)
            (row,) = elb.describe_target_health(**address)["TargetHealthDescriptions"]
            return "draining" if row["TargetHealth"]["State"] == "draining" else "not draining"

        nobody, tag = [{"Id": NO_INSTANCE, "Port": PORT}], [{"Key": "probe", "Value": "late"}]
        self.unknown.found = outcome(lambda: elb.register_targets(TargetGroupArn=groups["by_id"], Targets=nobody))
        self.again.found = outcome(register_again)
        self.late_tag.found = outcome(
            lambda: self.account.client("ec2").create_tags(Resources=[made["servers"]["b"]], Tags=tag)
        )
