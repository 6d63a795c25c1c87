"""Compile and judge every call on all cores, since a wrong result may be quick. Then time them in one process."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from unittest import mock

import torch

from gemmcheck.impl.frame import tuning_cache

from .contestants import CONTESTANTS, UnsupportedError, precision_of
from .inputs import Inputs
from .pool import Failed, Pool
from .results import TUNED, Timed
from .rows import Row
from .timing import Clock

_CHECK_SECONDS, _TIME_SECONDS = 90, 30  # after which a task is taken to hang
_MOST_KEPT_BYTES = 2**30  # by a process that shares the card

_clock = cache(Clock)


def _begin() -> None:
    """Winners stay in memory: one that was timed on a shared card, or in an earlier run, must reach nobody."""
    torch.set_num_threads(1)
    mock.patch.multiple(tuning_cache, load=lambda *_: None, store=lambda *_: None).start()


def check_all(rows: Sequence[Row], names: Sequence[str], device: str, jobs: int) -> dict[Row, dict[str, str]]:
    """For each row, why some contestants do not count. This fills the compilers' caches on disk."""
    pairs = [(row, name) for name in CONTESTANTS if name in names for row in rows]
    with Pool(jobs, _CHECK_SECONDS, _begin) as pool:
        answers = pool.map(partial(check, row, name, device) for row, name in pairs)
    left_out: dict[Row, dict[str, str]] = {row: {} for row in rows}
    for (row, name), answer in zip(pairs, answers, strict=True):
        if answer:
            left_out[row][name] = answer.why if isinstance(answer, Failed) else answer
    return left_out


def check(row: Row, name: str, device: str) -> str:
    """Why the contestant does not count on the row, if it does not.

    Normal values show a loss of precision. Exact ones show a missing term, which the bound at a long K would hide.
    """
    clock = _clock(device)
    try:
        for exact in (False, True):
            inputs = Inputs(row, clock.device, exact=exact, rotate=False)
            (call,) = inputs.calls(CONTESTANTS[name])
            if fault := inputs.fault(partial(clock.replayed, call) if exact else call, precision_of(name, row)):
                return f"it is wrong{' in a graph, on exact values' * exact}: {fault}"
            del inputs, call
    except UnsupportedError as error:
        return str(error)
    finally:
        if clock.real and torch.cuda.memory_reserved() > _MOST_KEPT_BYTES:
            torch.cuda.empty_cache()
    return ""


def timer() -> Pool:
    return Pool(1, _TIME_SECONDS, _begin)


def time_all(
    pool: Pool, left_out: Mapping[Row, Mapping[str, str]], names: Sequence[str], device: str
) -> Iterator[Timed]:
    """If a race fails, each contestant runs alone, and those that then pass race again."""
    for row, known in left_out.items():
        out = dict(known)

        def race(among: Sequence[str], row: Row = row, out: dict[str, str] = out) -> Timed | Failed:
            return pool.run(partial(_time, row, [name for name in among if name not in out], device))

        if isinstance(timed := race(names), Failed):
            out |= {name: alone.why for name in names if isinstance(alone := race([name]), Failed)}
            if isinstance(timed := race(names), Failed):
                out, timed = dict.fromkeys(names, timed.why) | out, _untimed(row)
        timed.left_out |= out
        yield timed


def _time(row: Row, names: Sequence[str], device: str) -> Timed:
    clock, timed = _clock(device), _untimed(row)
    inputs = Inputs(row, clock.device, rotate=clock.real)
    calls = {name: inputs.calls(CONTESTANTS[name]) for name in names}
    # Alone on the card, tuning may pick another config than the one that was judged.
    if TUNED in calls and (fault := inputs.fault(calls[TUNED][0])):
        timed.left_out[TUNED] = f"it is wrong: {fault}"
        del calls[TUNED]
    timed.card, timed.eager = clock.race(calls)
    return timed


def _untimed(row: Row) -> Timed:
    return Timed(row.number, row.kind, str(row), 2 * row.case.batch * sum(map(math.prod, row.case.products)))
