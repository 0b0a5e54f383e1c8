"""How much of the machine this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

#: Where Linux lists this process's cgroups, and where it keeps their settings.
MEMBERSHIPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores that the affinity mask and the cgroups' quotas allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *cgroup_cores()])


def cgroup_cores() -> list[int]:
    """The cores' worth of time that each cgroup with a quota grants."""
    version_1 = _settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    quotas = [*_settings("", "cpu.max"), *version_1]
    return [math.ceil(quota / period) for quota, period in quotas if quota > 0]


def cgroup_memory() -> list[int]:
    """The bytes that each cgroup with a limit grants."""
    limits = [*_settings("", "memory.max"), *_settings("memory", "memory.limit_in_bytes")]
    return [limit for (limit,) in limits]


def _settings(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in `files`, for this process's cgroup and each above it, as all of them bind.

    `controller` is that of version 1, and empty for version 2.
    """
    own = _own_cgroup(controller)
    for group in (own, *own.parents):
        folder = CGROUPS / controller / group
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            yield [int(word) for name in files for word in (folder / name).read_text().split()]


def _own_cgroup(controller: str) -> PurePosixPath:
    for line in MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return PurePosixPath(path.lstrip("/"))
    return PurePosixPath()
