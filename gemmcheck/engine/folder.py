"""The output folder: one run at a time has it, and an earlier run's verdict is not left to stand for a later one's."""

import fcntl
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..reports.files import FILES

# How each form begins. The folder may be one in which the user has a file of the same name.
_OURS = re.compile(
    rb'\{\s*"format": "gemmcheck-results"|## [` ]*gemmcheck: |<.*<(title>gemmcheck|testsuite name="gemmcheck")',
    re.DOTALL,
)
_HEAD = 1000

_locks: dict[Path, list[int]] = {}  # for each folder, a copy of its locked descriptor for each user in this process
_changing = threading.RLock()


class InUse(ValueError):
    """Another run has the folder."""


def prepare_folder(out: Path) -> None:
    """Make the output folder. Raises ValueError if it cannot be written to."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        why = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise ValueError(f"cannot write results to {out}: {why}; choose another folder") from None
    if (out / "results.json").is_dir():
        raise ValueError(f"cannot write results to {out}: its results.json is a folder")


@contextmanager
def locked(out: Path, *, shared: bool = False) -> Iterator[None]:
    """Keep other processes out of the folder, but for those that also ask for it `shared`.

    It is made if need be. Raises ValueError if it cannot be, and InUse.
    """
    if not os.path.isdir(out):
        prepare_folder(out)
    with _changing:
        copies = _locks.setdefault(out.resolve(), [])
        descriptor = os.dup(copies[0]) if copies else _lock(out, shared)
        copies += [] if descriptor is None else [descriptor]
    try:
        yield
    finally:
        with _changing:
            if descriptor is not None and descriptor in copies:
                copies.remove(descriptor)
                os.close(descriptor)


def _lock(out: Path, shared: bool) -> int | None:
    """None where the file system has no locks."""
    with suppress(OSError), ExitStack() as on_failure:
        on_failure.callback(os.close, descriptor := os.open(out, os.O_RDONLY))
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUse(
                f"another run is writing to {out}; wait for it, or give this one a folder of its own "
                "with --out, --gemmcheck-out or out="
            ) from None
        on_failure.pop_all()
        return descriptor
    return None


def _leave_to_the_parent() -> None:
    for copies in _locks.values():
        while copies:
            os.close(copies.pop())
    _changing.release()


os.register_at_fork(before=_changing.acquire, after_in_parent=_changing.release, after_in_child=_leave_to_the_parent)


def verdict_files(out: Path) -> list[Path]:
    """The files in which a run has given its verdict."""
    found = []
    for path in filter(os.path.isfile, (out / name for name in FILES.values())):
        with suppress(OSError), path.open("rb") as file:
            found += [path] if _OURS.match(file.read(_HEAD)) else []
    return found


def remove_verdict(out: Path) -> None:
    """Remove an earlier verdict. A folder that another run has is left to it."""
    if verdict_files(out):
        with suppress(ValueError, OSError), locked(out):
            for path in verdict_files(out):
                path.unlink()
