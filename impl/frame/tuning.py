"""The choice of a config by timing."""

from collections.abc import Callable, Sequence
from statistics import median
from typing import TypeVar

import torch
import triton

from ..cuda.prepared import Prepared
from ..wgmma.estimate import by_promise, cycles
from . import repeats, tuning_cache
from .card import INTERPRETER, Card
from .config import Config
from .fixed import candidates, fixed_config, worth_timing
from .overlap import span_of
from .problem import Problem, ceil_div
from .tuning_cache import Key

Out = TypeVar("Out", torch.Tensor, list[torch.Tensor])

_ROUNDS = 3
MOST_TIMED = 4
_EVICTION_BYTES = 2**27  # over twice Hopper's L2
_LEAST_CALLS, _MOST_CALLS = 3, 8  # in one trial
_BRIEF_WORK = 2**35  # multiply-adds. In so short a call, how it overlaps the next one counts.
_HEAD_START = 30_000  # the cycles that the card idles for each of them, while the host enqueues it
_MARGIN = 0.96  # of the fixed config's time, which another must beat: timings vary by less
_LEAST_GAIN = 1e-3  # in ms for each call, since a stream's launches vary by nearly as much
_FEWEST_CYCLES = 7000  # by wgmma's estimate. No config gains that much on a shorter call.
_winners: dict[Key, Config] = {}


class Pin:
    """For a harness, which must judge every config that could win, and not only the one that does."""

    def __init__(self) -> None:
        self.place: int | None = None
        self.is_taken = False  # by any call since it was set

    def set(self, place: int | None) -> None:
        """Tuned calls take the config at this place among those that they would time. With None, they tune."""
        if place != self.place:
            self.place, self.is_taken = place, False
            repeats.forget()


PIN = Pin()


def tuned_config(
    op: str,
    problem: Problem,
    path: str,
    card: Card,
    out: Out,
    launch: Callable[[Config, Out], Prepared | None],
) -> Config:
    """The fastest candidate for calls like this one. `launch(config, output)` runs one trial."""
    configs, fixed = candidates(problem, path, card), fixed_config(op, problem, path, card)

    def shortlist() -> Sequence[Config]:
        if path == "wgmma":
            return list(dict.fromkeys([fixed, *by_promise(problem, card)]))[:MOST_TIMED]
        return worth_timing(problem, path, card)

    def time(listed: Sequence[Config]) -> Config:
        # Trials write elsewhere, so that no element of the result can come from one.
        scratch = [torch.empty_like(x) for x in out] if isinstance(out, list) else torch.empty_like(out)
        if path == "wgmma":
            return fastest_in_a_model(listed, problem, scratch, launch)
        return fastest(listed, lambda config: launch(config, scratch))

    if not configs[1:] or (path == "wgmma" and cycles(fixed, problem, card) < _FEWEST_CYCLES):
        return fixed
    return winner_for(key_of(op, problem, path, card), configs, card, shortlist, time) or fixed


def winner_for(
    key: Key,
    configs: Sequence[Config],
    card: Card,
    shortlist: Callable[[], Sequence[Config]],
    time: Callable[[Sequence[Config]], Config],
) -> Config | None:
    """The key's winner from memory, from disk, or by `time`. None if it is not known and cannot be timed now."""
    if PIN.place is not None:
        listed, PIN.is_taken = configs if card is INTERPRETER else shortlist(), True
        return listed[PIN.place % MOST_TIMED % len(listed)]
    if card is INTERPRETER:  # its timings mean nothing, so spread the keys over the configs
        return configs[int(key.digest(), 16) % len(configs)]
    if key in _winners:
        return _winners[key]
    winner = tuning_cache.load(key, configs)
    if winner is None:
        if torch.cuda.is_current_stream_capturing():  # timing would wait on work that is only recorded
            return None
        winner = time(shortlist())
        tuning_cache.store(key, winner)
    return _winners.setdefault(key, winner)


