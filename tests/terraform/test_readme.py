"""The README's Terraform block, from the archive, on a machine that has Terraform and nothing else."""

import json
import shlex
import shutil

import pytest

from harness.balancer import Balancer
from harness.manual import README, blocks
from harness.terraform import PROGRAM

NEXT_IMAGE = "ami-1812c061"


def test_it_deploys_everything_and_replaces_the_fleet(account, terraform, network, relay, readme, tmp_path):
    (folder := tmp_path / "bin").mkdir()
    (folder / PROGRAM).symlink_to(shutil.which(PROGRAM))
    account.env["PATH"] = str(folder)
    balancer, service = Balancer(relay, warm_up=1, delay=1), terraform(readme)

    service.apply(**network)
    old = set(balancer.healthy())
    (group,) = json.loads(account.say("status", "--json", "--stack", "targetsync"))["groups"]
    assert len(old) == 3 and [target["standing"] for target in group["targets"]] == ["member"] * 3
    service.expect_empty_plan()

    # Its two Terraform commands have just run. moto runs no sweep, so not all of `check` can pass.
    lines = [shlex.split(line, comments=True) for line in blocks(README, "sh")[-1].splitlines()]
    assert lines[:2] == [["terraform", "init"], ["terraform", "apply"]]
    check, *answers = (account.run(*words) for _, *words in lines[2:])
    assert "the stack targetsync is deployed" in check.stdout
    assert [(each.returncode, "i-" in each.stdout) for each in answers] == [(0, True)] * 3

    with pytest.raises(RuntimeError, match="targetsync roll"):
        (main := service.folder / "main.tf").write_text(main.read_text().replace("t3.micro", "t3.small"))
        service.plan()

    service.apply(ami=NEXT_IMAGE)
    assert len(set(balancer.healthy()) - old) == 3 and balancer.fewest_healthy >= 3
