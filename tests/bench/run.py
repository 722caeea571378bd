"""Prints the tables of docs/performance.md for the function's zip and the command line's.

Linux only: memory and processor time come from /proc.
"""

import json
import os
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from bench.lenders import GROUPS_EACH, Lenders
from bench.memory import peak_mb_so_far
from bench.rolls import preparing
from bench.stand_in import StandIn
from harness.account import sample
from harness.local import ROOT, environment, running
from harness.unpack import unpacked

RUNS = 9
WARM_EVENTS = 10
# A column's title, the groups of each instance, and the seconds that a call takes.
SETTINGS = (("50 ms a call, 1 group", 1, 0.05), ("50 ms a call, 3 groups", 3, 0.05), ("No delay, 1 group", 1, 0))
FIGURES = ("Cold start, until registered, ms", "Warm event, ms", "Its processor time, ms", "Peak memory, MB")
# Lambda gives a function one whole core at this many MB, and its share of one below that.
MB_FOR_A_CORE = 1769


class Function:
    """One execution environment, which starts at its first event."""

    def __init__(self, command: list[str], server: StandIn, stack: ExitStack) -> None:
        self.command, self.server, self.stack, self.pid = command, server, stack, 0
        self.settings = {"TARGETSYNC_MAINTENANCE_LEAD": "15"}  # as a stack has it by default

    def seconds_for(self, event: object) -> float:
        address = f"127.0.0.1:{self.server.server_port}"
        env = environment(f"http://{address}") | {
            "AWS_LAMBDA_RUNTIME_API": address,
            "AWS_LAMBDA_FUNCTION_NAME": "bench",
            "AWS_LAMBDA_FUNCTION_VERSION": "1",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "256",
            "PYTHONPATH": str(ROOT / "tests"),
        }
        start = time.perf_counter()
        self.server.events.put(json.dumps(event).encode())
        self.pid = self.pid or self.stack.enter_context(running(self.command, env | self.settings)).pid
        if error := self.server.replies.get(timeout=90):
            raise RuntimeError(error)
        return time.perf_counter() - start

    @contextmanager
    def held_to(self, share: float) -> Iterator[None]:
        """Pauses the process whenever it has used more than this share of a core."""
        done = threading.Event()

        def hold() -> None:
            last, used = time.perf_counter(), self.cpu_seconds()
            while not done.wait(0.02):
                if (owed := (self.cpu_seconds() - used) / share - (time.perf_counter() - last)) > 0:
                    os.kill(self.pid, signal.SIGSTOP)
                    time.sleep(owed)
                    os.kill(self.pid, signal.SIGCONT)
                last, used = time.perf_counter(), self.cpu_seconds()

        (holder := threading.Thread(target=hold)).start()
        try:
            yield
        finally:
            done.set()
            holder.join()

    def peak_mb(self) -> float:
        return peak_mb_so_far(self.pid)

    def cpu_seconds(self) -> float:
        """Of its first thread, on which either function does its work."""
        return int(Path(f"/proc/{self.pid}/schedstat").read_text().split()[0]) / 1e9


@contextmanager
def served(command: list[str], server: StandIn) -> Iterator[Function]:
    with server, ExitStack() as stack:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        yield Function(command, server, stack)


@contextmanager
def deployed(command: list[str], instances: int, groups_each: int = 1, latency: float = 0) -> Iterator[Function]:
    """Ends by checking that the function registered every instance."""
    with served(command, server := StandIn(instances, groups_each, latency)) as function:
        yield function
        if sum(map(len, server.groups.values())) != instances * groups_each:
            raise RuntimeError(f"{command} did not register each instance once in each group")


def launches(command: list[str], groups_each: int, latency: float) -> tuple[float, ...]:
    with deployed(command, 1 + WARM_EVENTS, groups_each, latency) as function:
        first, *others = (sample("running", f"i-{n:017x}") for n in range(1 + WARM_EVENTS))
        cold, used_when_cold = function.seconds_for(first), function.cpu_seconds()
        warm = median(map(function.seconds_for, others))
        used = (function.cpu_seconds() - used_when_cold) / WARM_EVENTS
        return cold * 1000, warm * 1000, used * 1000, function.peak_mb()


