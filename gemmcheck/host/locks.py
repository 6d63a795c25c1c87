"""Locks among all of this user's processes on the machine. A process that dies lets go of its own."""

import fcntl
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

_POLL = 0.01


def folder(name: str) -> Path:
    """Raises OSError if it cannot be made, or is not this user's."""
    own = Path(tempfile.gettempdir(), f"gemmcheck-{os.getuid()}")
    own.mkdir(mode=0o700, exist_ok=True)
    if own.lstat().st_uid != os.getuid():
        raise PermissionError(f"{own} belongs to another user; remove it, or set TMPDIR")
    (own / name).mkdir(exist_ok=True)
    return own / name


def try_lock(path: Path, *, shared: bool = False) -> IO[bytes] | None:
    """The open file, which holds the lock until it is closed; or None if another has it."""
    file = path.open("a+b", buffering=0)
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        file.close()
        if isinstance(error, BlockingIOError):
            return None
        raise
    if os.fstat(file.fileno()).st_nlink:
        return file
    file.close()  # its last holder has removed it, so others would not find this lock
    return None


def lock(path: Path, tick: Callable[[], None] = lambda: None, *, shared: bool = False) -> IO[bytes]:
    """Wait for it. `tick` is called meanwhile, and may raise to stop."""
    while (file := try_lock(path, shared=shared)) is None:
        tick()
        time.sleep(_POLL)
    return file
