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
_before: dict[str, set[object]] = {"modules": set(), "settings": set()}


def mark() -> None:
    """Call it before the kernel is loaded."""
    _before.update(modules={*sys.modules}, settings=_settings())


def worth_importing() -> tuple[str, ...]:
    """None if the kernel has set a variable that they may read as they are imported."""
    new = ((name, module) for name, module in sys.modules.copy().items() if name not in _before["modules"])
    ours = ((name, getattr(module, "__spec__", None)) for name, module in new if name.partition(".")[0] in _PACKAGES)
    names = tuple(sorted(name for name, spec in ours if spec and spec.name == name and spec.has_location))
    return names if len(names) >= _FEWEST and _settings() == _before["settings"] else ()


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
