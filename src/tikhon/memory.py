"""How much more memory this process may take."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, for cgroups v2 and v1: the limit, the use, and the prefix of a group's statistics.
_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def free_bytes() -> int:
    """The least that the machine, a container and ``ulimit`` leave."""
    return max(int(min(psutil.virtual_memory().available, *_in_groups(), *_in_ulimits())), 0)


def _in_ulimits() -> Iterator[float]:
    if sys.platform != "linux":
        yield float("inf")
        return
    process = psutil.Process()
    used = process.memory_info()
    for kind, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
        limit = process.rlimit(kind)[0]
        yield float("inf") if limit == psutil.RLIM_INFINITY else limit - taken


def _in_groups() -> Iterator[int]:
    """What is left in this process's control group, and in each that holds it."""
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controller, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents) if controller in _FILES else ():
                # A container sees only some of the folders, and no limit is written as "max".
                with suppress(OSError, ValueError):
                    yield _left(_GROUPS / controller / folder, *_FILES[controller])


def _left(folder: Path, limit: str, use: str, prefix: str) -> int:
    """Cached files count as used, but give way."""
    most, used = (int((folder / name).read_text()) for name in (limit, use))
    sizes = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    cached = sum(int(sizes.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
    return most - used + cached
