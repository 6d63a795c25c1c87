"""Steer by what the kernel does: a case that is the first to reach a branch, a kernel or a config earns neighbours."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from random import Random
from typing import NamedTuple

from ..outcome import Outcome
from ..properties.case import Case
from ..properties.moves.relatives import alone
from ..properties.moves.sizing import with_a_product
from ..properties.space import Space
from ..settings import Effort
from .configs import pinned
from .fills.covering import Covering
from .fills.fill import Fill
from .fills.picks import Pick, case_of, picked_dims
from .rounds import Brief, Group, Traits

_MOST_WAITING = 64
_BATCHED, _SINGLE, _COMPILED = 96, 4, 2  # neighbours of one case
_MOST_WORK_INTERPRETED, _MOST_ELEMENTS = 64, 2**23
_MOST_COMPILING = 3  # cases whose neighbours may need compilations of their own


class Find(NamedTuple):
    case: Case
    is_rare: bool  # it reached a branch or a kernel that the first round did not


class Firsts:
    def __init__(self) -> None:
        self._known: set[str] = set()

    def new_in(self, case: Case, outcome: Outcome) -> tuple[bool, bool]:
        """Whether it is the first to reach a branch or a kernel; and a config, unless a tuner's timing chose that."""
        chosen = outcome.launches if case.config is not None or outcome.configs < 2 else ()
        code, configs = (
            {*outcome.branches, *(x.kernel for x in outcome.launches)},
            {f"{x.kernel} {x.config}" for x in chosen},
        )
        found = not code <= self._known, not configs <= self._known
        self._known |= code | configs
        return found


class Novelty:
    """It is told of cases in the order of the plan, so its finds do not depend on which ended first."""

    def __init__(self) -> None:
        self._firsts = Firsts()
        self._by_code: deque[Find] = deque(maxlen=_MOST_WAITING)
        self._by_config: deque[Find] = deque(maxlen=_MOST_WAITING)
        self.is_first_round = self._is_first_case = True

    def add(self, case: Case, outcome: Outcome) -> None:
        if not outcome.is_pass or case.empty or case.vast or case.elements > _MOST_ELEMENTS:
            return
        new_code, new_config = self._firsts.new_in(case, outcome)
        if new_code and not self._is_first_case:
            self._by_code.append(Find(case, not self.is_first_round))
        elif new_config and not self._is_first_case:
            self._by_config.append(Find(case, False))
        self._is_first_case = False

    def take(self, most: int) -> list[Find]:
        """What was reached last was hardest to reach, so that comes first."""
        finds = [*reversed(self._by_code), *reversed(self._by_config)][:most]
        self._by_code.clear()
        self._by_config.clear()
        return finds


def neighbours(brief: Brief, effort: Effort, traits: Traits, finds: Sequence[Find]) -> list[Group]:
    """Each keeps most of its case, and so is likely to reach the same code."""
    space, random, groups = brief.space, Random(f"{brief.seed} {finds[:1]}"), []
    for place, (found, is_rare) in enumerate(finds):
        lead = with_a_product(alone(found).changed(aliased=False), space)
        lead = pinned(lead, lead.config or 0, traits.configs)  # or each neighbour would tune afresh
        batches = traits.batches(brief) and lead.elements <= effort.batched_elements and not lead.sampled
        free = traits.compiles_nothing or traits.interpreted
        picks = tuple(islice(_near(lead, space, traits, random, layouts=free), _BATCHED))
        most = max(effort.batched_elements, 2 * lead.elements)
        fill = Fill(lead, (), space, _BATCHED, traits.held, brief.known, picks, shares=not free, most=most)
        if batches:
            groups.append(Group((), fill))
        else:
            cheap = (case for case in fill if not traits.interpreted or case.work <= _MOST_WORK_INTERPRETED)
            groups += [Group((case,)) for case in islice(cheap, _SINGLE if is_rare else _SINGLE // 2)]
        if is_rare and not free and place < _MOST_COMPILING:
            groups += [Group((case,)) for case in islice(_unlike(lead, picks, space, random), _COMPILED)]
    return groups


def _near(lead: Case, space: Space, traits: Traits, random: Random, *, layouts: bool) -> Iterator[Pick]:
    """With one or two sizes changed, a little or to any other; and if `layouts`, at times a layout and a scalar."""
    dims = [dim for dim in picked_dims(space.op) if dim not in traits.held]
    own = {operand.argument: lead.layout(operand.name) for operand in lead.operands}
    for other in Covering(space, random, 2**17).of_any_kind(lead, _BATCHED):
        sizes, anywhere = {}, dict(other.sizes)
        for dim in random.sample(dims, min(random.choice((1, 1, 2)), len(dims))):
            size = max(lead.extents(dim))
            step = random.choice((1, 2, 4, 16, 32, max(size // 4, 1))) * random.choice((-1, 1))
            is_near = random.random() < 0.5 or dim in traits.banded
            sizes[dim] = max(size + step, 1) if is_near else anywhere.get(dim, size)
        pick = Pick(tuple(sizes.items()), other.values, other.edge)
        if layouts and random.random() < 0.5:
            pick = pick._replace(layouts=tuple((own | dict(other.layouts[:1])).items()), scalars=other.scalars[:1])
        yield pick


def _unlike(lead: Case, picks: Sequence[Pick], space: Space, random: Random) -> Iterator[Case]:
    """With a tail where the lead has none, or the other way round."""
    for pick in picks:
        if any((size % 16 == 0) != (max(lead.extents(dim)) % 16 == 0) for dim, size in pick.sizes):
            with suppress(ValueError):  # the op has no such case
                case = case_of(pick._replace(values=space.family("integers")), lead, space, random)
                if case in space and not case.empty and case.elements <= _MOST_ELEMENTS:
                    yield case
