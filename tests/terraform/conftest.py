import shutil

import pytest

from harness.account import IMAGE
from harness.terraform import Terraform


@pytest.fixture(scope="session")
def plugin_cache(tmp_path_factory):
    if not shutil.which("terraform"):
        pytest.exit("these tests need terraform on PATH", 1)
    return tmp_path_factory.mktemp("plugins")


@pytest.fixture
def terraform(relay, plugin_cache, tmp_path):
    """Initialises a copy of a configuration."""
    return lambda source: Terraform(shutil.copytree(source, tmp_path / source.name), relay, plugin_cache)


@pytest.fixture
def network(account):
    return {"vpc_id": account.vpc, "subnet_ids": account.subnets, "ami": IMAGE}
