"""What a fork server does once, where each new process of a kernel would spend seconds on it.

Most of a library's import is that of torch's compiler. Only such parts of torch are taken: a library itself may start
CUDA, or register what it can register only once.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

_PACKAGES = ("torch", "triton")
_NOT_INITIALISED = 3  # CUDA's error
# What every process would import by the end of its first case.
_ALWAYS = ("numpy.random", "torch.utils._device")
_ON_A_GPU = (
    *("cuda.bindings.driver", "cuda.bindings.nvrtc", "triton.language.extra.cuda.libdevice"),
    *("triton.tools.tensor_descriptor", "triton.experimental.gluon.nvidia.hopper"),
)


@contextmanager
def preparing_launches() -> Iterator[None]:
    """Meanwhile a thread does what is mostly waiting. It has ended before anything forks."""
    import triton

    compiles = not triton.knobs.runtime.interpret
    (thread := threading.Thread(target=_look_at_triton if compiles else None)).start()
    try:
        yield
        for name in (*_ALWAYS, *_ON_A_GPU * compiles):
            with suppress(ImportError):
                import_module(name)
    finally:
        thread.join()


def _look_at_triton() -> None:
    """Triton keeps these from its first launch: a hash of all its files, and what two programs print.

    None starts CUDA. If one fails, so will that launch, which can say why.
    """
    from triton import knobs
    from triton.runtime import build, cache

    with suppress(Exception):
        cache.triton_key()
        build.platform_key()
        knobs.nvidia.ptxas  # noqa: B018 (it runs the program, for its version)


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
        return names if _settings() == self._settings else ()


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
