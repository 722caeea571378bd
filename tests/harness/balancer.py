"""A load balancer's targets as ELB keeps them: by instance and port, with a warm-up and a deregistration delay.

moto has none of the three, so this answers the calls about targets in its place.
"""

import re
import threading
import time
from dataclasses import dataclass
from math import inf

from harness.relay import Call, Relay

Target = tuple[str, int]
# A prime, so that requests in a row are spread over all the shares.
STRIDE = 37
REASONS = {
    "initial": "Elb.InitialHealthChecking",
    "unhealthy": "Target.FailedHealthChecks",
    "draining": "Target.DeregistrationInProgress",
    "unused": "Target.NotRegistered",
}


@dataclass
class Registration:
    group: str
    since: float
    until: float = inf


class Balancer:
    """Serves target groups that differ in their ports. The port is 80 unless a call says otherwise."""

    def __init__(self, relay: Relay, warm_up: float, delay: float) -> None:
        self.warm_up, self.delay = warm_up, delay
        self.detection = 2.0
        """How long the health checks take to notice that an instance has ended."""
        self.registrations: dict[Target, Registration] = {}
        self.ended: dict[str, float] = {}
        """When each instance that is down was stopped or terminated."""
        self.restarted: dict[str, float] = {}
        self.used_since: dict[str, float] | None = None
        """If set, a group's health checks begin only once a listener uses it."""
        self.weights: dict[str, int] | None = None
        """If set, only these groups get traffic."""
        self.zones: dict[str, str] | None = None
        """If set, each instance's zone. Requests then reach the zones in turn, and none crosses to another."""
        self.broken: set[str] = set()
        """The instances that never pass a health check."""
        self.broken_ports: set[int] = set()
        """Those on which no instance passes one."""
        self.faulty: set[str] = set()
        """Those that pass it, and answer every request with an error."""
        self.first_error = inf
        self.fewest_healthy = inf
        self.lock = threading.RLock()
        relay.answer = self.answer

    def states(self) -> dict[Target, str]:
        with self.lock:
            states = {target: self.state(*target, each) for target, each in self.registrations.items()}
        return {target: state for target, state in states.items() if state != "unused"}

    def state(self, instance: str, port: int, registration: Registration) -> str:
        now = time.monotonic()
        if now >= registration.until:
            return "draining" if now < registration.until + self.delay else "unused"
        used_since = -inf if self.used_since is None else self.used_since.get(registration.group, inf)
        if now < max(registration.since, used_since, self.restarted.get(instance, -inf)) + self.warm_up:
            return "initial"
        is_seen_to_be_down = now > self.ended.get(instance, inf) + self.detection
        is_broken = instance in self.broken or port in self.broken_ports
        return "unhealthy" if is_broken or is_seen_to_be_down else "healthy"

    def healthy(self) -> list[Target]:
        return [target for target, state in self.states().items() if state == "healthy"]

    def next_target(self, turn: int) -> Target | None:
        """Takes the groups by their weights, and each one's healthy targets in turn."""
        with self.lock:
            targets = self.healthy()
            if self.weights is not None:
                shares = [group for group, weight in self.weights.items() for _ in range(weight)]
                group = shares[turn * STRIDE % len(shares)]
                targets = [target for target in targets if self.registrations[target].group == group]
            if self.zones is not None:
                names = sorted(set(self.zones.values()))
                turn, place = divmod(turn, len(names))
                targets = [target for target in targets if self.zones[target[0]] == names[place]]
        return targets[turn % len(targets)] if targets else None

    def restart(self, instance: str) -> None:
        self.restarted[instance] = time.monotonic()
        del self.ended[instance]

    def answer(self, call: Call) -> bytes | None:
        action, result = call.get("Action"), ""
        members = [key.removesuffix(".Id") for key in call if re.fullmatch(r"Targets\.member\.\d+\.Id", key)]
        named = [(call[f"{member}.Id"], int(call.get(f"{member}.Port", 80))) for member in members]
        with self.lock:
            group = call.get("TargetGroupArn", "")
            states = {each: state for each, state in self.states().items() if self.registrations[each].group == group}
            listed = [target for target in named if states.get(target, "draining") != "draining"]
            match action:
                case "RegisterTargets":
                    new = [target for target in named if target not in listed]
                    self.registrations |= {target: Registration(group, time.monotonic()) for target in new}
                case "DeregisterTargets":
                    for target in listed:
                        self.registrations[target].until = time.monotonic()
                    self.fewest_healthy = min(self.fewest_healthy, len(self.healthy()))
                case "DescribeTargetHealth":
                    rows = "".join(row(target, states.get(target, "unused")) for target in named or states)
                    result = f"<TargetHealthDescriptions>{rows}</TargetHealthDescriptions>"
                case _:
                    return None
        return f"<{action}Response><{action}Result>{result}</{action}Result></{action}Response>".encode()


def row(target: Target, state: str) -> str:
    reason = f"<Reason>{REASONS[state]}</Reason>" if state in REASONS else ""
    health = f"<TargetHealth><State>{state}</State>{reason}</TargetHealth>"
    return f"<member><Target><Id>{target[0]}</Id><Port>{target[1]}</Port></Target>{health}</member>"
