import json
import platform
import sys
from contextlib import ExitStack
from http.client import HTTPConnection

import pytest

from harness.local import ROOT, free_port, running, wait_for

ARCHITECTURE = "arm64" if platform.machine() == "aarch64" else "x86_64"
EMULATOR = ROOT / ".tools/emulator/samcli/local/rapid" / f"aws-lambda-rie-{ARCHITECTURE}"


@pytest.fixture
def deploy(account, tmp_path):
    """Starts the function with some settings, and returns a way to invoke it."""
    if sys.platform != "linux":
        pytest.skip("the Runtime Interface Emulator runs only on Linux")
    with ExitStack() as stack:

        def start(**settings):
            port, log = free_port(), stack.enter_context((tmp_path / "log").open("wb"))
            command = [
                *(EMULATOR, "--runtime-interface-emulator-address", f"127.0.0.1:{port}"),
                *("--runtime-api-address", f"127.0.0.1:{free_port()}", account.binary),
            ]
            wait_for(port, stack.enter_context(running(command, account.env | settings, log)))

            def invoke(event):
                connection = HTTPConnection("127.0.0.1", port, timeout=120)
                connection.request("POST", "/2015-03-31/functions/function/invocations", json.dumps(event))
                return json.load(connection.getresponse())

            return invoke

        yield start
