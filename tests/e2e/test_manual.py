"""The manual's links, commands and sample output."""

import re
import shlex
import subprocess
from itertools import takewhile

import pytest

from dist import VERSION
from harness.local import ROOT
from harness.manual import PAGES, README, blocks

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def lines_of(page):
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    return [part.strip() for line in lines for part in line.split("&&")]


def commands(page, program):
    """Those in shell blocks, and those in the text."""
    found = lines_of(page) + re.findall(r"`([^`\n]+)`", page.read_text())
    return [shlex.split(each, comments=True) for each in found if each.startswith(f"{program} ")]


@every_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


@every_page
def test_every_command_parses(page, program):
    for block in blocks(page, "sh"):
        subprocess.run(["bash", "-n"], input=block, text=True, check=True)
    for words in commands(page, "make"):
        subprocess.run([*words, "--dry-run"], cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
    # The arguments before --help are checked, and nothing is run.
    for words in commands(page, "cargo") + [[program, *rest] for _, *rest in commands(page, "targetsync")]:
        own = takewhile(lambda word: word != "--", words)
        subprocess.run([*own, "--help"], cwd=ROOT, stdout=subprocess.DEVNULL, check=True)


def test_the_readme_has_no_command_that_no_test_runs():
    assert {line.split()[0] for line in lines_of(README)} == {"make", "terraform", "targetsync"}


def test_the_manual_names_no_commit():
    assert [page.name for page in PAGES if re.search(r"commit [0-9a-f]{7}", page.read_text())] == []


@every_page
def test_sample_output_is_real_and_file_names_have_this_version(page):
    golden = "".join(path.read_text() for path in ROOT.glob("tests/golden/*.txt"))
    assert [block for block in blocks(page, "console") if block not in golden] == []
    assert set(re.findall(r"targetsync-(\d[\d.]+)-", page.read_text())) <= {VERSION}


def test_every_code_of_a_note_is_listed():
    source = "".join(path.read_text() for path in ROOT.glob("crates/cli/src/**/*.rs"))
    manual = (ROOT / "docs/reference/codes.md").read_text() + (ROOT / "docs/rolls.md").read_text()
    codes = re.findall(r'Note::new\(\s*"(\w+)"', source)
    assert len(codes) > 15 and [code for code in codes if f"`{code}`" not in manual] == []
