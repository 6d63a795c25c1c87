"""The least that a case can cost: build two operands, multiply them, and compare with fp64."""

import random
import time
from functools import partial
from multiprocessing.synchronize import Barrier

from ..workers import SPAWN, pool_of

_SECONDS = 5.0
_LARGEST = 300
_start_line: Barrier  # which a worker can be given only as it starts


def bare_rate(device: str, processes: int) -> float:
    """Cases a second, of so many processes at once."""
    with pool_of(processes, partial(_keep, SPAWN.Barrier(processes))) as pool:
        return sum(pool.map(_loop, [device] * processes))


def _keep(barrier: Barrier) -> None:
    global _start_line
    _start_line = barrier


def _loop(device: str) -> float:
    import torch

    torch.set_num_threads(1)

    def case() -> None:
        m, n, k = (random.randint(1, _LARGEST) for _ in range(3))
        a, b = (torch.randn(shape, dtype=torch.bfloat16, device=device) for shape in ((m, k), (k, n)))
        if not torch.allclose((a @ b).double(), a.double() @ b.double(), atol=1, rtol=0.02):
            raise AssertionError(f"torch.mm is wrong with m={m} n={n} k={k}")

    case()
    _start_line.wait(300)
    started, count = time.monotonic(), 0
    while (seconds := time.monotonic() - started) < _SECONDS:
        case()
        count += 1
    return count / seconds
