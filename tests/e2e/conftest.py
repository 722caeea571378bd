import sys
from contextlib import ExitStack

import pytest

from harness.function import function


@pytest.fixture
def deploy(account, tmp_path):
    """Starts the function with some settings, and returns a way to invoke it."""
    if sys.platform != "linux":
        pytest.skip("the Runtime Interface Emulator runs only on Linux")
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(function(account, tmp_path / "log", settings))
