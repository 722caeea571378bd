"""Tells from the function's log whether an event or a sweep has made a change."""

import json
from contextlib import suppress
from typing import Any

from prove.account import Account
from prove.basics import Inconclusive, wait_for


def fields(event: dict[str, Any]) -> dict[str, Any]:
    """Lambda's own lines are no JSON."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(event["message"]))
    return {}


class Log:
    def __init__(self, account: Account, stack: str, patience: float) -> None:
        gate = account.client("lambda").get_function_configuration(FunctionName=f"{stack}-gate")
        self.account, self.group, self.patience = account, gate["LoggingConfig"]["LogGroup"], patience

    def was_an_event(self, action: str, instance: str, since: float) -> bool:
        """Only a run whose write an event has caused reports EventToWrite."""
        missing = Inconclusive(f"the function's log does not show who has made the call to {action}")
        return "EventToWrite" in wait_for(lambda: self.metrics_of(action, instance, since), self.patience, missing)

    def metrics_of(self, action: str, instance: str, since: float) -> dict[str, Any] | None:
        """A stream holds one run after the other, and each run ends with its metrics."""
        for change in self.events(int(since * 1000), filterPattern=f'"{instance}"'):
            if fields(change).get("kind") == "change" and fields(change).get("action") == action:
                stream = self.events(change["timestamp"], logStreamNames=[change["logStreamName"]])
                messages = [event["message"] for event in stream]
                later = stream[messages.index(change["message"]) :] if change["message"] in messages else []
                return next((fields(event) for event in later if "Changes" in fields(event)), None)
        return None

    def events(self, start: int, **request: Any) -> list[Any]:
        return self.account.all(
            "logs", "filter_log_events", "events[]", logGroupName=self.group, startTime=start, **request
        )
