"""The folder that holds a proof's state, and the programs that run in it."""

import fcntl
import json
import os
import platform
import shutil
import signal
import subprocess
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from prove.basics import ProofError, say, wait_for

TERRAFORM = os.environ.get("TERRAFORM", "terraform")
ARCHITECTURE = "arm64" if platform.machine() == "aarch64" else "x86_64"
LINES_QUOTED = 25
# Terraform gets this long to save its state after an interrupt.
ENDS_WITHIN = 120
ORPHANS_END_WITHIN = 20 * 60


def is_locked_now(file: IO[str]) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


class Workspace:
    """`work` exists from before anything is made in AWS until all of it is gone."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.work, self.log = folder, folder / "work", folder / "log.txt"
        self.settings = self.work / "terraform.tfvars.json"
        self.own_lock, self.programs_lock = (folder / "proof.lock").open("w"), (folder / "programs.lock").open("w")
        if not is_locked_now(self.own_lock):
            raise ProofError(f"another proof is running in {folder}")
        # Each program inherits this lock, so that no apply of a killed proof goes on behind the clean-up.
        if not is_locked_now(self.programs_lock):
            say("A program of the killed proof is still running. This waits for it.")
            still_runs = ProofError(f"end the processes that hold {self.programs_lock.name} open, and try again")
            wait_for(lambda: is_locked_now(self.programs_lock), ORPHANS_END_WITHIN, still_runs)

    def unpack(self, dist: Path) -> None:
        shutil.rmtree(self.work, ignore_errors=True)
        shutil.copytree(Path(__file__).parent / "service", self.work)
        for pattern, into in {"*-terraform.zip": "modules", f"*-linux-{ARCHITECTURE}.zip": "bin"}.items():
            archives = list(dist.glob(pattern))
            if len(archives) != 1:
                raise ProofError(f"{dist} must hold one {pattern}: run `make dist`")
            with zipfile.ZipFile(archives[0]) as archive:
                archive.extractall(self.work / into)
        (self.work / "bin/targetsync").chmod(0o755)
        self.log.write_text("")
        self.run("bin/targetsync", "--version")
        self.terraform("init", "-no-color")

    def variables(self) -> dict[str, Any]:
        return dict(json.loads(self.settings.read_text()))

    def set(self, **variables: Any) -> None:
        """A kill must not leave half of the file, since the clean-up needs it."""
        earlier, draft = self.variables() if self.settings.exists() else {}, self.work / "draft.json"
        draft.write_text(json.dumps(earlier | variables, indent=2))
        draft.replace(self.settings)

    def apply(self, *flags: str, **variables: Any) -> dict[str, Any]:
        """Returns the outputs."""
        self.set(**variables)
        self.terraform("apply", "-auto-approve", "-no-color", *flags)
        outputs = json.loads((self.work / "terraform.tfstate").read_text())["outputs"]
        return {name: output["value"] for name, output in outputs.items()}

    def terraform(self, *words: str) -> None:
        self.run(TERRAFORM, *words)

    def run(self, *words: str) -> None:
        """The program has a session of its own, so that it gets one interrupt, whichever signal we get."""
        with self.log.open("a") as log:
            print("$", *words, file=log, flush=True)
            start = log.tell()
            with subprocess.Popen(
                words,
                cwd=self.work,
                env=os.environ | {"TF_INPUT": "0", "TF_IN_AUTOMATION": "1", "TF_WORKSPACE": "default"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[self.programs_lock.fileno()],
                start_new_session=True,
            ) as process:
                try:
                    process.wait()
                except KeyboardInterrupt:
                    end(process)
                    raise
        if process.returncode:
            printed = self.log.read_bytes()[start:].decode(errors="replace").strip().splitlines()
            raise ProofError("\n".join([f"`{' '.join(words[:2])}` failed:", *printed[-LINES_QUOTED:]]))


def end(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(ENDS_WITHIN)
        os.killpg(process.pid, signal.SIGKILL)
