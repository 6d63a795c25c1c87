"""Run part of a call that is too large for Triton's interpreter: of a large grid, the last, middle and first programs.

After such a launch, memory may lack what the other programs would have written. So all that a later launch loads is
unknown, and that launch ends where an address, a mask or a branch depends on it. Up to there it does as on a GPU.
"""

import math
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NoReturn

import numpy as np
from triton.runtime import interpreter as it

from .host_reads import HostReads
from .taint import spread, taint, taint_kind, tainted

_MOST_PROGRAMS = 64
_ACCESSES_A_LAUNCH, _ACCESSES_A_CALL = 250, 1000
_ACCESSES = ("create_masked_load", "create_masked_store", "create_atomic_rmw", "create_atomic_cas")
_NEEDS_KNOWN_VALUES = re.compile("load|store|atomic|descriptor|block_ptr|advance|gather|histogram|assert|assume")
# The place of each argument that is only data.
_DATA = {
    "create_masked_load": 2,
    "create_atomic_rmw": 2,
    "create_descriptor_reduce": 2,
    **dict.fromkeys(("create_store", "create_masked_store", "create_tensor_pointer_store"), 1),
    **dict.fromkeys(("create_descriptor_store", "create_descriptor_scatter"), 1),
}


class _CutShort(BaseException):
    """Ends a launch."""


def _cut_short(*_: object) -> NoReturn:
    raise _CutShort


_UNKNOWN = taint_kind(_cut_short)


def sample_programs(stop: Callable[[], None]) -> tuple[list[set[tuple[int, int]]], Callable[[], None]]:
    """Returns a list, and a function that undoes this. `stop` is called where the rest of the call can show nothing.

    Once a launch has run in part, the list holds a set of the addresses that it stored to, each with its bits. That is
    emptied where the rest of the grid may matter to those, because of an atomic or another launch.
    """
    sampler = _Sampler(stop)
    return sampler.stored, sampler.undo


class _Sampler:
    def __init__(self, stop: Callable[[], None]) -> None:
        self.stored: list[set[tuple[int, int]]] = []
        self._stop, self._patches = stop, ExitStack()
        self._host = HostReads(self._on_read, self._stop_unless_judged)
        self._whole: tuple[int, ...] = ()  # the grid, if this launch runs part of it
        self._accesses: list[str] = []  # of this launch
        self._earlier_accesses = 0
        self._is_later = self._host_has_read = False
        self._is_judged = True

        self._hook(it.InterpretedFunction, "run", self._run)
        self._hook(it.InterpreterBuilder, "set_grid_dim", self._set_grid)
        self._hook(it.InterpreterBuilder, "set_grid_idx", self._set_index)
        for name in _ACCESSES:
            self._hook(it.InterpreterBuilder, name, partial(self._access, name))
        for name in dir(it.InterpreterBuilder):
            if name.startswith("create_"):
                self._hook(it.InterpreterBuilder, name, partial(self._operate, name))
        self._hook(it.ReduceScanOpInterface, "apply", partial(spread, _UNKNOWN))

    def undo(self) -> None:
        self._host.end()
        self._patches.close()

    def _hook(self, owner: type, name: str, hook: Callable[..., Any]) -> None:
        stock = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: hook(stock, *args, **kwargs))
        self._patches.callback(setattr, owner, name, stock)

    def _on_read(self) -> None:
        self._host_has_read = True
        self._stop_unless_judged()

    def _stop_unless_judged(self) -> None:
        if not self._is_judged:
            self._stop()

    def _run(self, run: Callable[..., Any], *args: Any, grid: Any, **kwargs: Any) -> Any:
        if self.stored:
            # What the host has read may have gone into the grid or the arguments.
            if self._host_has_read or not self._host.is_listening() or self._earlier_accesses > _ACCESSES_A_CALL:
                self._stop()
            self._is_later = True
        self._host.end()
        self._whole, self._accesses, result = (), [], None
        try:
            result = run(*args, grid=partial(self._fewer, grid), **kwargs)
        except _CutShort:
            self._is_judged = False
        self._earlier_accesses += len(self._accesses)
        if self._is_later or (self._whole and any("atomic" in name for name in self._accesses)):
            self._is_judged = False
        if not self._is_judged:
            self.stored[:] = [set()]
        if self.stored:
            self._host.begin()
        elif self._earlier_accesses > _ACCESSES_A_CALL:
            self._stop()
        return result

    def _fewer(self, given: Any, meta: dict[str, Any]) -> tuple[int, ...]:
        grid = (*(given(meta) if callable(given) else given), 1, 1)[:3]
        if math.prod(grid) <= _MOST_PROGRAMS:
            return grid
        self._whole, self.stored[:] = grid, [set()]
        return 3, 1, 1

    def _set_grid(self, set_grid: Callable[..., None], builder: Any, *grid: int) -> None:
        set_grid(builder, *(self._whole or grid))

    def _set_index(self, set_index: Callable[..., None], builder: Any, *index: int) -> None:
        set_index(builder, *([(n - 1) * (2 - index[0]) // 2 for n in self._whole] or index))

    def _access(self, name: str, access: Callable[..., Any], builder: Any, *args: Any, **kwargs: Any) -> Any:
        self._accesses.append(name)
        if len(self._accesses) > _ACCESSES_A_LAUNCH:
            _cut_short()
        if self._whole and not self._is_later and name == "create_masked_store":
            at, values, live = np.broadcast_arrays(*(handle.data for handle in args[:3]))
            live = live.astype(bool)
            bits = values[live].view(f"i{values.itemsize}")
            self.stored[0].update(zip(at[live].tolist(), bits.tolist(), strict=True))
        return access(builder, *args, **kwargs)

    def _operate(self, name: str, operation: Callable[..., Any], builder: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._is_later:
            return operation(builder, *args, **kwargs)
        deciding = [x for at, x in enumerate((*args, *kwargs.values())) if at != _DATA.get(name)]
        if _NEEDS_KNOWN_VALUES.search(name) and tainted(_UNKNOWN, deciding):
            _cut_short()
        result = spread(_UNKNOWN, operation, builder, *args, **kwargs)
        # A load from unmapped memory has a taint of its own, which comes first.
        is_new = name in _ACCESSES and isinstance(result, it.TensorHandle) and type(result.data) is np.ndarray
        return taint(_UNKNOWN, result) if is_new else result
