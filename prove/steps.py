"""The changes that a proof makes to its service, and what each must show."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from botocore.exceptions import BotoCoreError, ClientError

from prove.account import TYPES, Account
from prove.basics import Inconclusive, ProofError, say, wait_for
from prove.causes import Log
from prove.counts import Client, Count, between
from prove.workspace import TERRAFORM, Workspace

DRAIN = {"Key": "targetsync:drain", "Value": "true"}
FIRST_SERVERS, MORE_SERVERS = ["a", "b"], ["c", "d", "e", "f"]
# A sweep may come before an event that is on its way, so a step has this many tries.
TRIES = len(MORE_SERVERS)
PATIENCE, NLB_IS_WATCHED_FOR = 600, 360


@dataclass
class Result:
    step: str
    verdict: str = "not run"
    count: Count | None = None
    seconds: float | None = None
    remarks: list[str] = field(default_factory=list)


class Proof:
    """`pace` shortens every wait."""

    def __init__(self, account: Account, workspace: Workspace, pace: float) -> None:
        self.account, self.workspace, self.pace, self.patience = account, workspace, pace, PATIENCE * pace
        self.steps: dict[str, Callable[[Result], None]] = {
            "launch": self.launch,
            "drain by a tag": self.drain,
            "replace through the gate": self.replace,
            "roll a new type in place": self.roll,
            "scale in": self.scale_in,
            "control: end one undrained": self.end_undrained,
        }
        self.results = [Result(step) for step in ["build", *self.steps]]

    def run(self, once_built: Callable[[], None]) -> None:
        """After an error the service is in no known state, so no later step would mean anything."""
        for result in self.results:
            say(f"{result.step} ...")
            began, result.verdict = time.monotonic(), "interrupted"
            try:
                result.verdict = self.build(result) if result.step == "build" else self.judge(result)
            except (ProofError, BotoCoreError, ClientError) as error:
                result.verdict = "inconclusive" if isinstance(error, Inconclusive) else "failed"
                result.remarks.append(str(error))
                return
            finally:
                result.seconds = time.monotonic() - began
            if result.step == "build":
                once_built()

    def build(self, result: Result) -> str:
        self.made = self.workspace.apply()
        self.client = Client(self.account, self.made["client"]["id"], self.patience)
        self.log = Log(self.account, self.workspace.variables()["stack"], self.patience)
        self.wait_until_all_serve()

        def is_steady() -> bool:
            before, self.counted = self.client.totals(), self.client.totals()
            return before.steady_since == self.counted.steady_since and between(before, self.counted).dropped == 0

        # A new load balancer's name and nodes take a while.
        wait_for(is_steady, self.patience, ProofError("requests fail though nothing has been changed yet"))
        # No step needs the Spot rule or a sweep. `targetsync check` would try a write on a group of the user's.
        off = self.account.rules_that_are_off(self.workspace.variables()["stack"])
        result.remarks.extend(f"the stack's {rule} is off: run `targetsync check`" for rule in off)
        return "failed" if off else "passed"

    def judge(self, result: Result) -> str:
        """Each step begins where the count of the last has ended, so no request goes uncounted."""
        step, before = self.steps[result.step], self.counted
        step(result)
        self.counted = self.client.totals()
        result.count = between(before, self.counted)
        if step == self.end_undrained:
            if not result.count.dropped:
                raise Inconclusive("nothing was dropped, so the client may not notice when a request is")
            return "passed"
        return "failed" if result.count.dropped or result.verdict == "failed" else "passed"

    def launch(self, result: Result) -> None:
        def launch_one(number: int) -> bool:
            began = self.account.now()
            self.made = self.workspace.apply(servers=FIRST_SERVERS + MORE_SERVERS[: number + 1])
            self.wait_until_all_serve()
            return self.log.was_an_event("register", self.made["servers"][MORE_SERVERS[number]], began - 2)

        expect_an_event(launch_one, result)

    def drain(self, result: Result) -> None:
        ec2, server = self.account.client("ec2"), self.made["servers"]["a"]

        def drain_once(number: int) -> bool:
            began = self.account.now()
            ec2.create_tags(Resources=[server], Tags=[DRAIN])
            self.wait_until(lambda: server not in self.health(), "the drained server has not left its group")
            if self.workspace.variables()["is_nlb"] and number == 0:
                result.remarks.append(self.late_connections("a"))
            ec2.delete_tags(Resources=[server], Tags=[DRAIN])
            self.wait_until_all_serve()
            return self.log.was_an_event("deregister", server, began - 2)

        expect_an_event(drain_once, result)

    def late_connections(self, server: str) -> str:
        drained, watched_for = self.account.now(), NLB_IS_WATCHED_FOR * self.pace
        time.sleep(watched_for)
        if (last := self.client.totals().last_sent_to.get(server)) is None:
            raise Inconclusive("the server has answered no request, even before its drain")
        when = f"{abs(last - drained):.0f} s {'after' if last > drained else 'before'}"
        return f"its last new connection came {when} ELB had ceased to list it, in a watch of {watched_for:.0f} s"

    def replace(self, _: Result) -> None:
        self.workspace.apply(has_gates=True)
        self.made = self.workspace.apply('-replace=aws_instance.server["a"]')
        self.wait_until_all_serve()

    def roll(self, _: Result) -> None:
        """The gate module would fail a whole plan of this change."""
        self.workspace.set(server_type=TYPES[1])
        self.workspace.terraform("plan", "-no-color", "-out=plan", "-target=aws_instance.server")
        place = ["--region", self.account.region, "--stack", self.workspace.variables()["stack"]]
        bake = f"{round(20 * self.pace)}s"
        self.workspace.run(
            "bin/targetsync", "roll", *place, "--bake", bake, "--plan", "plan", "--", TERRAFORM, "apply", "-no-color"
        )
        ids = list(self.made["servers"].values())
        types = self.account.all(
            "ec2", "describe_instances", "Reservations[].Instances[].InstanceType", InstanceIds=ids
        )
        if types != [TYPES[1]] * len(ids):
            raise ProofError(f"the roll has succeeded, and the servers' types are {types}")
        self.wait_until_all_serve()

    def scale_in(self, _: Result) -> None:
        self.made = self.workspace.apply(servers=FIRST_SERVERS)
        self.wait_until_all_serve()

    def end_undrained(self, _: Result) -> None:
        server = self.made["servers"]["b"]
        self.account.client("ec2").terminate_instances(InstanceIds=[server])
        self.wait_until(lambda: server not in self.health(), "the ended server has not left its group")

    def health(self) -> dict[str, str]:
        rows = self.account.client("elbv2").describe_target_health(TargetGroupArn=self.made["groups"]["web"])
        return {row["Target"]["Id"]: row["TargetHealth"]["State"] for row in rows["TargetHealthDescriptions"]}

    def wait_until_all_serve(self) -> None:
        expected = dict.fromkeys(self.made["servers"].values(), "healthy")
        self.wait_until(lambda: self.health() == expected, "the group does not list just its servers, all healthy")

    def wait_until(self, is_so: Callable[[], bool], otherwise: str) -> None:
        wait_for(is_so, self.patience, ProofError(f"after {self.patience:.0f} s, {otherwise}: run `targetsync check`"))


def expect_an_event(attempt: Callable[[int], bool], result: Result) -> None:
    if not any(attempt(number) for number in range(TRIES)):
        result.verdict = "failed"
        result.remarks.append(f"in each of {TRIES} tries a sweep did the work, and no event: run `targetsync check`")
