"""The real function, under Lambda's Runtime Interface Emulator."""

import json
import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from harness.account import Account
from harness.local import ROOT, free_port, running, wait_for

ARCHITECTURE = "arm64" if platform.machine() == "aarch64" else "x86_64"
EMULATOR = ROOT / f".tools/emulator/samcli/local/rapid/aws-lambda-rie-{ARCHITECTURE}"


@contextmanager
def function(account: Account, log: Path, settings: Mapping[str, str]) -> Iterator[Callable[[object], Any]]:
    """Yields a way to invoke it, with one event at a time."""
    port = free_port()
    command: list[str | Path] = [
        *(EMULATOR, "--runtime-interface-emulator-address", f"127.0.0.1:{port}"),
        *("--runtime-api-address", f"127.0.0.1:{free_port()}", account.binary),
    ]

    def invoke(event: object) -> Any:
        connection = HTTPConnection("127.0.0.1", port, timeout=120)
        connection.request("POST", "/2015-03-31/functions/function/invocations", json.dumps(event))
        return json.load(connection.getresponse())

    with log.open("wb") as output, running(command, account.env | dict(settings), output) as process:
        wait_for(port, process)
        yield invoke
