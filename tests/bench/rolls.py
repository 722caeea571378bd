"""What a roll costs before its first drain."""

import json
import os
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from bench.memory import peak_mb_so_far
from bench.stand_in import StandIn
from harness.local import environment


def peak_mb_until_it_ends(pid: int) -> float:
    peak_mb = 0.0
    with suppress(ProcessLookupError):
        while True:
            peak_mb = peak_mb_so_far(pid)
            time.sleep(0.005)
    return peak_mb


def dry_run(binary: str, instances: int, *words: str) -> str:
    with StandIn(instances) as server:
        server.register_all()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        groups = [] if "--plan" in words else [f"--group=g{number}" for number in range(len(server.groups))]
        env, start = environment(f"http://127.0.0.1:{server.server_port}"), time.perf_counter()
        command = [binary, "roll", "--dry-run", *groups, *words]
        roll = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        peak_mb = peak_mb_until_it_ends(roll.pid)
        _, status, usage = os.wait4(roll.pid, 0)
        seconds = time.perf_counter() - start
        server.shutdown()
    if status:
        raise RuntimeError(f"{command} failed")
    return f"{seconds:.2f} | {usage.ru_utime + usage.ru_stime:.2f} | {peak_mb:.0f}"


def write_plan(path: Path, megabytes: int) -> None:
    """One instance to resize, and one changed resource of many small values. It is never whole in memory."""
    before = {"id": f"i-{0:017x}", "instance_type": "t3.micro"}
    resize = {"actions": ["update"], "before": before, "after": before | {"instance_type": "t3.small"}}
    instance = json.dumps({"address": "aws_instance.web", "type": "aws_instance", "change": resize})
    with path.open("w") as file:
        file.write(f'{{"format_version": "1.2", "resource_changes": [{instance}, ')
        file.write('{"address": "a.b", "type": "a", "change": {"actions": ["update"]')
        for side, last in (("before", 0), ("after", 1)):
            file.write(f', "{side}": {{"rules": [')
            file.writelines('{"a":0},' * 62_500 for _ in range(megabytes))
            file.write(f'{{"a":{last}}}]}}')
        file.write("}}]}")


def preparing(binary: str) -> None:
    print("\n| A roll's dry run | Seconds | Processor seconds | Peak MB |\n|---|---|---|---|")
    for instances in (100, 1000, 5000):
        print(f"| {instances:,} instances | {dry_run(binary, instances, '--', 'true', '{}')} |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        plan = Path(folder, "plan.json")
        terraform = ["sh", "-c", 'test "$1" != show || cat "$0"', str(plan), "apply"]
        for megabytes in (9, 90):
            write_plan(plan, megabytes)
            figures = dry_run(binary, 2, "--plan", str(plan), "--", *terraform)
            print(f"| A plan with one resource of {megabytes} MB | {figures} |", flush=True)
