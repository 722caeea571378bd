"""Every module and example passes `terraform validate`."""

import json
import re
import shutil

from harness.local import ROOT

FOLDERS = sorted({path.parent for pattern in ("terraform/*/*.tf", "examples/*/*/*.tf") for path in ROOT.glob(pattern)})


def call_of(folder):
    """A module block that leaves every input unknown."""
    inputs = re.findall(r'^variable "(\w+)"', (folder / "variables.tf").read_text(), re.M)
    lines = [f'source = "../../../{folder.relative_to(ROOT)}"', *(f"{name} = var.unknown" for name in inputs)]
    return "\n".join([f'module "{folder.name}" {{', *lines, "}\n"])


def test_each_is_valid_and_has_no_warning(terraform, tmp_path):
    """One configuration calls them all, since the provider takes seconds to start."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (source := tmp_path / "everything").mkdir()
    (source / "main.tf").write_text('variable "unknown" {}\n' + "".join(map(call_of, FOLDERS)))
    report = json.loads(terraform(source).run("validate", "-json"))
    assert report["valid"] and [each for each in report["diagnostics"] if "range" in each] == []


def test_none_has_an_attachment_resource():
    assert [path for folder in FOLDERS for path in folder.glob("*.tf") if '_attachment"' in path.read_text()] == []
