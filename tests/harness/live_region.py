"""A region in which hosts run their programs, and a deployed stack's rules wake the real function."""

import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.account import sample
from harness.hosts import Hosts
from harness.region import EVENT_DELAY, Region
from harness.relay import Call, Relay

BETWEEN_SWEEPS = 15
RULES = {"running": "RunningRule", "stopping": "DownRule", "shutting-down": "DownRule", "schedule": "SweepRule"}


class LiveRegion(Region):
    """What the function prints goes to the stack's log group, as Lambda would send it."""

    def __init__(self, relay: Relay, invoke: Callable[[object], Any], log: Path) -> None:
        super().__init__(relay)
        self.balancer.warm_up, self.balancer.delay, self.balancer.broken_ports = 4, 4, {81}
        self.hosts, self.invoke, self.log = Hosts(self.balancer, log.parent), invoke, log.open()
        self.waiting: queue.Queue[tuple[str, object]] = queue.Queue()
        self.rules, self.logs = self.account.client("events"), self.account.client("logs")
        relay.answer = lambda call: self.hosts.answer(call) or self.balancer.answer(call)
        self.is_closed, self.worker = threading.Event(), threading.Thread(target=self.work)
        self.worker.start()

    def watch(self, call: Call, reply: bytes) -> bytes:
        self.hosts.watch(call, reply)
        if call.get("Action") in ("CreateTags", "DeleteTags") and call.get("Tag.1.Key") == "targetsync:drain":
            event = sample("instance-tagged", call["ResourceId.1"])
            (found,) = self.account.ec2.describe_instances(InstanceIds=[call["ResourceId.1"]])["Reservations"]
            tags = {tag["Key"]: tag["Value"] for tag in found["Instances"][0]["Tags"]}
            event["detail"] |= {"changed-tag-keys": ["targetsync:drain"], "tags": tags}
            self.waiting.put(("InstanceTagRule", event))
        # Its health checks do not wait for a listener.
        return reply if call.get("Action") == "CreateListener" else super().watch(call, reply)

    def raise_event(self, name: str, instance: str) -> None:
        threading.Timer(EVENT_DELAY, self.waiting.put, [(RULES[name], sample(name, instance))]).start()

    def work(self) -> None:
        next_sweep = time.monotonic() + BETWEEN_SWEEPS
        while not self.is_closed.wait(0.2):
            if time.monotonic() > next_sweep:
                self.raise_event("schedule", "")
                next_sweep += BETWEEN_SWEEPS
            if not self.waiting.empty():
                self.deliver(*self.waiting.get())

    def deliver(self, rule: str, event: object) -> None:
        if any(rule in each["Name"] and each["State"] == "ENABLED" for each in self.rules.list_rules()["Rules"]):
            self.invoke(event)
            lines = [{"timestamp": int(time.time() * 1000), "message": line} for line in self.log.read().splitlines()]
            for group in self.logs.describe_log_groups()["logGroups"]:
                stream = {"logGroupName": group["logGroupName"], "logStreamName": str(time.time_ns())}
                self.logs.create_log_stream(**stream)
                self.logs.put_log_events(**stream, logEvents=lines)

    def close(self) -> None:
        self.is_closed.set()
        self.worker.join()
        self.hosts.close()
