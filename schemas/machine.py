"""How many cores and how much memory this process may use, within its container's limits."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROC = Path("/proc/self")


def cpu_count() -> int:
    """Count the cores that the affinity mask allows now, up to the cgroup's quota, rounded up."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, cpu_quota(_PROC)))


def memory_bytes() -> float:
    """Return the lesser of physical memory and the cgroup's limit, or infinity if unknown."""
    physical = math.inf
    if "SC_PHYS_PAGES" in getattr(os, "sysconf_names", ()):
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(physical, memory_limit(_PROC))


@functools.cache
def cpu_quota(proc: Path) -> float:
    """Return the tightest CPU quota, in cores, of a process's cgroups."""
    quotas = [math.inf]
    for folder in _cgroups(proc, "cpu"):
        match _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                quotas.append(quota / period)
    return min(quotas)


def memory_limit(proc: Path) -> float:
    """Return the tightest memory limit, in bytes, of a process's cgroups."""
    names = "memory.max", "memory.limit_in_bytes"
    limits = [x for folder in _cgroups(proc, "memory") for x in _numbers(folder, *names)]
    return min(limits, default=math.inf)


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _numbers(folder: Path, *names: str) -> list[int]:
    """The positive numbers in these files. No limit is 'max' in version 2, and -1 in version 1."""
    words = [word for name in names for word in _text(folder / name).split()]
    return [int(word) for word in words if word.isdecimal() and int(word)]


def _cgroups(proc: Path, controller: str) -> Iterator[Path]:
    """The folders of a process's cgroups and of their ancestors, whose limits apply too."""
    paths = {}
    for controllers, path in re.findall(r"(?m)^\d+:([^:]*):(.*)$", _text(proc / "cgroup")):
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = path
    mount = r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$"
    for root, mount_point, kind, options in re.findall(mount, _text(proc / "mountinfo")):
        if kind in paths and (kind == "cgroup2" or controller in options.split(",")):
            inner = PurePosixPath()
            with contextlib.suppress(ValueError):  # The mount may show only the container's group.
                inner = PurePosixPath(paths[kind]).relative_to(_unescaped(root))
            yield from (Path(_unescaped(mount_point), x) for x in (inner, *inner.parents))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
