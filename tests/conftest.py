from pathlib import Path

import pytest

from harness.account import Account, moto, reset
from harness.relay import relayed
from harness.unpack import runnable, unpacked


def pytest_addoption(parser):
    parser.addoption("--binary", required=True, type=Path, help="the targetsync to test, or a zip of it from dist/")
    parser.addoption("--archive", type=Path, help="the modules' archive from dist/, in place of one with no real code")


@pytest.fixture(scope="session")
def program(request, tmp_path_factory):
    path = request.config.getoption("--binary").resolve()
    return unpacked(path, tmp_path_factory.mktemp("program")) if path.suffix == ".zip" else path


@pytest.fixture(scope="session")
def moto_url():
    with moto() as url:
        yield url


@pytest.fixture
def account(moto_url, program):
    reset(moto_url)
    return Account(moto_url, runnable(program))


@pytest.fixture
def relay(account):
    with relayed(account) as server:
        yield server
