"""A steady stream of HTTP requests, through a stand-in for the load balancer's listener on loopback."""

import itertools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.balancer import Balancer

PER_SECOND = 20
# Every so many requests, one is slow. A prime, so that the slow ones go round all the targets.
SLOW_EVERY = 7
SLOW_SECONDS = 3.0


class Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, balancer: Balancer) -> None:
        super().__init__(("127.0.0.1", 0), Routed)
        self.balancer, self.turns = balancer, itertools.count()

    def route(self, seconds: float) -> int:
        """A request fails if no target takes it, or if its instance is faulty or ends before it is answered."""
        if not (target := self.balancer.next_target(next(self.turns))):
            return 503
        instance, began = target[0], time.monotonic()
        if instance in self.balancer.faulty:
            self.balancer.first_error = min(self.balancer.first_error, began)
            return 500
        time.sleep(seconds)
        return 502 if instance in self.balancer.ended or self.balancer.restarted.get(instance, 0) > began else 200


class Routed(BaseHTTPRequestHandler):
    server: Listener

    def do_GET(self) -> None:
        self.send_response_only(self.server.route(SLOW_SECONDS if self.path == "/slow" else 0))
        self.end_headers()


@dataclass
class Count:
    sent: int = 0
    dropped: int = 0

    def __str__(self) -> str:
        return f"{self.dropped:,} of {self.sent:,}"


@contextmanager
def traffic(balancer: Balancer) -> Iterator[Count]:
    """The count is complete once the block has ended."""
    count, done = Count(), threading.Event()

    def request(path: str) -> int:
        with closing(HTTPConnection("127.0.0.1", listener.server_port)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status

    def stream() -> None:
        with ThreadPoolExecutor(64) as pool:
            ticks = itertools.takewhile(lambda _: not done.wait(1 / PER_SECOND), itertools.count())
            replies = [pool.submit(request, "/" if number % SLOW_EVERY else "/slow") for number in ticks]
        count.sent, count.dropped = len(replies), sum(reply.result() != 200 for reply in replies)

    with Listener(balancer) as listener, ThreadPoolExecutor(2) as threads:
        threads.submit(listener.serve_forever, 0.02)
        streaming = threads.submit(stream)
        try:
            yield count
        finally:
            done.set()
            streaming.exception()
            listener.shutdown()
        streaming.result()
