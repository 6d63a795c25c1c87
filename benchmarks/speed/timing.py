"""The clock: a call's time on the card, by graph replay, and its time when called eagerly."""

import gc
import math
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from random import Random
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import torch

from .contestants import Call

_RUN_SECONDS = 1e-3  # of one contestant's turn, so that its start and end count for little
_LEAST_EAGER_CALLS = 4  # in a turn, since the host's time for the first overlaps nothing
_LEAST_TURNS, _MOST_TURNS = 5, 25

Replay = Callable[[], object]
_Turn = dict[str, float]


class Times(NamedTuple):
    """The seconds of one call, by contestant."""

    card: dict[str, float]
    eager: dict[str, float]


class Clock:
    """On a CPU it runs everything once, by the wall clock, which shows that the benchmark works and nothing more."""

    def __init__(self, device: str = "cuda", run_seconds: float = _RUN_SECONDS) -> None:
        self.real, self._run_seconds = device == "cuda", run_seconds
        self.device = torch.device("cuda", torch.cuda.current_device()) if self.real else torch.device(device)
        if self.real:
            self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self._first_graph: object = None  # kept, since a pool cannot be used again once all its graphs have gone

    def race(self, calls: Mapping[str, Sequence[Call]], *, seconds: float = 0.14, eager: bool = True) -> Times:
        """Each contestant goes through its calls. They take turns for about `seconds`, and at least five times."""
        if not (self.real and calls):
            once = {name: self._wall(own[:1]) for name, own in calls.items()}
            return Times(once, dict(once))
        gc.disable()  # it would stall a run, and may not free a graph during a capture
        try:
            for own in calls.values():
                self._wall(own[:1])  # which loads and tunes
            rough = {name: self._wall(own) for name, own in calls.items()}
            # Graphs are equally long, so that none spreads the cost of its launch over more calls.
            card = self._on_the_card(
                {x: _repeated(calls[x], self._run_seconds / min(rough.values())) for x in calls}, 0.6 * seconds
            )
            runs = {
                name: _repeated(own, max(self._run_seconds / rough[name], _LEAST_EAGER_CALLS))
                for name, own in calls.items()
            }
            orders = _orders(list(calls), 0.4 * seconds / sum(rough[name] * len(runs[name]) for name in calls))
            return Times(card, _typical([{x: self._wall(runs[x]) for x in order} for order in orders]) if eager else {})
        finally:
            gc.enable()

    def replayed(self, call: Call) -> Any:
        """The call's result from a graph. Work that escapes the capture, and so would not be timed, is missing."""
        if not self.real:
            return call()
        results = []
        replay = self._record([lambda: results.append(call())])
        for output in results[-1] if isinstance(results[-1], list) else results[-1:]:
            output.fill_(math.nan)
        replay()
        torch.cuda.synchronize()
        return results[-1]

    def _on_the_card(self, runs: Mapping[str, Sequence[Call]], seconds: float) -> dict[str, float]:
        replays = {name: self._record(run) for name, run in runs.items()}
        one_turn = len(replays) * self._wall(list(replays.values()))  # a graph's first launch also uploads it
        orders = _orders(list(runs), seconds / one_turn)
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(len(orders) * len(runs) + 1)]
        replays[orders[0][-1]]()  # keeps the card busy while the host gets ahead
        marks[0].record()
        for name, mark in zip((name for order in orders for name in order), marks[1:], strict=True):
            replays[name]()
            mark.record()
        torch.cuda.synchronize()
        spans = (start.elapsed_time(end) / 1e3 for start, end in pairwise(marks))
        return _typical([{name: next(spans) / len(runs[name]) for name in order} for order in orders])

    def _record(self, calls: Sequence[Call]) -> Replay:
        """The caller keeps the calls, since a graph knows their tensors by address alone."""
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            self._wall(calls[:1])  # a library may set up a workspace for each stream
            graph.capture_begin(pool=self._pool)  # torch.cuda.graph would empty the allocator's cache
            try:
                for call in calls:
                    call()
            finally:
                graph.capture_end()
        self._first_graph = self._first_graph or graph
        return graph.replay

    def _wall(self, calls: Sequence[Call]) -> float:
        """The seconds for each of some calls, made back to back with one wait at the end."""
        wait = torch.cuda.synchronize if self.real else lambda: None
        wait()
        started = time.perf_counter()
        for call in calls:
            call()
        wait()
        return (time.perf_counter() - started) / len(calls)


def _repeated(calls: Sequence[Call], least: float) -> list[Call]:
    """Whole rotations, so that a run starts with the weights that were used longest ago."""
    return list(calls) * math.ceil(least / len(calls))


def _orders(names: list[str], turns: float) -> list[list[str]]:
    """One for each turn. They differ, since a kernel inherits the heat and the cache that the one before it left."""
    random = Random(0)
    return [random.sample(names, len(names)) for _ in range(min(max(int(turns), _LEAST_TURNS), _MOST_TURNS))]


def _typical(turns: Sequence[_Turn]) -> dict[str, float]:
    """Medians, with each time taken relative to its turn's, so that a clock which drifts favours nobody."""
    paces = [geometric_mean(turn.values()) for turn in turns]
    shares = {name: median(turn[name] / pace for turn, pace in zip(turns, paces, strict=True)) for name in turns[0]}
    return {name: share * median(paces) for name, share in shares.items()}
