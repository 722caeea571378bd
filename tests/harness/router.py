"""Sends events through the rules of a stack that is deployed in moto."""

import json
import re
from typing import Any

from harness.account import Account
from harness.local import REGION


class Router:
    """Cuts the function off from its triggers, since moto would try to run it in Docker."""

    def __init__(self, account: Account, region: str = REGION) -> None:
        self.events, self.sqs, functions = (account.client(name, region) for name in ("events", "sqs", "lambda"))
        for mapping in functions.list_event_source_mappings()["EventSourceMappings"]:
            functions.delete_event_source_mapping(UUID=mapping["UUID"])
        # moto would send every event to the schedule's target too, even with that rule disabled.
        for rule in self.events.list_rules()["Rules"]:
            if rule.get("ScheduleExpression"):
                self.events.remove_targets(Rule=rule["Name"], Ids=["Sweep"])

    def route(self, event: Any) -> list[str]:
        """Tells which queues the event reaches."""
        entry = {"Source": event["source"], "DetailType": event["detail-type"], "Resources": event["resources"]}
        self.events.put_events(Entries=[entry | {"Detail": json.dumps(event["detail"])}])
        return self.received()

    def received(self) -> list[str]:
        """Takes every message, and names its queue."""
        names = []
        for url in self.sqs.list_queues()["QueueUrls"]:
            for message in self.sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages", []):
                self.sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
                names += re.findall(r"(\w+)Queue", url)
        return names
