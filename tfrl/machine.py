"""The memory and cores that this process may use, a container's limits included."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """This process's control groups, of version 1 or 2, and their ancestors, whose limits bind it too."""
    try:
        lines = MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            # A container may see its own group as the root, and none of the folders above it.
            group = Path(path.lstrip("/"))
            yield from (CGROUPS / (controller if controllers else "") / one for one in (group, *group.parents))


def _limit(*files: Path) -> list[int]:
    """The numbers in `files`; none where there is no limit, which is written as "max" or -1."""
    with contextlib.suppress(OSError, ValueError):
        numbers = [int(word) for file in files for word in file.read_text().split()]
        if min(numbers) > 0:
            return numbers
    return []


def memory_bytes() -> int:
    limits = [psutil.virtual_memory().total]
    for group in _groups("memory"):
        limits += _limit(group / "memory.max") or _limit(group / "memory.limit_in_bytes")
    return min(limits)


def usable_cores() -> int:
    process = psutil.Process()
    limits = [len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1]
    for group in _groups("cpu"):
        if share := _limit(group / "cpu.max") or _limit(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            limits.append(math.ceil(share[0] / share[1]))
    return min(limits)
