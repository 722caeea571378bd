import shutil

import pytest

from harness.account import IMAGE
from harness.local import ROOT
from harness.terraform import PROGRAM, Terraform


@pytest.fixture(scope="session")
def plugin_cache(tmp_path_factory):
    if not shutil.which(PROGRAM):
        pytest.exit(f"these tests need {PROGRAM} on PATH; `make terraform-tools` installs it", 1)
    return tmp_path_factory.mktemp("plugins")


@pytest.fixture
def terraform(relay, plugin_cache, tmp_path):
    """Initialises a copy of a configuration, which finds the modules where it does in the checkout."""
    shutil.copytree(ROOT / "terraform", tmp_path / "terraform")
    return lambda source: Terraform(shutil.copytree(source, tmp_path / "copy/of" / source.name), relay, plugin_cache)


@pytest.fixture
def network(account):
    return {"vpc_id": account.vpc, "subnet_ids": account.subnets, "ami": IMAGE}
