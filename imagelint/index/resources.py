"""How many workers this machine, or the container that we run in, can carry."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MAX_WORKERS = 16  # by then the disk or the network is the limit
WORKER_MEMORY = 256 << 20


def default_jobs(root: Path = Path("/")) -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cpus, MAX_WORKERS, *_cgroup_bounds(root)))


def _cgroup_bounds(root: Path) -> Iterator[int]:
    for group in _cgroups(root):
        # Version 2 first, then version 1. No limit is "max", -1 or a huge number.
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((group / name).read_text() for name in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                yield int((group / name).read_text()) // WORKER_MEMORY


def _cgroups(root: Path) -> Iterator[Path]:
    """Yield this process's groups and their ancestors, since a limit on any of them applies."""
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or {"cpu", "memory"} & set(controllers.split(",")):
                own = Path(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / group for group in (own, *own.parents))
