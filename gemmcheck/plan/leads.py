"""The cases that lead groups: drawn by Hypothesis, and steered to the edges that have been reached least."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice
from random import Random
from typing import NamedTuple

import hypothesis
from hypothesis import strategies as st

from ..properties.case import Case, too_large
from ..properties.edges import edges
from ..properties.extent import Extent
from ..properties.space import Space
from ..properties.strategies import cases_in
from .avoiding import Avoidance
from .fast_paths import FastPaths
from .rounds import Brief

_DRAWN_AT_ONCE = 20
_POOL = 80


class Leads(NamedTuple):
    cases: list[Case]
    spare: list[Case]  # drawn too, but not chosen
    avoided: int  # that lay inside a known fault, with no way out


class _Drawn(BaseException):
    """Leaves a Hypothesis test without its being taken for a failure."""


def draw(space: Space, dtype: str, extent: Extent, seed: str) -> Iterator[Case]:
    return draws_of(cases_in(space, dtype, extent), seed, space if space.limited else None)


def draws_of(strategy: st.SearchStrategy[Case], seed: str, inside: Space | None = None) -> Iterator[Case]:
    """Independent draws, without end.

    Left to itself Hypothesis makes half of its examples by mutating the others, and a rare edge may never
    come. So each run of it supplies one long example.
    """
    drawn: list[Case] = []

    @hypothesis.settings(
        database=None,
        deadline=None,
        derandomize=False,
        max_examples=5,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(st.data())
    def one_example(data: st.DataObject) -> None:
        if data.draw(st.integers(0, 2**30)):  # the first example is always the simplest
            drawn.extend(data.draw(strategy) for _ in range(_DRAWN_AT_ONCE))
            raise _Drawn

    barren = 0
    for turn in count():
        with suppress(_Drawn):
            hypothesis.seed(f"{seed} {turn}")(one_example)()
        fitting = [case for case in drawn if case.fits and (not inside or case in inside)]
        barren = 0 if fitting else barren + 1
        if barren > 5:
            if drawn and all(case.fits for case in drawn):
                raise ValueError("no case has all that this domain asks for; see that its ranges and layouts agree")
            raise too_large("every case in this domain")
        yield from fitting
        drawn.clear()


def leads(brief: Brief, extent: Extent, number: int, turn: int) -> Leads:
    """Steering alone would crowd out ordinary cases, and few draws have all that a fast path needs. They take turns."""
    seed, space = f"{brief.seed} {turn}", brief.space
    drawn, fast_paths, known = (
        draw(space, brief.dtype, extent, seed),
        FastPaths(space, Random(seed)),
        Avoidance(space, brief.known),
    )
    pool = [(case, edges(case)) for case in islice(drawn, _POOL)]
    reached: Counter[str] = Counter()
    chosen = []
    for place in range(number):
        lead, _ = pool.pop(_for_the_rarest_edge([found for _, found in pool], reached) if place % 2 else 0)
        pool.append((case := next(drawn), edges(case)))
        if place % 2 == 0 and place % 10 != 8 and not lead.empty:
            lead = fast_paths.nearly(lead) if place % 4 else fast_paths.dense(lead)
        if outside := known.steer(lead):
            chosen.append(outside)
            reached.update(edges(outside))
    return Leads(chosen, [case for case, _ in pool], number - len(chosen))


def _for_the_rarest_edge(pool: list[frozenset[str]], reached: Counter[str]) -> int:
    rarest = min(sorted(frozenset().union(*pool)), key=reached.__getitem__)
    holders = (at for at, found in enumerate(pool) if rarest in found)
    return max(holders, key=lambda at: sum(not reached[edge] for edge in pool[at]))
