"""Makes a program of a zip that `make dist` wrote."""

import platform
import shlex
import shutil
import zipfile
from pathlib import Path

ELF_MACHINES = {62: "x86_64", 183: "aarch64"}


def unpacked(path: Path, folder: Path) -> Path:
    """The file gets the mode that the zip gives it, as it would in Lambda."""
    with zipfile.ZipFile(path) as archive:
        (entry,) = (each for each in archive.infolist() if each.filename != "LICENSE")
        program = Path(archive.extract(entry, folder))
    program.chmod(entry.external_attr >> 16 & 0o777)
    return program


def runnable(program: Path) -> Path:
    """A program for another processor runs under QEMU, with Debian's cross libraries."""
    with program.open("rb") as file:
        header = file.read(20)
    machine = ELF_MACHINES[header[18]] if header.startswith(b"\x7fELF") else platform.machine()
    if machine == platform.machine():
        return program
    if not shutil.which(f"qemu-{machine}"):
        raise RuntimeError(f"a program for {machine} needs qemu-{machine}: install what CONTRIBUTING.md names")
    script = program.with_name("emulated")
    script.write_text(f'#!/bin/sh\nexec qemu-{machine} -L /usr/{machine}-linux-gnu {shlex.quote(str(program))} "$@"\n')
    script.chmod(0o755)
    return script