def key_of(op: str, problem: Problem, path: str, card: Card) -> Key:
    block = "/{}x{}".format(*problem.scale_block) if problem.scale_block else ""
    matrices, m, n = _outputs_of(problem, path)
    return Key(
        card=card.name,
        triton=triton.__version__,
        op=op,
        path=path,
        dtype=str(problem.a.tensor.dtype).removeprefix("torch.") + block,
        a_transposed=problem.a.transposed,
        b_transposed=problem.b.transposed,
        vector=problem.vector(path),
        matrices=matrices,
        m=m,
        n=n,
        k=_bucket(problem.k, least=64),
    )


def _outputs_of(problem: Problem, path: str) -> tuple[int, int, int]:
    """Their number, rows and columns, rounded up.

    A wgmma config wins by how its tiles share out among the processors, so there a key's calls have equally many.
    Ragged groups count as if each had the mean size.
    """
    count, rows, columns = problem.count, problem.mean_rows, problem.n
    if path != "wgmma":
        return _bucket(count, least=1), _bucket(rows, least=32), _bucket(columns, least=64)
    step = 16 if rows <= 256 else 64  # lower tiles are for short outputs
    return count, step * ceil_div(rows, step), 16 * ceil_div(columns, 16)


def fastest_in_a_model(
    configs: Sequence[Config], problem: Problem, scratch: Out, launch: Callable[[Config, Out], Prepared | None]
) -> Config:
    """Time calls as a model's layers make them: back to back, each on weights that are not in L2.

    The first config is the fixed one, and only a clearly faster one replaces it.
    """
    launches = {config: launch(config, scratch) for config in configs}
    evict = evictor(problem.a.tensor.device)
    addresses: list[int] = problem.addresses(scratch)
    copies: list[dict[int, torch.Tensor]] = _copies_of(problem.weights) if all(launches.values()) else []
    sets = [addresses, *([copy[i].data_ptr() if i in copy else x for i, x in enumerate(addresses)] for copy in copies)]
    is_brief = sum(x.count * x.mean_rows * x.n * x.k for x in problem.products) < _BRIEF_WORK
    calls = sets * ceil_div(_MOST_CALLS if is_brief else _LEAST_CALLS, len(sets))

    def before() -> None:
        evict()
        torch.cuda._sleep(_HEAD_START * len(calls))

    def trial(config: Config) -> None:
        if prepared := launches[config]:
            for own in calls:
                prepared.enqueue(*own)
        else:
            launch(config, scratch)

    return fastest(configs, trial, before, lambda time: min(_MARGIN * time, time - _LEAST_GAIN * len(calls)))


def _copies_of(weights: dict[int, torch.Tensor]) -> list[dict[int, torch.Tensor]]:
    """Of the memory that each spans, aligned as TMA needs. Large weights push themselves out of L2, and get none."""
    spans = {slot: b.detach().as_strided((span_of(b) // b.itemsize,), (1,)) for slot, b in weights.items()}
    count = min(_EVICTION_BYTES // max(sum(span.nbytes for span in spans.values()), 1), _MOST_CALLS - 1)
    return [{slot: span.clone() for slot, span in spans.items()} for _ in range(count)]


def evictor(device: torch.device | str) -> Callable[[], object]:
    """A read that empties L2."""
    return torch.zeros(_EVICTION_BYTES // 4, dtype=torch.float32, device=device).sum


def fastest(
    configs: Sequence[Config],
    trial: Callable[[Config], object],
    before: Callable[[], object] = lambda: None,
    favoured: Callable[[float], float] = lambda time: time,
) -> Config:
    """The config with the least median time, once the first's has been `favoured`.

    They take turns, so that a drifting clock favours none.
    """
    for config in configs:  # compile and load, untimed
        trial(config)
    timings = []
    for config in list(configs) * _ROUNDS:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        before()
        start.record()
        trial(config)
        end.record()
        timings.append((config, start, end))
    end.synchronize()
    times = {x: median(start.elapsed_time(end) for own, start, end in timings if own == x) for x in configs}
    times[configs[0]] = favoured(times[configs[0]])
    return min(times, key=times.__getitem__)


def _bucket(size: int, *, least: int) -> int:
    return max(least, 1 << (size - 1).bit_length())
