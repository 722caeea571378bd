"""Reads the client's counts from its console."""

import json
import re
import zlib
from dataclasses import dataclass

from prove.account import Account
from prove.basics import Inconclusive, wait_for


@dataclass
class Totals:
    steady_since: float
    """When the client started, or last went on after a gap."""
    counted_until: float
    """Each request that was sent before this time is in the totals."""
    answered: int
    dropped: int
    last_sent_to: dict[str, float]


@dataclass
class Count:
    sent: int
    dropped: int


def latest_in(console: str) -> Totals | None:
    lines = re.findall(r"proof (\d+) (\{.*\})", console)
    sound = [Totals(**json.loads(line)) for checksum, line in lines if zlib.crc32(line.encode()) == int(checksum)]
    return sound[-1] if sound else None


def between(first: Totals, last: Totals) -> Count:
    sent = last.answered + last.dropped - first.answered - first.dropped
    if last.steady_since != first.steady_since or not sent:
        raise Inconclusive("the client has stalled or started again, so some of this time was not counted")
    return Count(sent, last.dropped - first.dropped)


class Client:
    def __init__(self, account: Account, instance: str, patience: float) -> None:
        self.account, self.instance, self.patience = account, instance, patience

    def totals(self) -> Totals:
        """Waits until they cover every request that has been sent by now."""
        now = self.account.now()

        def fresh() -> Totals | None:
            console = self.account.client("ec2").get_console_output(InstanceId=self.instance, Latest=True)
            found = latest_in(console.get("Output", ""))
            return found if found and found.counted_until >= now else None

        return wait_for(fresh, self.patience, Inconclusive("the client's console shows no counts for this time"))
