"""Imports for a fork server to make once, where each new process of a kernel would spend seconds on them.

Most of a library's import is that of torch's compiler. Only such parts of torch are taken: a library itself may start
CUDA, or register what it can register only once.
"""

import ctypes
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module

_PACKAGES = ("torch", "triton")
_FEWEST = 100  # modules
_NOT_INITIALISED = 3  # CUDA's error


class Imports:
    """Notes those that follow, in the order that they begin: torch's modules import each other in circles."""

    def __init__(self) -> None:
        self._names: dict[str, None] = {}
        self._settings = _settings()
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self._names[name] = None

    def worth_making_once(self) -> tuple[str, ...]:
        """None if the kernel has set a variable that they may read as they are imported."""
        names = tuple(name for name in self._names if name.partition(".")[0] in _PACKAGES and name in sys.modules)
        return names if len(names) >= _FEWEST and _settings() == self._settings else ()


def import_all(names: Iterable[str]) -> None:
    """Ends this process if its forks could no longer use a card."""
    for name in names:
        import_module(name)
    with suppress(OSError):  # there is no driver
        if names and ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())) != _NOT_INITIALISED:
            sys.exit("these imports start CUDA")


def _settings() -> set[object]:
    """torch sets the folder of a cache by itself."""
    named = (pair for pair in os.environ.items() if "TORCH" in pair[0] or "TRITON" in pair[0])
    return {pair for pair in named if not pair[0].endswith("_CACHE_DIR")}
