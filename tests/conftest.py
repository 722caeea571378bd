from pathlib import Path

import pytest

from harness.account import Account, moto
from harness.relay import relayed


def pytest_addoption(parser):
    parser.addoption("--binary", required=True, type=lambda path: Path(path).resolve(), help="the targetsync to test")


@pytest.fixture(scope="session")
def moto_url():
    with moto() as url:
        yield url


@pytest.fixture
def account(moto_url, request):
    return Account(moto_url, request.config.getoption("--binary"))


@pytest.fixture
def relay(account):
    with relayed(account) as server:
        yield server
