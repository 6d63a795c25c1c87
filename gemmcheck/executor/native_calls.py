"""See whether a call leaves Python for any code but torch's. No torch mode sees a call into an extension."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from ..properties.memory.torch_ops import name_of
from .branches import is_the_kernels

_NO_KERNELS = {*sys.stdlib_module_names, "None", "torch", "numpy", "optree", "msgspec"}
# What these run cannot be told from a kernel of the target's own, and a profiler would slow them down.
_COMPILERS = ("triton.runtime", "torch._dynamo.eval_frame", "torch._inductor")
# By these, a tensor's memory reaches ctypes, CuPy, Numba and the like.
_LENDING = {"data_ptr", "numpy", "_to_dlpack", "__dlpack__", "__array__", "__cuda_array_interface__"}


class NativeCalls:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.ran = False  # an extension or a custom op has, or may have
        self.lent = False  # the kernel has asked where a tensor lies

    @contextmanager
    def watching(self) -> Iterator[None]:
        """A thread has one profiler. If that is another's, it stays."""
        self.ran |= sys.getprofile() is not None
        if not self.ran:
            sys.setprofile(self.note)
        try:
            yield
        finally:
            if sys.getprofile() == self.note:
                sys.setprofile(None)

    def note(self, frame: FrameType, event: str, function: Any) -> None:
        home = str(frame.f_globals.get("__name__"))
        if event == "c_call":
            self.ran |= str(function.__module__).partition(".")[0] not in _NO_KERNELS
            self.lent |= function.__name__ in _LENDING and is_the_kernels(home)
        elif event == "call":
            name = frame.f_code.co_name
            is_an_op = home == "torch._ops" and name == "__call__"
            self.ran |= home.startswith(_COMPILERS) or (is_an_op and "::" in name_of(frame.f_locals.get("self")))
            self.lent |= name in _LENDING
        if self.ran:
            sys.setprofile(None)
