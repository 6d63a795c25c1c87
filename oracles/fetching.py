"""Read from a card with few waits. On one that processes share, each wait lasts while all the others have a turn."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor


def fetch(tensors: Iterable[Tensor]) -> Callable[[], list[Tensor]]:
    """Start to copy tensors to the host. Call the result once for the copies: it is quick after any other wait.

    Call it or drop it before a kernel runs. To free pinned memory once a kernel has crashed aborts the process.
    """
    given = [tensor.detach() for tensor in tensors]
    pinned = {at: x.contiguous().to("cpu", non_blocking=True) for at, x in enumerate(given) if x.is_cuda}

    def copies() -> list[Tensor]:
        for card in {x.device for x in given if x.is_cuda}:
            torch.cuda.current_stream(card).synchronize()
        return [pinned.pop(at).clone() if x.is_cuda else x for at, x in enumerate(given)]

    return copies
