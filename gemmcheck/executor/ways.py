"""The ways to call a kernel on a GPU. Each yields one call's outputs after another, without end.

`call(tensors)` calls the kernel and returns copies of its outputs. `mine` holds the case's operands by name, and
`other` the same tensors with other contents. A right kernel gives the result for `mine` in every way.

Reproducers carry the source of these functions: each may refer only to `torch`, `triton`, `tl` and the others.
"""

from collections.abc import Callable, Iterator

import torch
import triton
import triton.language as tl
from torch import Tensor

Named = dict[str, Tensor]
Call = Callable[[Named], list[Tensor]]

NOT_CAPTURED = "the call cannot be captured in a CUDA graph"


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


def side_stream(call: Call, mine: Named, other: Named) -> Iterator[list[Tensor]]:
    """The operands get their values late, on a stream that the kernel was not warmed up on."""
    real = {name: bytes_of(tensor).clone() for name, tensor in mine.items()}
    seconds, stream = head_start(call, mine), lanes()[0]
    while True:
        overwrite(mine, other)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            hold_back(seconds)
            hold_up[(1,)]()
            overwrite(mine, real)
            outputs = call(mine)
        torch.cuda.synchronize()
        yield outputs


def two_streams(call: Call, mine: Named, other: Named) -> Iterator[list[Tensor]]:
    """Four calls are queued on each of two streams, and let go at the same moment."""
    seconds, streams = head_start(call, other), lanes()
    while True:
        torch.cuda.synchronize()
        with torch.cuda.stream(streams[0]):
            hold_back(min(4 * seconds, 0.05))
            hold_up[(1,)]()
        streams[1].wait_stream(streams[0])
        results = []
        for _ in range(4):
            with torch.cuda.stream(streams[1]):
                call(other)
            with torch.cuda.stream(streams[0]):
                results.append(call(mine))
        torch.cuda.synchronize()
        yield from results


def graph(call: Call, mine: Named, other: Named) -> Iterator[list[Tensor]]:
    """A graph is captured and replayed with other values and group sizes, and then replayed with these."""
    real = {name: bytes_of(tensor).clone() for name, tensor in mine.items()}
    stream, captured = lanes()[1], torch.cuda.CUDAGraph()
    overwrite(mine, other)
    for warm_up_on in (torch.cuda.current_stream(), stream):
        with torch.cuda.stream(warm_up_on):
            call(mine)
        torch.cuda.synchronize()
    try:
        with torch.cuda.stream(stream):
            captured.capture_begin()
            try:
                outputs = call(mine)
            finally:
                captured.capture_end()
    except Exception as error:
        raise NotImplementedError("the call cannot be captured in a CUDA graph") from error
    captured.replay()
    while True:
        overwrite(mine, real)
        captured.replay()
        yield [output.clone() for output in outputs]


@triton.jit(do_not_specialize=["size"])
def late_copy(to: tl.tensor, source: tl.tensor, size: tl.tensor) -> None:
    tl.extra.cuda.gdc_launch_dependents()
    hold_up()
    for first in range(tl.program_id(0) * 4096, size, tl.num_programs(0) * 4096):
        at = first + tl.arange(0, 4096)
        tl.store(to + at, tl.load(source + at, at < size), at < size)


def producer(call: Call, mine: Named, other: Named) -> Iterator[list[Tensor]]:
    """The kernel before lets a dependent launch start, and writes `a` only later.

    The other operands are ready, since kernels may fetch their weights before they wait.
    """
    name = max((name for name in mine if name.rstrip("0123456789") == "a"), key=lambda name: mine[name].numel())
    a = bytes_of(mine[name])
    real, seconds = a.clone(), head_start(call, mine)
    while True:
        overwrite({name: mine[name]}, other)
        hold_back(seconds)
        late_copy[(8,)](a, real, len(a))
        yield call(mine)


WAYS = {way.__name__: way for way in (side_stream, two_streams, graph, producer)}
