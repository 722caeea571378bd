"""The files that scripts/dist.py makes of a binary. `make test-dist` tries the real ones."""

import hashlib
import io
import json
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from dist import VERSION, release, write
from harness import stack
from harness.local import REGION, ROOT

BINARIES = {"x86_64": b"one program", "arm64": b"another"}
PREFIX = f"targetsync-{VERSION}"


def opened(content):
    return zipfile.ZipFile(io.BytesIO(content))


@pytest.fixture
def folder(tmp_path):
    write(release(BINARIES), tmp_path / "dist")
    return tmp_path / "dist"


def test_the_same_binaries_give_the_same_files_on_another_day(monkeypatch):
    today = release(BINARIES)
    monkeypatch.setattr(time, "time", lambda: 2e9)
    assert release(BINARIES) == today


def test_every_file_has_its_checksum(folder):
    listed = dict(reversed(line.split("  ")) for line in (folder / "SHA256SUMS").read_text().splitlines())
    assert listed == {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.glob("targetsync-*")}
    assert len(listed) == 8


@pytest.mark.parametrize("architecture", BINARIES)
def test_each_zip_has_its_architectures_binary_ready_to_run(architecture):
    files = release(BINARIES)
    function = files[f"{PREFIX}-lambda-{architecture}.zip"]
    for content, name in ((function, "bootstrap"), (files[f"{PREFIX}-linux-{architecture}.zip"], "targetsync")):
        assert opened(content).read(name) == BINARIES[architecture]
        assert opened(content).getinfo(name).external_attr >> 16 & 0o777 == 0o755
    assert opened(files[f"{PREFIX}-terraform.zip"]).read(f"stack/lambda-{architecture}.zip") == function


@pytest.mark.parametrize("architecture", BINARIES)
def test_a_template_deploys_its_zip_with_the_aws_cli_and_no_build(account, folder, monkeypatch, architecture):
    monkeypatch.setenv("AWS_DEFAULT_REGION", REGION)
    s3, template = account.client("s3"), folder / f"{PREFIX}-template-{architecture}.yaml"
    s3.create_bucket(Bucket="code")
    package = ["cloudformation", "package", "--template-file", template, "--s3-bucket", "code", "--use-json"]
    package += ["--output-template-file", folder / "packaged.json"]
    subprocess.run([Path(sys.executable).with_name("aws"), *package], env=account.env, cwd=ROOT, check=True)
    packaged = json.loads((folder / "packaged.json").read_text())
    assert "BuildMethod" not in json.dumps(packaged)
    assert packaged["Parameters"]["Architecture"]["AllowedValues"] == [architecture]

    (uploaded,) = s3.list_objects_v2(Bucket="code")["Contents"]
    assert opened(s3.get_object(Bucket="code", Key=uploaded["Key"])["Body"].read()).namelist() == ["bootstrap"]
    account.client("cloudformation").create_stack(
        StackName="targetsync", TemplateBody=json.dumps(stack.transform(packaged)), Capabilities=["CAPABILITY_IAM"]
    )
    size = (folder / f"{PREFIX}-lambda-{architecture}.zip").stat().st_size
    assert [each["CodeSize"] for each in account.client("lambda").list_functions()["Functions"]] == [size] * 2
