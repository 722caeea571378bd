"""Writes dist/: what deploys targetsync with neither Rust nor SAM, and the command line for Linux."""

import hashlib
import io
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
VERSION: str = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
TARGETS = {"x86_64": "x86_64-unknown-linux-gnu", "arm64": "aarch64-unknown-linux-gnu"}
PROGRAMS = ("bootstrap", "targetsync")

Files = dict[str, bytes]


def rustc(*words: str) -> str:
    return subprocess.run(["rustc", *words], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def flags_that_hide_paths() -> str:
    """Panic messages hold the paths of source files, which differ between machines."""
    crates = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"), "registry/src")
    standard_library = Path(rustc("--print", "sysroot"), "lib/rustlib/src/rust")
    (commit,) = re.findall(r"commit-hash: (\w+)", rustc("--version", "--verbose"))
    paths = {crates: "/crates", standard_library: f"/rustc/{commit}"}
    return "\x1f".join(f"--remap-path-prefix={here}={anywhere}" for here, anywhere in paths.items())


class Binaries(NamedTuple):
    function: bytes
    command_line: bytes


def build_both(target: str) -> Binaries:
    """Cargo.toml has cargo-lambda leave the command line out, unless it is asked for."""
    return Binaries(build(target), build(target, "--features", "cli"))


def build(target: str, *flags: str) -> bytes:
    """cargo-lambda links against an old glibc, so its binaries run in Lambda and on any recent Linux.

    It adds a missing target with rustup.
    """
    env = os.environ | {"CARGO_ENCODED_RUSTFLAGS": flags_that_hide_paths()}
    with tempfile.TemporaryDirectory() as folder:
        command = ["cargo", "lambda", "build", "--release", "--locked", "--target", target, "--lambda-dir", folder]
        subprocess.run([*command, *flags], cwd=ROOT, env=env, check=True)
        return Path(folder, "targetsync/bootstrap").read_bytes()


def zipped(files: Files) -> bytes:
    """The order, dates and modes are fixed, so the same files give the same zip."""
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for name, content in sorted(files.items()):
            entry = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
            entry.external_attr = (stat.S_IFREG | (0o755 if name in PROGRAMS else 0o644)) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=9)
    return output.getvalue()


def template_for(architecture: str, zip_name: str) -> bytes:
    """template.yaml, with the zip beside it for its code. It takes no other architecture than the zip's."""
    text = (ROOT / "template.yaml").read_text()
    for pattern, replacement in {
        r"    Metadata:\n      BuildMethod: .*\n": "",
        r"CodeUri: \.\n": f"CodeUri: {zip_name}\n",
        r"Default: x86_64\n": f"Default: {architecture}\n",
        r"\[x86_64, arm64\]\n    Description: .*": f"[{architecture}]\n    Description: That of {zip_name}.",
    }.items():
        text, count = re.subn(pattern, replacement, text)
        if not count:
            raise RuntimeError(f"template.yaml no longer has {pattern!r}")
    return text.encode()


def modules() -> Files:
    sources = [*ROOT.glob("terraform/*/*.tf"), *ROOT.glob("terraform/*/README.md")]
    return {path.relative_to(ROOT / "terraform").as_posix(): path.read_bytes() for path in sources}


def release(binaries: dict[str, Binaries]) -> Files:
    """Takes the binaries for each architecture."""
    prefix, licence = f"targetsync-{VERSION}", {"LICENSE": (ROOT / "LICENSE").read_bytes()}
    files, terraform = Files(), modules() | licence
    for architecture, built in binaries.items():
        function = f"{prefix}-lambda-{architecture}.zip"
        files[function] = terraform[f"stack/lambda-{architecture}.zip"] = zipped({"bootstrap": built.function})
        files[f"{prefix}-template-{architecture}.yaml"] = template_for(architecture, function)
        files[f"{prefix}-linux-{architecture}.zip"] = zipped({"targetsync": built.command_line} | licence)
    files[f"{prefix}-lender.yaml"] = (ROOT / "lender.yaml").read_bytes()
    files[f"{prefix}-terraform.zip"] = zipped(terraform)
    sums = "".join(f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in sorted(files.items()))
    return files | {"SHA256SUMS": sums.encode()}


def write(files: Files, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)


if __name__ == "__main__":
    try:
        made = release({architecture: build_both(target) for architecture, target in TARGETS.items()})
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    write(made, ROOT / "dist")
    print(*(f"dist/{name}" for name in sorted(made)), sep="\n")
