"""Plays the parts of EC2, EventBridge and a listener, by watching the calls that Terraform makes."""

import json
import re
import threading
import time

from harness.account import sample
from harness.balancer import Balancer
from harness.relay import Call, Relay

WARM_UP, DELAY, EVENT_DELAY = 20, 5, 1
NEXT_IMAGE, BAD_IMAGE, FAULTY_IMAGE = "ami-1812c061", "ami-1e749f67", "ami-1ecc1e67"


class Region:
    """An instance that is stopped or terminated drops its requests, and each new state raises its event."""

    def __init__(self, relay: Relay) -> None:
        self.account, self.balancer = relay.account, Balancer(relay, WARM_UP, DELAY)
        self.events: list[threading.Timer] = []
        self.instances = self.most_instances = 0
        relay.spoil = self.watch

    def watch(self, call: Call, reply: bytes) -> bytes:
        balancer, instance = self.balancer, call.get("InstanceId.1", "")
        match call.get("Action"):
            case "RunInstances":
                instance = re.findall(r"<instanceId>(i-[0-9a-f]{17})", reply.decode())[0]
                balancer.broken |= {instance} if call["ImageId"] == BAD_IMAGE else set()
                balancer.faulty |= {instance} if call["ImageId"] == FAULTY_IMAGE else set()
                self.instances += 1
                self.most_instances = max(self.most_instances, self.instances)
                self.raise_event("running", instance)
            case "TerminateInstances":
                balancer.ended[instance] = time.monotonic()
                self.instances -= 1
                self.raise_event("shutting-down", instance)
            case "StopInstances":
                balancer.ended[instance] = time.monotonic()
                self.raise_event("stopping", instance)
            case "StartInstances":
                balancer.restart(instance)
                self.raise_event("running", instance)
            case "CreateListener" | "ModifyListener":
                balancer.used_since = dict.fromkeys(weights_in(call), time.monotonic()) | (balancer.used_since or {})
            case "CreateRule" | "ModifyRule":
                balancer.weights = weights_in(call)
            case "DeleteTargetGroup":
                with balancer.lock:
                    kept = balancer.registrations.items()
                    balancer.registrations = {key: each for key, each in kept if each.group != call["TargetGroupArn"]}
        return reply

    def raise_event(self, name: str, instance: str) -> None:
        payload = json.dumps(sample(name, instance))
        self.events.append(threading.Timer(EVENT_DELAY, self.account.run, ("invoke", "-"), {"stdin": payload}))
        self.events[-1].start()

    def settle(self, size: int) -> None:
        give_up = time.monotonic() + 3 * WARM_UP
        while list(self.balancer.states().values()) != ["healthy"] * size:
            if time.monotonic() > give_up:
                raise TimeoutError(self.balancer.states())
            time.sleep(0.2)


def weights_in(call: Call) -> dict[str, int]:
    places = [key.removesuffix("TargetGroupArn") for key in call if re.search(r"ForwardConfig.*TargetGroupArn$", key)]
    return {call[f"{place}TargetGroupArn"]: int(call.get(f"{place}Weight", 1)) for place in places}
