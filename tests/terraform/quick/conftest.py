import pytest

from harness.local import ROOT


@pytest.fixture
def module(terraform):
    """terraform/stack by itself, so that its inputs are the configuration's variables."""
    return terraform(ROOT / "terraform/stack")
