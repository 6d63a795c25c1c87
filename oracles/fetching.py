"""Read from a card with few waits. On one that processes share, each wait lasts while all the others have a turn."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from .fusing import fuser_on


def fetch(tensors: Iterable[Tensor]) -> Callable[[], list[Tensor]]:
    """Start to copy tensors to the host. Call the result once for the copies: it is quick after any other wait.

    Call it or drop it before a kernel runs. To free pinned memory once a kernel has crashed aborts the process.
    """
    given = [tensor.detach() for tensor in tensors]
    pinned = {at: _start_copying(x) for at, x in enumerate(given) if x.is_cuda}

    def copies() -> list[Tensor]:
        for card in {x.device for x in given if x.is_cuda}:
            torch.cuda.current_stream(card).synchronize()
        return [pinned.pop(at).clone() if x.is_cuda else x for at, x in enumerate(given)]

    return copies


def _start_copying(x: Tensor) -> Tensor:
    """By a kernel, if that can be. The card's copy engine would end this process's turn, and so cost a wait itself."""
    fuser = fuser_on(x.device) if x.dtype in (torch.bool, torch.float64) else None
    return fuser.to_host(x) if fuser else x.contiguous().to("cpu", non_blocking=True)
