"""Notice when a call's Python learns anything from the values in a tensor, as by `item` or `nonzero`."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from .dispatch_modes import spare_the_import

_TELLING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_UNDISPATCHED = ("tolist", "numpy", "__dlpack__")
_HUGE = 2**24  # elements


class HostReads(TorchDispatchMode):
    """Calls `on_read` before each such op, and `on_work` before any other that goes through a huge tensor."""

    def __init__(self, on_read: Callable[[], None], on_work: Callable[[], None]) -> None:
        super().__init__()
        self._on_read, self._on_work, self._seen, self._patches = on_read, on_work, 0, ExitStack()

    def begin(self) -> None:
        """It goes beneath the call's own modes, which may end before it does."""
        self._beneath_other_modes(self)
        self._patches.callback(self._beneath_other_modes)
        for name in _UNDISPATCHED:
            self._patches.enter_context(mock.patch.object(torch.Tensor, name, self._told(getattr(torch.Tensor, name))))

    def end(self) -> None:
        self._patches.close()

    def is_listening(self) -> bool:
        """A mode is deaf inside a custom op, and may be dropped by whatever it began within."""
        before = self._seen
        torch.ops.aten.empty.memory_format([0])
        return self._seen > before

    def _beneath_other_modes(self, *lowest: TorchDispatchMode) -> None:
        modes = [_pop_mode() for _ in range(torch._C._len_torch_dispatch_stack())]
        for mode in (*lowest, *(x for x in reversed(modes) if x is not self)):
            _push_mode(mode)

    def _told(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def telling(*args: Any, **kwargs: Any) -> Any:
            self._on_read()
            return method(*args, **kwargs)

        return telling

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._seen += 1
        if func.namespace != "aten" or _TELLING.intersection(func.tags):
            self._on_read()
        with self:  # in inference mode, an op that is made of others arrives whole
            if (result := func.decompose(*args, **kwargs or {})) is not NotImplemented:
                return result
        is_free = func.is_view or "empty" in func.name()
        if not is_free and any(isinstance(x, torch.Tensor) and x.numel() > _HUGE for x in args):
            self._on_work()
        return func(*args, **kwargs or {})


spare_the_import(HostReads)
