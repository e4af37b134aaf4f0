"""How many threads this process can keep busy."""

from __future__ import annotations

import math
import os
from pathlib import Path, PurePosixPath

MOST_THREADS = 64


def allowed_threads() -> int:
    """The least of the processors in the affinity mask, the container's CPU quota and OMP_NUM_THREADS."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    count = min(count, int(asked) if asked.isdecimal() and int(asked) else count, MOST_THREADS)
    return max(int(min(count, cpu_quota())), 1)  # rounded down, since workers that spin would use up a fraction


def cpu_quota(root: Path = Path("/")) -> float:
    """The processors' worth of time that Linux allows this process's control group, and the groups around it."""
    quota = math.inf
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # versions 1 and 2
        path = PurePosixPath(group.lstrip("/"))
        for folder in (path, *path.parents):
            words = " ".join(_text(root / "sys/fs/cgroup" / controllers / folder / name) for name in files).split()
            if len(words) == 2 and words[0].isdecimal():  # no limit is "max" or -1
                quota = min(quota, int(words[0]) / int(words[1]))
    return quota


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
