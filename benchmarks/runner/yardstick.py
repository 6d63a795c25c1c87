"""How fast the cores are today. Rented hosts of one name differ, and a run is bound by its cores."""

import statistics
import timeit

from ..workers import pool_of

_TURNS = 10**6


def nanoseconds_a_turn(processes: int) -> float:
    """Of a fixed loop of Python, in so many processes at once."""
    with pool_of(processes) as pool:
        return statistics.median(pool.map(_time, range(processes)))


def _time(_: int) -> float:
    seconds = timeit.repeat("sorted({'m': 1, 'k': 2}.items())", number=_TURNS, repeat=7)
    return 1e9 * statistics.median(seconds) / _TURNS
