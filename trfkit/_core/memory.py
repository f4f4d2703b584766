"""How much memory work may plan to use, so that it is refused or scaled down before it starts."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")  # Only Linux has these files, or these limits.
# Each limit, and the line of the process's status that counts against it.
_RLIMITS = {"Max address space": "VmSize", "Max data size": "VmData"}
# By the type of file system. Past `memory.high` a process lives, but is slowed to a crawl.
_CGROUP_FILES = {"cgroup": ["memory.limit_in_bytes"], "cgroup2": ["memory.max", "memory.high"]}


def available_bytes() -> int:
    """The least of the machine's memory, a container's limit and what `ulimit` leaves.

    What other processes use is not counted, so that the answer is the same from run to run.
    """
    import psutil

    return max(0, min([psutil.virtual_memory().total, *_left_by_rlimits(), *_cgroup_limits()]))


def _left_by_rlimits() -> Iterator[int]:
    status = dict(line.split(":", 1) for line in _lines(_PROCESS / "status"))
    for line in _lines(_PROCESS / "limits"):
        name, _, limits = line.partition("  ")
        if name in _RLIMITS and (limit := limits.split()[0]).isdigit():
            yield int(limit) - 1024 * int(status.get(_RLIMITS[name], "0 kB").split()[0])


def _cgroup_limits() -> Iterator[int]:
    """The memory limits of the process's control group and its parents. See cgroups(7)."""
    groups = {}
    for line in _lines(_PROCESS / "cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in _lines(_PROCESS / "mountinfo"):
        mount, _, system = line.partition(" - ")
        kind, (root, folder) = system.split()[0], mount.split()[3:5]
        # A container mounts only its own part of the tree.
        if kind in groups and groups[kind].is_relative_to(root):
            inner = groups[kind].relative_to(root)
            for level in (inner, *inner.parents):
                for name in _CGROUP_FILES[kind]:
                    yield from map(int, filter(str.isdigit, _lines(Path(folder, level, name))))


def _lines(path: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes()).split("\n")[:-1]
    return []
