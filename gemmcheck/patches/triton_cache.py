"""Triton's cache on disk, as many processes share it and as CI carries it from one run to the next."""

import fcntl
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from triton import knobs
from triton.runtime.cache import FileCacheManager


class _Claims(threading.local):
    on_miss: Callable[[Callable[[], Any]], Any] | None = None
    held: IO[bytes] | None = None  # one at most, so that no two processes can wait for each other

    def release(self) -> None:
        if self.held:
            self.held.close()
        self.held = None


_claims = _Claims()


def share_the_cache() -> None:
    """A cache manager of the user's own is left in place."""
    knobs.cache.manager_class = knobs.cache.manager_class or SharedCache


@contextmanager
def compiling_once(on_miss: Callable[[Callable[[], Any]], Any]) -> Iterator[None]:
    """Meanwhile this thread compiles only what no other process is compiling, and waits for the rest.

    `on_miss` is called for each specialisation that is not on disk, and must call the wait that it is given.
    """
    _claims.on_miss = on_miss
    try:
        yield
    finally:
        _claims.on_miss = None
        _claims.release()


def _locked(path: Path) -> IO[bytes]:
    """The open file, which holds the lock until it is closed or its process dies."""
    with ExitStack() as on_failure:
        fcntl.flock(file := on_failure.enter_context(path.open("ab")), fcntl.LOCK_EX)
        on_failure.pop_all()
        return file


class SharedCache(FileCacheManager):  # type: ignore[misc]
    def get_group(self, filename: str) -> dict[str, str] | None:
        _claims.release()  # a compilation that failed still has its claim
        if (group := self._whole(filename)) or not (_claims.on_miss and self.lock_path):
            return group
        with suppress(OSError):  # a file system with no locks costs only a second compilation
            _claims.held = _claims.on_miss(lambda: _locked(Path(self.lock_path)))
        if group := self._whole(filename):
            _claims.release()
        return group

    def put_group(self, filename: str, group: dict[str, str]) -> Any:
        try:
            return super().put_group(filename, group)
        finally:
            _claims.release()

    def _whole(self, filename: str) -> dict[str, str] | None:
        """Triton lists an entry's files by absolute path, and takes one that lacks some of them for a hit."""
        folder = Path(self.cache_dir)
        try:
            listed = json.loads((folder / f"__grp__{filename}").read_bytes())["child_paths"]
            paths = {name: folder / Path(path).name for name, path in listed.items()}
            whole = all(path.stat().st_size for path in paths.values())
        except (OSError, ValueError, LookupError):
            return None
        return {name: str(path) for name, path in paths.items()} if whole else None
