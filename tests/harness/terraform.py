"""Real Terraform against an emulator."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from harness.account import Account

PROGRAM = os.environ.get("TERRAFORM", "terraform")


def override_providers(home: Path) -> bool:
    """TERRAFORM_PLUGIN_DIR names a folder of providers, for a machine that cannot reach their registry."""
    if not (plugins := os.environ.get("TERRAFORM_PLUGIN_DIR")):
        return False
    # Terraform and OpenTofu both take this. Once installed, its gigabyte would be hashed for every command.
    found = sorted(Path(plugins).glob("registry.terraform.io/hashicorp/*/*/*"))
    paths = {f"hashicorp/{path.parts[-3]}": json.dumps(str(path)) for path in found}
    override = "dev_overrides {\n" + "".join(f'"{name}" = {path}\n' for name, path in paths.items()) + "}"
    (home / ".terraformrc").write_text(f"provider_installation {{\n  {override}\n}}\n")
    return True


class Terraform:
    def __init__(self, folder: Path, account: Account, cache: Path, program: str = PROGRAM) -> None:
        self.folder, self.program, self.variables = folder, program, dict[str, Any]()
        self.targetsync = account.binary
        self.bakes = False
        """Whether a roll keeps its default bake, which only makes most tests longer."""
        self.env = account.env | {"HOME": str(folder), "TF_INPUT": "0"}
        if override_providers(folder):
            self.run("get")
        else:
            self.env["TF_PLUGIN_CACHE_DIR"] = str(cache)
            self.run("init")

    def run(self, *words: str) -> str:
        done = subprocess.run([self.program, *words], cwd=self.folder, env=self.env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{self.program} {words} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def apply(self, *flags: str, **variables: Any) -> dict[str, Any]:
        """Keeps the variables for later commands, and returns the outputs."""
        self.variables |= variables
        self.write_variables(self.variables)
        self.run("apply", "-auto-approve", "-no-color", *flags)
        return {name: output["value"] for name, output in json.loads(self.run("output", "-json")).items()}

    def plan(self, **variables: Any) -> Any:
        """Returns the plan as JSON."""
        self.write_variables(self.variables | variables)
        self.run("plan", "-no-color", "-out=plan")
        return json.loads(self.run("show", "-json", "plan"))

    def roll(self, *options: str, **variables: Any) -> Any:
        """Rolls a change through the fleet as the manual says, and returns the roll's JSON."""
        self.variables |= variables
        self.write_variables(self.variables)
        try:
            self.run("plan", "-no-color", "-out=approved")
        except RuntimeError as error:
            if "targetsync roll --plan" not in str(error):
                raise
        return self.roll_approved(*options)

    def roll_approved(self, *options: str) -> Any:
        roll = [str(self.targetsync), "roll", "--json", "--plan", "approved", "--timeout", "2m", *options]
        roll += [] if self.bakes else ["--bake", "0s"]
        command = [*roll, "--", self.program, "apply", "-no-color"]
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"the roll exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return json.loads(done.stdout)

    def write_variables(self, variables: dict[str, Any]) -> None:
        (self.folder / "terraform.tfvars.json").write_text(json.dumps(variables))

    def expect_empty_plan(self) -> None:
        self.run("plan", "-detailed-exitcode", "-no-color")
