"""Errors that come of a machine that is short of memory or of disk, and so are never the kernel's."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from .frames import causes_of, text_of

OUT_OF_MEMORY = "out of memory"  # the reason for a skip

_NO_MEMORY = re.compile(
    r"[Oo]ut of memory(?! bounds| range)|[Cc]an(no|')t allocate memory|std::bad_alloc|OUT_OF_MEMORY|_ALLOC_FAILED"
    r"|cudaErrorMemoryAllocation|when calling `cublasCreate"
    # A compiler that the system has killed.
    r"|failed with error code -9\b|died with <Signals\.SIGKILL|Killed signal terminated program"
)
# As torch on a CPU and on a card, and NumPy, say how much was asked for.
_REQUEST = re.compile(r"(?:[Tt]ried|Unable) to allocate (more than )?([\d.]+) ?(bytes|[KMGTPE]i?B)")
_NO_DISK = re.compile("|".join(map(os.strerror, (errno.ENOSPC, errno.EDQUOT))))


def tells_of_no_memory(text: str) -> bool:
    return bool(_NO_MEMORY.search(text))


def is_out_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(each, MemoryError) or type(each).__name__ == "OutOfMemoryError" or tells_of_no_memory(_said(each))
        for each in causes_of(error)
    )


def bytes_asked_for(error: BaseException) -> float:
    """By the allocation that failed; 0 if it does not say."""
    requests = (found for each in causes_of(error) if (found := _REQUEST.search(_said(each))))
    return max((float(found[2]) * 1024 ** "bKMGTPE".index(found[3][0]) for found in requests), default=0)


@contextmanager
def if_memory_allows() -> Iterator[None]:
    """For work that must not take a verdict with it."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise


def full_disk_in(text: str) -> str:
    """What a text says of a full disk, if anything."""
    return found[0] if (found := _NO_DISK.search(text)) else ""


def full_disk_behind(error: BaseException) -> str:
    return full_disk_in("\n".join(map(_said, causes_of(error))))


def _said(error: BaseException) -> str:
    """Triton's errors quote the kernel's source, whose comments may speak of anything."""
    return "" if hasattr(error, "src") else text_of(error)
