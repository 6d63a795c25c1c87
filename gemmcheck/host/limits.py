"""The cores and the memory that this process may use, which in a container are not all the machine's."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of control groups: how a line names the controller, which is its folder too; and the limit's file.
_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}


@cache
def cores() -> int:
    import loky  # which knows of a container's quota

    return int(loky.cpu_count())


def memory() -> int:
    return min([psutil.virtual_memory().total, *_memory_limits()])


def _memory_limits() -> Iterator[int]:
    """Those of its control group and of each above. A container may see only the top of the path that it is told."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, path = line.split(":", 2)
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents) if controller in _LIMITS else ():
            with suppress(OSError, ValueError):  # it is out of sight, or its limit is "max"
                yield int((_GROUPS / controller / group / _LIMITS[controller]).read_text())
