"""scripts/deploy.py, with a stack in moto and a `sam` that only records its arguments."""

import json
import subprocess
import sys

import pytest

from harness.local import ROOT

RECORDER = f"""#!{sys.executable}
import json, pathlib, sys
config = pathlib.Path(sys.argv[sys.argv.index("--config-file") + 1]).read_text()
print(json.dumps([sys.argv[1:sys.argv.index("--region")], config]))
"""


@pytest.fixture
def deploy(account, tmp_path):
    (tmp_path / "sam").write_text(RECORDER)
    (tmp_path / "sam").chmod(0o755)
    command, env = [sys.executable, ROOT / "scripts/deploy.py"], account.env | {"PATH": str(tmp_path)}
    return lambda *words: subprocess.run([*command, *words], env=env, capture_output=True, text=True)


def calls(done):
    recorded = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("[")]
    assert done.returncode == 0 and not any("parameter" in config for _, config in recorded), done.stderr
    return [words for words, _ in recorded]


def test_an_upgrade_builds_for_the_deployed_architecture_and_resets_no_parameter(account, deploy):
    parameters = {"Architecture": "arm64", "DryRun": "true"}
    template = {
        "Parameters": {name: {"Type": "String"} for name in parameters},
        "Resources": {"Queue": {"Type": "AWS::SQS::Queue"}},
    }
    account.client("cloudformation").create_stack(
        StackName="targetsync",
        TemplateBody=json.dumps(template),
        Parameters=[{"ParameterKey": name, "ParameterValue": value} for name, value in parameters.items()],
    )
    build, upload = calls(done := deploy())
    assert build[-1] == 'Architecture="arm64"' and "--parameter-overrides" not in upload and "dry run" in done.stdout
    assert "dry run" not in deploy("DryRun=false").stdout


def test_a_first_deploy_passes_on_what_is_named(deploy):
    build, upload = calls(done := deploy("--stack-name", "staging", "SweepSchedule=rate(5 minutes)"))
    assert done.stdout.endswith("targetsync check --stack staging --region us-east-1\n")
    assert build[-1] == 'Architecture="x86_64"' and "staging" in upload
    assert upload[-2:] == ["--parameter-overrides", 'SweepSchedule="rate(5 minutes)"']


def test_a_misspelt_parameter_is_refused(deploy):
    done = deploy("Dryrun=true")
    assert done.returncode == 2 and "Dryrun" in done.stderr and not done.stdout
