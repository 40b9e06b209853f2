"""The cores that this process may use, which can be far fewer than the machine has."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from shapes.integers import ceil_div

# For each version of cgroups, the files that hold a group's quota and then its period.
_QUOTA_FILES = {"cgroup2": ("cpu.max",), "cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def _groups(process: Path) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """The folders of the process's CPU group and of the groups above it, with their quota files."""
    paths = {}
    for line in os.fsdecode((process / "cgroup").read_bytes()).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in os.fsdecode((process / "mountinfo").read_bytes()).splitlines():
        mount, _, filesystem = line.partition(" - ")
        if (version := filesystem.partition(" ")[0]) in paths:
            root, folder = mount.split()[3:5]
            # A container often has its own group mounted as the root.
            own = paths[version].relative_to(root) if paths[version].is_relative_to(root) else PurePosixPath()
            yield from ((Path(folder, group), _QUOTA_FILES[version]) for group in (own, *own.parents))


def quotas(process: Path = Path("/proc/self")) -> list[int]:
    """Each limit that a cgroup puts on the process's CPU time, rounded up to whole cores."""
    found = []
    with suppress(OSError, ValueError):
        for folder, names in _groups(process):
            # A group without a limit has no such files, or a quota of "max" or -1.
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                found += [ceil_div(quota, period)] * (quota > 0)
    return found


@cache
def usable_cores() -> int:
    """Read once, since OpenMP may later pin the calling thread to one core."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *quotas()])
