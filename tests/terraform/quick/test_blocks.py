"""The manual's Terraform."""

import subprocess

import pytest

from counterparts import snake
from harness.local import ROOT
from harness.manual import PAGES, blocks
from harness.terraform import PROGRAM


@pytest.mark.parametrize("page", [each for each in PAGES if blocks(each, "hcl")], ids=lambda page: page.name)
def test_every_block_parses_and_is_formatted(page):
    for block in blocks(page, "hcl"):
        done = subprocess.run([PROGRAM, "fmt", "-no-color", "-"], input=block, capture_output=True, text=True)
        assert done.stdout == block, done.stderr


def test_the_readmes_block_plans_from_the_archive(terraform, network, readme):
    planned = {each["address"] for each in terraform(readme).plan(**network)["resource_changes"]}
    assert 'module.targetsync.aws_lambda_function.this["GateFunction"]' in planned
    assert {f'module.gate.aws_lambda_invocation.gate["{key}"]' for key in range(3)} <= planned


def test_each_input_and_output_of_the_modules_is_in_the_manual():
    parameters = snake((ROOT / "docs/reference/stack.md").read_text())
    for module, elsewhere in (("stack", parameters), ("gate", ""), ("lender", "")):
        text = (ROOT / f"terraform/{module}/README.md").read_text() + elsewhere
        lines = [line for path in ROOT.glob(f"terraform/{module}/*.tf") for line in path.read_text().splitlines()]
        names = [line.split('"')[1] for line in lines if line.startswith(("variable ", "output "))]
        assert names and [name for name in names if f"`{name}`" not in text] == []
