"""Builds and deploys the stack. An upgrade keeps every parameter that is not named."""

import argparse
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import boto3
from botocore.exceptions import BotoCoreError, ClientError

ROOT = Path(__file__).resolve().parents[1]


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or f"\n  {name}:\n" not in (ROOT / "template.yaml").read_text().partition("\nConditions:")[0]:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE for a parameter in template.yaml")
    return name, value


def deployed_parameters(session: boto3.Session, stack: str) -> dict[str, str]:
    try:
        (found,) = session.client("cloudformation").describe_stacks(StackName=stack)["Stacks"]
    except ClientError as error:
        if "does not exist" in str(error):
            return {}
        raise
    return {each["ParameterKey"]: each["ParameterValue"] for each in found.get("Parameters", [])}


def overrides(parameters: dict[str, str]) -> list[str]:
    """SAM splits each argument again at its spaces, unless the value is in double quotes."""
    words = [f'{name}="{value}"' for name, value in parameters.items()]
    return ["--parameter-overrides", *words] if words else []


def deploy(stack: str, named: dict[str, str]) -> None:
    session = boto3.Session()
    parameters = deployed_parameters(session, stack) | named
    architecture = parameters.get("Architecture", "x86_64")
    print(f"Deploying {stack} to {session.region_name}, built for {architecture}.", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        # A samconfig.toml would bring back the answers to the first `sam deploy --guided`, DryRun among them.
        (no_config := Path(folder, "samconfig.toml")).write_text("version = 0.1\n")
        build = ["build", *overrides({"Architecture": architecture})]
        upload = ["deploy", "--stack-name", stack, "--resolve-s3", "--capabilities", "CAPABILITY_IAM"]
        # SAM leaves each parameter that is not named as the stack has it.
        for words in (build, [*upload, "--no-fail-on-empty-changeset", *overrides(named)]):
            where = ["--region", session.region_name, "--config-file", str(no_config)]
            subprocess.run(["sam", *words, *where], cwd=ROOT, check=True)
    if parameters.get("DryRun") == "true":
        print("The stack is in a dry run, and writes nothing. Deploy with DryRun=false to end that.")
    elsewhere = [] if stack == "targetsync" else ["--stack", stack]
    print(
        "To see whether it works, run:",
        shlex.join(["targetsync", "check", *elsewhere, "--region", session.region_name]),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stack-name", default="targetsync")
    parser.add_argument("parameters", nargs="*", type=assignment, metavar="NAME=VALUE")
    arguments = parser.parse_args()
    try:
        deploy(arguments.stack_name, dict(arguments.parameters))
    except (BotoCoreError, ClientError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
