"""The memory that a Linux control group leaves this process: a container's share, or a Slurm job's."""

import re
from pathlib import Path, PurePosixPath

MEMBERSHIP, ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller's name in versions 2 and 1: the limit's file, and the count of what cannot be reclaimed.
_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def group_room() -> list[int]:
    """The bytes left under each limit, of its own group and of those above it."""
    room = []
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller not in _FILES:
            continue
        limit_name, used_name = _FILES[controller]
        inner = PurePosixPath(group.lstrip("/"))
        for folder in (ROOT / controller / each for each in (inner, *inner.parents)):
            try:
                limit, counts = (folder / limit_name).read_text().strip(), (folder / "memory.stat").read_text()
            except OSError:  # a container sees only part of the tree
                continue
            used = re.search(rf"^{used_name} (\d+)$", counts, re.MULTILINE)
            if limit.isdigit() and used:
                room.append(max(0, int(limit) - int(used[1])))
    return room
