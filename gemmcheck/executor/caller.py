"""What a kernel's caller still holds after a call, and may rely on: its arguments, and the results of earlier calls."""

from collections import deque
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from ..outcome import Kind, Outcome
from ..properties.memory.guards import Guarded

_CALLS_HELD = 8
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def changed_view(given: Mapping[str, Tensor], originals: Mapping[str, Tensor]) -> Outcome | None:
    """A fault, if the kernel has transposed, resized or replaced one of its arguments in place."""
    for name, tensor in given.items():
        original = originals[name]
        untouched = tensor.dtype == original.dtype and tensor.is_set_to(original)
        if not untouched and _view_of(tensor) != _view_of(original):
            now, was = (f"{x.dtype} {list(x.shape)} with strides {list(x.stride())}" for x in (tensor, original))
            change = "lies at another address" if now == was else f"is {now}, where it was {was}"
            return Outcome(Kind.CHANGED_VIEW, name, f"after the call, {name} {change}")
    return None


def _view_of(tensor: Tensor) -> tuple[object, ...]:
    """Without the strides that lead to no element."""
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.shape, tensor.dtype, tensor.numel() and (strides, tensor.data_ptr())


class HeldResults:
    """The results of the latest few calls of a case, each with its address; and the arguments of all."""

    def __init__(self) -> None:
        self._calls: deque[list[tuple[Tensor, int]]] = deque(maxlen=_CALLS_HELD)
        self._copies: list[tuple[Tensor, Tensor]] = []
        self._views: dict[int, tuple[Tensor, Tensor]] = {}

    def view_of(self, tensor: Tensor) -> Tensor:
        """What the kernel gets in an operand's place, the same object each time. The original stays to compare with."""
        if id(tensor) not in self._views:
            self._views[id(tensor)] = tensor, tensor.detach()
        return self._views[id(tensor)][1]

    def forget_views(self) -> None:
        self._views.clear()

    def add(self, outputs: Iterable[Tensor], operands: list[Guarded]) -> Outcome | None:
        """A fault, if one lies where a held one does. One that is part of an operand is the caller's own memory."""
        new = [(x, x.data_ptr()) for x in outputs if x.numel()]
        for start, size in [(x.memory.data_ptr(), x.nbytes) for x in operands]:
            new = [(x, address) for x, address in new if not 0 <= address - start < size]
        if {address for _, address in new} & {address for call in self._calls for _, address in call}:
            return self._fault("the result lies in the same memory as that of an earlier call")
        self._calls.append(new)
        return None

    def copy(self) -> None:
        self._copies = [(x, x.detach().clone()) for call in self._calls for x, _ in call]

    def overwritten(self) -> Outcome | None:
        """A fault, if any has changed since `copy`."""
        try:
            if all(torch.equal(bits_of(x), bits_of(copy)) for x, copy in self._copies):
                return None
        except RuntimeError as error:  # the CUDA graphs of torch.compile take their earlier results back
            if "overwritten" not in str(error):
                raise
        return self._fault("the call changed the result that an earlier call had returned")

    def _fault(self, detail: str) -> Outcome:
        self._calls.clear()
        return Outcome(Kind.OVERWRITTEN, detail=detail)


def bits_of(tensor: Tensor) -> Tensor:
    return tensor.detach().resolve_neg().view(_INTEGERS[tensor.itemsize])
