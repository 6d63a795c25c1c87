"""The least that a case can cost: build two operands, multiply them, and compare with fp64."""

import multiprocessing
import random
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier
from typing import Any

_SECONDS = 5.0
_LARGEST = 300


def bare_rate(device: str, processes: int) -> float:
    """Cases a second, of so many processes at once."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(processes, context) as pool:
        barrier: Any = manager.Barrier(processes)
        return sum(pool.map(_loop, [device] * processes, [barrier] * processes))


def _loop(device: str, barrier: Barrier) -> float:
    import torch

    torch.set_num_threads(1)

    def case() -> None:
        m, n, k = (random.randint(1, _LARGEST) for _ in range(3))
        a, b = (torch.randn(shape, dtype=torch.bfloat16, device=device) for shape in ((m, k), (k, n)))
        if not torch.allclose((a @ b).double(), a.double() @ b.double(), atol=1, rtol=0.02):
            raise AssertionError(f"torch.mm is wrong with m={m} n={n} k={k}")

    case()
    barrier.wait(300)
    started, count = time.monotonic(), 0
    while (seconds := time.monotonic() - started) < _SECONDS:
        case()
        count += 1
    return count / seconds
