"""The cases that lead groups: drawn by Hypothesis, and chosen to reach each edge, and then each pair of levels."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice
from random import Random
from typing import NamedTuple

import hypothesis
from hypothesis import strategies as st

from ..properties.case import Case
from ..properties.edges import edges
from ..properties.extent import Extent
from ..properties.limits import too_large
from ..properties.space import Space
from ..properties.strategies import cases_in
from .avoiding import Avoidance
from .fast_paths import FastPaths
from .fills.combinations import Combinations
from .fills.factors import Level, levels
from .rounds import Brief

_DRAWN_AT_ONCE = 20
_POOL = 80
_LAYOUTS_TRIED = 8  # for each operand of a lead


class Leads(NamedTuple):
    cases: list[Case]
    spare: list[Case]  # drawn too, but not chosen
    avoided: int  # that lay inside a known fault, with no way out


class _Candidate(NamedTuple):
    case: Case
    edges: frozenset[str]
    levels: tuple[Level, ...]

    @classmethod
    def of(cls, case: Case) -> "_Candidate":
        return cls(case, edges(case), levels(case))

    def worth(self, reached: Counter[str], pairs: Combinations) -> tuple[int, int]:
        """The edges that it would add, and the pairs."""
        return sum(not reached[edge] for edge in self.edges), pairs.new_pairs(self.levels)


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
    pool = [_Candidate.of(case) for case in islice(drawn, _POOL)]
    reached: Counter[str] = Counter()
    chosen, pairs, random = [], Combinations(), Random(f"{seed} pairs")
    for place in range(number):
        lead = pool.pop(_for_the_rarest_edge(pool, reached, pairs) if place % 2 else 0).case
        pool.append(_Candidate.of(next(drawn)))
        if place % 2 and not lead.empty:
            lead = _with_more_pairs(lead, [x.case for x in random.sample(pool, _LAYOUTS_TRIED)], space, reached, pairs)
        if place % 2 == 0 and place % 10 != 8 and not lead.empty:
            lead = fast_paths.nearly(lead) if place % 4 else fast_paths.dense(lead)
        if outside := known.steer(lead):
            chosen.append(outside)
            reached.update(edges(outside))
            pairs.add(levels(outside))
    return Leads(chosen, [x.case for x in pool], number - len(chosen))


def _for_the_rarest_edge(pool: list[_Candidate], reached: Counter[str], pairs: Combinations) -> int:
    rarest = min(sorted(frozenset().union(*(x.edges for x in pool))), key=reached.__getitem__)
    holders = (at for at, candidate in enumerate(pool) if rarest in candidate.edges)
    return max(holders, key=lambda at: pool[at].worth(reached, pairs))


def _with_more_pairs(lead: Case, others: list[Case], space: Space, reached: Counter[str], pairs: Combinations) -> Case:
    """It takes another's layout of an operand, or another's scalar, wherever that is worth more."""
    best = _Candidate.of(lead).worth(reached, pairs)
    for other in (x for x in others if not x.empty):
        layouts = {operand.argument: other.layout(operand.name) for operand in other.operands}
        for name in (*layouts, *space.op.scalars):
            if name in layouts:
                own = [(x.name, layouts[name]) for x in lead.operands if x.argument == name]
                case = lead.changed(layouts=(*lead.layouts, *own))
            else:
                case = lead.changed(**{name: getattr(other, name)})
            if case != lead and (worth := _Candidate.of(case).worth(reached, pairs)) > best:
                lead, best = (case, worth) if case in space and case.fits else (lead, best)
    return lead