def quiet_sweep(binary: str, instances: int, memory: int) -> str:
    with deployed([binary], instances) as function:
        function.server.register_all()
        function.seconds_for(sample("spot-rebalance"))
        with function.held_to(memory / MB_FOR_A_CORE):
            try:
                outcome = f"{function.seconds_for(sample('schedule')):.0f}"
            except RuntimeError:
                outcome = "Runs out of time"
        return f"| {memory:,} | {instances:,} | {outcome} | {function.peak_mb():.0f} |"


def comparison(binary: str, groups_each: int, latency: float) -> list[str]:
    """One cell for each of the figures."""
    commands = ([binary], [sys.executable, "-m", "awslambdaric", "bench.plain.handler"])
    # In turns, so that both meet the same load. The first pair only warms the disk cache.
    pairs = [[launches(command, groups_each, latency) for command in commands] for _ in range(1 + RUNS)][1:]
    ours, theirs = ([median(figure) for figure in zip(*runs, strict=True)] for runs in zip(*pairs, strict=True))
    return [f"**{our:.1f}** / {their:.1f}" for our, their in zip(ours, theirs, strict=True)]


def one_event(binary: str) -> None:
    columns = [comparison(binary, groups_each, latency) for _, groups_each, latency in SETTINGS]
    print("| **targetsync** / boto3 |", " | ".join(title for title, *_ in SETTINGS), "|\n|---|---|---|---|")
    for row in zip(FIGURES, *columns, strict=True):
        print("|", " | ".join(row), "|", flush=True)


def lent_groups(binary: str) -> None:
    print(
        "\n| Lenders | Sweep | Most sessions begun with one | Most ELB calls to one | Seconds |\n|---|---|---|---|---|"
    )
    for lenders in (1, 10):
        with served([binary], server := Lenders(lenders, latency=0.05)) as function:
            function.settings["TARGETSYNC_GROUP_ROLES"] = server.roles()
            for title in ("cold", "warm"):
                time.sleep(5 if function.pid else 0)
                server.made.clear()
                seconds, made = function.seconds_for(sample("schedule")), server.made
                checked = {made[each, "DescribeTargetHealth"] for each in server.accounts}
                if checked != {GROUPS_EACH} or any("egister" in action for _, action in made):
                    raise RuntimeError(f"that was no quiet sweep of every group: {made}")
                sessions = max(made[each, "AssumeRole"] for each in server.accounts)
                reads = Counter(account for account, action in made.elements() if action.startswith("Describe"))
                print(f"| {lenders} | {title} | {sessions} | {max(reads.values())} | {seconds:.1f} |", flush=True)


def main(binary: str) -> None:
    one_event(binary)

    print("\n| Instances | Sweep | Calls | Seconds | Processor seconds | Peak MB |\n|---|---|---|---|---|---|")
    for instances in (1000, 10000):
        with deployed([binary], instances) as function:
            for title in ("registers all", "finds nothing to do"):
                # As between real sweeps, the pace has time to recover.
                time.sleep(5 if function.pid else 0)
                function.server.calls, before = 0, function.cpu_seconds() if function.pid else 0
                seconds = function.seconds_for(sample("schedule"))
                figures = f"{seconds:.1f} | {function.cpu_seconds() - before:.2f} | {function.peak_mb():.0f}"
                print(f"| {instances:,} | {title} | {function.server.calls} | {figures} |", flush=True)

    lent_groups(binary)

    print("\n| MemorySize | Instances | Seconds | Peak MB |\n|---|---|---|---|")
    for memory, instances in ((256, 25000), (256, 50000), (1024, 50000)):
        print(quiet_sweep(binary, instances, memory), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as command_line, tempfile.TemporaryDirectory() as function:
        preparing(str(unpacked(Path(sys.argv[2]), Path(command_line))))
        main(str(unpacked(Path(sys.argv[1]), Path(function))))
