"""Clocks: for the card's time, for the host's, and for what the card can do at best."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from .contestants import Call

_ROUNDS = 15
_LEAST_CALLS = 8  # in a graph
_EAGER_CALLS = 32  # too few to fill the queue of launches, which would make the host wait


@dataclass(frozen=True)
class Replay:
    run: Callable[[], object]
    calls: Sequence[Call]  # kept, since a graph knows their tensors by address alone


class Clock:
    """On a CPU it runs everything once, by the wall clock, which shows that the benchmark works and nothing more."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.real = device, device.type == "cuda"

    def record(self, calls: Sequence[Call]) -> Replay:
        """The calls in turn, as a CUDA graph. Their kernels must have been loaded."""
        if not self.real:
            return Replay(calls[0], calls[:1])
        graph, repeated = torch.cuda.CUDAGraph(), list(calls) * -(-_LEAST_CALLS // len(calls))
        with torch.cuda.graph(graph):
            for call in repeated:
                call()
        return Replay(graph.replay, repeated)

    def race(self, replays: Mapping[str, Replay]) -> dict[str, float]:
        """The median seconds of a call. The replays take turns, in changing order, since a card slows as it heats."""
        names = list(replays)
        seconds: dict[str, list[float]] = {name: [] for name in names}
        for turn in range(_ROUNDS if self.real and names else 1):
            for name in names if turn % 2 else reversed(names):
                seconds[name].append(self._time(replays[name].run) / len(replays[name].calls))
        return {name: statistics.median(own) for name, own in seconds.items()}

    def eager(self, call: Call) -> float:
        """The median seconds that the host spends in a call."""
        seconds = []
        for _ in range(_EAGER_CALLS if self.real else 1):
            started = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - started)
        if self.real:
            torch.cuda.synchronize()
        return statistics.median(seconds)

    def _time(self, run: Callable[[], object]) -> float:
        if not self.real:
            return self.eager(run)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        run()  # keeps the card busy while the host enqueues the timed one
        start.record()
        run()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3


@dataclass(frozen=True)
class Limits:
    """A second's worth of a large bf16 `torch.mm`, and of a large copy, whose reads and writes both count."""

    flops: float
    bytes: float

    @classmethod
    def measure(cls, clock: Clock) -> "Limits":
        side = 8192 if clock.real else 64
        a, b, out = (torch.randn(side, side, dtype=torch.bfloat16, device=clock.device) for _ in range(3))
        source = torch.randn(4 * side, side, device=clock.device)
        calls: dict[str, Call] = {
            "mm": partial(torch.mm, a, b.T, out=out),
            "copy": partial(torch.neg, source, out=torch.empty_like(source)),  # in a graph, copy_ can be far slower
        }
        for call in calls.values():
            call()
        seconds = clock.race({name: clock.record([call]) for name, call in calls.items()})
        return cls(2 * side**3 / seconds["mm"], 2 * source.nbytes / seconds["copy"])
