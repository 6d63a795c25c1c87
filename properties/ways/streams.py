"""What the ways use to time work on a stream. Triton kernels belong here, since a way's own file cannot load Triton.

Reproducers carry the source of these functions: each may refer only to `torch`, `triton`, `tl` and the others.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..memory.named import Named
from .base import Call


def bytes_of(tensor: Tensor) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def overwrite(tensors: Named, contents: Named) -> None:
    for name, tensor in tensors.items():
        bytes_of(tensor).copy_(bytes_of(contents[name]))
        torch.autograd.graph.increment_version(tensor)


def head_start(call: Call, tensors: Named) -> float:
    """Warm the kernel up, and say for how many seconds a stream must be held back to let the host get ahead."""
    import time

    for _ in range(2):
        torch.cuda.synchronize()
        started = time.perf_counter()
        call(tensors)
    return min(3 * (time.perf_counter() - started) + 0.001, 0.05)


def lanes() -> tuple[torch.cuda.Stream, torch.cuda.Stream]:
    """Always the same two streams, since the allocator keeps memory for each that it has seen."""
    if not vars(lanes):
        vars(lanes)["made"] = torch.cuda.Stream(), torch.cuda.Stream()
    return vars(lanes)["made"]  # type: ignore[no-any-return]


def hold_back(seconds: float) -> None:
    """Stop the current stream. The driver sleeps on the host, which leaves the card to other processes."""
    import ctypes

    stream, microseconds = map(ctypes.c_void_p, (torch.cuda.current_stream().cuda_stream, int(1e6 * seconds)))
    if status := ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(stream, ctypes.CDLL(None).usleep, microseconds):
        raise RuntimeError(f"CUDA error: cuLaunchHostFunc failed with {status}")


@triton.jit
def hold_up() -> None:
    """Keep a stream busy while all that was queued beside it starts, however late this process's turn on the card came.

    By the card's own timer: `torch.cuda._sleep` counts one processor's cycles, and may resume on another.
    """
    now = tl.extra.cuda.globaltimer()
    deadline = now + 300_000  # nanoseconds
    while now < deadline:
        now = tl.extra.cuda.globaltimer()


@triton.jit(do_not_specialize=["size"])
def late_copy(to: tl.tensor, source: tl.tensor, size: tl.tensor) -> None:
    tl.extra.cuda.gdc_launch_dependents()
    hold_up()
    for first in range(tl.program_id(0) * 4096, size, tl.num_programs(0) * 4096):
        at = first + tl.arange(0, 4096)
        tl.store(to + at, tl.load(source + at, at < size), at < size)


KERNELS = (hold_up, late_copy)
