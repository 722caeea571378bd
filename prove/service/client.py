"""Sends ten requests a second, each on a new connection, and retries none. It runs on Python 3.9.

Its counts go to the console, which is the only way out of the VPC. They are totals, so a lost line loses nothing.
"""

import itertools
import json
import sys
import threading
import time
import zlib
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException

BALANCER, CONSOLE, SLOW_SECONDS = sys.argv[1], sys.argv[2], float(sys.argv[3])
PER_SECOND = 10
# A prime, so that the slow requests go round all the servers.
SLOW_EVERY = 7
# A longer gap between two requests could hide an outage.
LONGEST_GAP = 1.5

lock = threading.Lock()
totals = {"answered": 0, "dropped": 0}
open_since: dict[int, float] = {}
# For each server, when the last request that it has answered was sent.
last_sent_to: dict[str, float] = {}


def ask(path: str) -> str:
    """Returns the name of the server that has answered, or nothing."""
    with suppress(OSError, HTTPException), closing(HTTPConnection(BALANCER, timeout=SLOW_SECONDS + 10)) as connection:
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.read().decode() if reply.status == 200 else ""
    return ""


def count(number: int) -> None:
    server = ask("/" if number % SLOW_EVERY else "/slow")
    with lock:
        totals["answered" if server else "dropped"] += 1
        sent = open_since.pop(number)
        if server:
            last_sent_to[server] = max(round(sent, 1), last_sent_to.get(server, 0))


def report(steady_since: float) -> None:
    """The checksum shows a line into which the kernel has printed."""
    with lock:
        counted_until = min(open_since.values(), default=last_sent)
        times = {"steady_since": steady_since, "counted_until": counted_until}
        line = json.dumps({**times, **totals, "last_sent_to": last_sent_to})
    # A login prompt hangs up whatever holds the console open.
    with suppress(OSError), open(CONSOLE, "a") as console:
        console.write(f"\nproof {zlib.crc32(line.encode())} {line}\n")


steady_since = last_sent = time.time()
for number in itertools.count():
    now = time.time()
    if now - last_sent > LONGEST_GAP:
        steady_since = now
    with lock:
        open_since[number] = last_sent = now
    threading.Thread(target=count, args=(number,), daemon=True).start()
    if number % (2 * PER_SECOND) == 0:
        report(steady_since)
    time.sleep(1 / PER_SECOND)
