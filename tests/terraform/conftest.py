import shutil

import pytest

from dist import Binaries, release, write
from harness import stack
from harness.account import IMAGE
from harness.local import ROOT
from harness.manual import README, blocks
from harness.region import Region
from harness.terraform import PROGRAM, Terraform


@pytest.fixture(scope="session")
def plugin_cache(tmp_path_factory):
    if not shutil.which(PROGRAM):
        pytest.exit(f"these tests need {PROGRAM} on PATH; `make terraform-tools` installs it", 1)
    return tmp_path_factory.mktemp("plugins")


@pytest.fixture
def terraform(relay, plugin_cache, tmp_path):
    """Initialises a copy of a configuration, which finds the modules where it does in the checkout.

    Its calls go through the relay.
    """
    shutil.copytree(ROOT / "terraform", tmp_path / "terraform")

    def start(source, program=PROGRAM):
        return Terraform(
            shutil.copytree(source, tmp_path / "copy/of" / source.name), relay.account, plugin_cache, program
        )

    return start


@pytest.fixture
def package_file(tmp_path):
    (path := tmp_path / "function.zip").write_bytes(stack.package())
    return str(path)


@pytest.fixture
def readme(request, tmp_path, account):
    """A folder with the README's Terraform block, pointed at an archive of the modules."""
    archive = request.config.getoption("--archive")
    if not archive:
        write(release({"x86_64": Binaries(b"no real code", b"no real code")}), tmp_path / "dist")
        (archive,) = tmp_path.glob("dist/*-terraform.zip")
    (block,) = blocks(README, "hcl")
    (folder := tmp_path / "readme").mkdir()
    account.client("iam").create_instance_profile(InstanceProfileName="web")
    (folder / "profile.auto.tfvars").write_text('profile = "web"\n')
    (folder / "main.tf").write_text(block.replace(f'"/opt/{archive.name}', f'"{archive.resolve()}'))
    return folder


@pytest.fixture
def network(account):
    return {"vpc_id": account.vpc, "subnet_ids": account.subnets, "ami": IMAGE}


@pytest.fixture
def region(relay):
    region = Region(relay)
    yield region
    for event in region.events:
        event.join()
