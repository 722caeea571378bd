"""A process's peak memory, from /proc. What `wait4` reports would include the peak of its parent."""

import re
from pathlib import Path


def peak_mb_so_far(pid: int) -> float:
    """Fails with ProcessLookupError once the process has ended."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    if not found:
        raise ProcessLookupError(pid)
    return int(found[1]) / 1024
