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

from dist import VERSION, Binaries, release, write
from harness import stack
from harness.local import REGION, ROOT

BINARIES = {"x86_64": Binaries(b"a function", b"a program"), "arm64": Binaries(b"another", b"and another")}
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


def packages(*flags):
    tree = ["cargo", "tree", "--locked", "--prefix", "none", "--no-dedupe", "--format", "{p} {f}", *flags]
    return set(subprocess.run(tree, cwd=ROOT, check=True, capture_output=True, text=True).stdout.splitlines())


def names(lines):
    return {tuple(line.split()[:2]) for line in lines}


def test_the_function_the_command_line_and_the_tests_share_one_build_of_the_sdk():
    used = names(packages("--package", "aws-sdk-ec2", "--edges", "no-dev"))
    builds = [("--edges", "no-dev", "--no-default-features"), ("--edges", "no-dev"), ("--workspace",)]
    function, *others = ({line for line in packages(*flags) if names([line]) & used} for flags in builds)
    assert len(function) > 50 and others == [function, function]


@pytest.mark.parametrize(
    ("flags", "absent"),
    [
        (["--package", "targetsync-core"], {"tokio", "tracing"}),
        (["--workspace", "--exclude", "targetsync", "--exclude", "targetsync-aws"], {"aws-sdk-ec2", "aws-config"}),
        (["--no-default-features"], {"clap", "aws-sdk-sso"}),
    ],
)
def test_each_part_builds_without_what_it_does_not_need(flags, absent):
    assert not absent & {name for name, _ in filter(None, names(packages(*flags)))}


def test_every_file_has_its_checksum(folder):
    listed = dict(reversed(line.split("  ")) for line in (folder / "SHA256SUMS").read_text().splitlines())
    assert listed == {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.glob("targetsync-*")}
    assert len(listed) == 8


@pytest.mark.parametrize("architecture", BINARIES)
def test_each_zip_has_its_architectures_binary_ready_to_run(architecture):
    files = release(BINARIES)
    function = files[f"{PREFIX}-lambda-{architecture}.zip"]
    zips = (function, files[f"{PREFIX}-linux-{architecture}.zip"])
    for content, name, binary in zip(zips, ("bootstrap", "targetsync"), BINARIES[architecture], strict=True):
        assert opened(content).read(name) == binary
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
