"""Keep the kernel's global settings, such as flushing subnormals to zero, from the code that builds and judges."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import torch
from torch.utils._python_dispatch import _pop_mode, _push_mode

from ..patches.host_reads import HostReads

_AS_SHIPPED = frozenset(torch.library._impls)
_LIBM = ctypes.CDLL("libm.so.6")
_DEFAULT_FLOATING_POINT = ctypes.c_void_p(-1)  # FE_DFL_ENV
# How to read each setting, how to write it, and what the harness needs. Other threads have arithmetic of their own.
_SETTINGS: list[tuple[Callable[[], Any], Callable[[Any], Any], Any]] = [
    (torch.get_default_dtype, torch.set_default_dtype, torch.float32),
    (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode, 0),
    (torch.get_num_threads, torch.set_num_threads, 1),
    *((partial(torch.is_autocast_enabled, x), partial(torch.set_autocast_enabled, x), False) for x in ("cpu", "cuda")),
]


class GlobalState:
    """Whatever is set outside `set_aside`, or inside `restored`, is the kernel's."""

    def __init__(self) -> None:
        self._floating_point = ctypes.create_string_buffer(64)  # a fenv_t: the rounding, and what is flushed
        self._undo: list[Callable[[], object]] = []

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        self._save()
        try:
            yield
        finally:
            self._restore()

    @contextmanager
    def restored(self) -> Iterator[None]:
        self._restore()
        try:
            yield
        finally:
            self._save()

    def _save(self) -> None:
        _LIBM.fegetenv(self._floating_point)
        _LIBM.fesetenv(_DEFAULT_FLOATING_POINT)
        for read, write, needed in _SETTINGS:
            if (value := read()) != needed:
                write(needed)
                self._undo.append(partial(write, value))
        for _ in range(torch._C._len_torch_function_stack()):  # the default device is such a mode
            self._undo.append(partial(torch._C._push_on_torch_function_stack, torch._C._pop_torch_function_stack()))
        for _ in range(torch._C._len_torch_dispatch_stack()):
            if not isinstance(mode := _pop_mode(), HostReads):  # which is the harness's, and ends with the call
                self._undo.append(partial(_push_mode, mode))

    def _restore(self) -> None:
        while self._undo:
            self._undo.pop()()
        _LIBM.fesetenv(self._floating_point)


def replaced_ops(device: str) -> tuple[str, ...]:
    """torch's own ops that Python code has since registered other kernels for. Those cannot be set aside."""
    return _replaced_ops(device, len(torch.library._impls))


@lru_cache(maxsize=1)
def _replaced_ops(device: str, _registrations: int) -> tuple[str, ...]:
    keys = (key.split("/") for key in torch.library._impls - _AS_SHIPPED if key.endswith(f"/{device.upper()}"))
    return tuple(sorted(name for namespace, name, _ in keys if namespace == "aten"))


def is_flushing() -> bool:
    """Whether this thread's arithmetic flushes subnormals to zero."""
    return sys.float_info.min / 2 == 0
