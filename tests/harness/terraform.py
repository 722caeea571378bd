"""Real Terraform against moto, through a relay that records each call."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from harness.relay import Relay

PROGRAM = os.environ.get("TERRAFORM", "terraform")


class Terraform:
    """TERRAFORM_PLUGIN_DIR names a folder of providers, for a machine that cannot reach their registry."""

    def __init__(self, folder: Path, relay: Relay, cache: Path) -> None:
        self.folder, self.variables = folder, dict[str, Any]()
        self.env = relay.account.env | {"AWS_ENDPOINT_URL": relay.url, "HOME": str(folder), "TF_INPUT": "0"}
        plugins = os.environ.get("TERRAFORM_PLUGIN_DIR")
        self.env |= {} if plugins else {"TF_PLUGIN_CACHE_DIR": str(cache)}
        self.run("init", *([f"-plugin-dir={plugins}"] if plugins else []))

    def run(self, *words: str) -> str:
        done = subprocess.run([PROGRAM, *words], cwd=self.folder, env=self.env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"terraform {words} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def apply(self, *flags: str, **variables: Any) -> dict[str, Any]:
        """Keeps the variables for later commands, and returns the outputs."""
        self.variables |= variables
        (self.folder / "terraform.tfvars.json").write_text(json.dumps(self.variables))
        self.run("apply", "-auto-approve", "-no-color", *flags)
        return {name: output["value"] for name, output in json.loads(self.run("output", "-json")).items()}

    def expect_empty_plan(self) -> None:
        self.run("plan", "-detailed-exitcode", "-no-color")
