"""What every part of a proof uses."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")
BETWEEN_LOOKS = 3
# Begins the name of each proof.
PREFIX = "tsproof-"


class ProofError(Exception):
    """Something has not worked, and the message says what."""


class Inconclusive(ProofError):
    """The proof could not see whether something has worked."""


def say(text: str) -> None:
    """A terminal that has been closed must not stop the clean-up."""
    with suppress(OSError):
        print(text, flush=True)


def wait_for(look: Callable[[], T | None], seconds: float, otherwise: ProofError) -> T:
    give_up = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > give_up:
            raise otherwise
        time.sleep(BETWEEN_LOOKS)
    return found
