"""A short cut for a call like an earlier one: its checks, its path and its config would all come out the same.

Only launches of CUDA C++ are kept. Triton's take the host longer than the steps that this saves.
"""

from collections.abc import Callable, Hashable, Sequence

import torch

from .problem import VECTOR_BYTES

# Enqueues a kernel on the output and the operands.
Repeat = Callable[..., None]

_MOST_KINDS = 4096
_known: dict[Hashable, Repeat] = {}


def kind_of(op: str, tensors: Sequence[torch.Tensor], path: object, tuned: object, config: object) -> Hashable | None:
    """All that those steps depend on, of tensors that are not yet checked. None if the call must take them all."""
    if config is not None or type(tuned) is not bool or not (path is None or type(path) is str):
        return None
    kind: list[Hashable] = [op, path, tuned]
    try:
        for x in tensors:
            if x.is_neg():
                return None
            kind += x.shape, x.stride(), x.dtype, x.device, x.data_ptr() % VECTOR_BYTES
    except RuntimeError:  # a nested tensor has no shape, and a sparse one no address
        return None
    return tuple(kind) if _is_on_the_current_card(tensors[0]) else None


def _is_on_the_current_card(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda and tensor.get_device() == torch._C._cuda_getDevice()


def recall(kind: Hashable | None) -> Repeat | None:
    return _known.get(kind)


def remember(kind: Hashable | None, repeat: Repeat, tuned: bool) -> None:
    """During a capture, a tuned call may have had the fixed config."""
    if kind is None or (tuned and torch.cuda.is_current_stream_capturing()):
        return
    if len(_known) >= _MOST_KINDS:
        _known.clear()
    _known[kind] = repeat
