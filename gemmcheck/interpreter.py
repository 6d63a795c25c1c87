"""What a reproducer imports if its fault was found under Triton's interpreter. Import it before Triton.

With a GPU it changes nothing, and `DEVICE` is "cuda". Without one, or where TRITON_INTERPRET=1 is set, it switches the
interpreter on with the repairs that the search had, and `DEVICE` is "cpu".
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .patches.access_checks import check_accesses
from .patches.dynamo import mend_tracing
from .patches.interpreter import mend_interpreter
from .properties.memory.pages import fenced, place, poison

__all__ = ["DEVICE", "allow_compile", "huge_empty", "run_few_programs", "stray_accesses"]

DEVICE = "cuda" if os.environ.get("TRITON_INTERPRET") != "1" and torch.cuda.is_available() else "cpu"
_GUARD = 2**20

if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"
    mend_interpreter()


def allow_compile() -> None:
    """Let `torch.compile` call an interpreted kernel."""
    if DEVICE == "cpu":
        mend_tracing()


def huge_empty(size: int, dtype: torch.dtype, device: str) -> torch.Tensor:
    """`torch.empty`. On a CPU it lies between unmapped pages, and takes no memory until it is written."""
    if device != "cpu":
        return torch.empty(size, dtype=dtype, device=device)
    return place(fenced(size * dtype.itemsize, device, False), 0, (size,), (1,), 0, dtype)


def run_few_programs(last_words: str) -> None:
    """Interpret only a few programs of a large grid. Where those cannot show a fault, print the words and exit."""

    def stop() -> None:
        print(last_words, flush=True)
        os._exit(0)

    if DEVICE == "cpu":
        from .patches.sampling import sample_programs  # which imports Triton

        sample_programs(stop)


@contextmanager
def stray_accesses(*writable: str, **operands: torch.Tensor) -> Iterator[dict[str, Any]]:
    """Once it ends, the dict has the interpreter's first stray "read" and "write", and its first false "hint".

    It watches the storage of each operand, and the memory around each new tensor.
    """
    watch, _, strays = check_accesses()
    for name, x in operands.items():
        watch(name, x, torch.empty(0, dtype=torch.uint8).set_(x.untyped_storage()), name in writable)

    class WatchNewTensors(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            x = func(*args, **(kwargs or {}))
            kind = "full" if func is torch.tensor else func.__name__.removeprefix("new_").partition("_")[0]
            if kind not in ("empty", "zeros", "full") or not x.numel():
                return x
            memory = poison(x.untyped_storage().nbytes() + 2 * _GUARD, x.device)
            guarded = place(memory, _GUARD, x.shape, x.stride(), 0, x.dtype)
            watch("an allocation", guarded, memory, True)
            return guarded if "empty" in func.__name__ else guarded.copy_(x)

    found: dict[str, Any] = {}
    with WatchNewTensors():
        yield found
    found |= {what: about for what, *about in strays}
