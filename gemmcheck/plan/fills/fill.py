"""Fill a group with many small cases, by arithmetic alone: a draw from Hypothesis costs more than one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, cycle, islice
from random import Random

from ...properties.case import Case
from ...properties.formula import Formula
from ...properties.limits import MAX_EARLIER_CALLS
from ...properties.moves.resizing import mapped
from ...properties.moves.sizing import in_the_image_of
from ...properties.space import Space
from ...properties.values.families import EXACT
from .covering import Covering, Like
from .factors import specialisation
from .picks import Pick, case_of

_LARGEST_SIZE = 320
_SEEDS = 2  # few, so that a batch makes each operand's values once
_FIRST_SEEDS = 3  # and for picks, so few that a process does
_TRIES = 3  # for each case, in a domain that has few


@dataclass(frozen=True)
class Fill:
    """Up to `count` cases: those of the picks, and then others with sizes and groups like those of the donors."""

    lead: Case
    donors: tuple[Case, ...]
    space: Space
    count: int
    held: frozenset[str] = frozenset()
    avoided: tuple[str, ...] = ()  # conditions
    picks: tuple[Pick, ...] | Like = ()
    shares: bool = False  # a pick that would not share the lead's compilation is moved until it does
    most: int = 2**20  # elements in a case

    def __iter__(self) -> Iterator[Case]:
        return islice(self._cases(), self.count)

    def _cases(self) -> Iterator[Case]:
        lead, space, seen = self.lead, self.space, {self.lead}
        random, formulas = Random(repr(lead)), [Formula(text, space.op) for text in self.avoided]
        most = max(self.most, 2 * lead.elements * bool(self.held))
        for case in chain(self._picked(random), self._donated(random)):
            small = case.elements <= most and case.sampled <= (lead.sampled and not self.donors)
            usable = small and case not in seen and not case.empty and case in space and case.fits
            if usable and not any(formula.holds(case) for formula in formulas):
                seen.add(case)
                yield case

    def _picked(self, random: Random) -> Iterator[Case]:
        leads = [self.lead.changed(seed=self.lead.seed % _FIRST_SEEDS + step) for step in range(_SEEDS)]
        shared, picks = specialisation(self.lead), self.picks
        for pick in _chosen(picks, self.lead, self.space, self.held, random) if isinstance(picks, Like) else picks:
            try:
                case = case_of(pick, random.choice(leads), self.space, random)
                if self.shares and specialisation(case) != shared:
                    case = in_the_image_of(self.lead, case, self.space, self.held)
            except ValueError:  # the op has no such case
                continue
            yield case

    def _donated(self, random: Random) -> Iterator[Case]:
        lead, space = self.lead, self.space
        families = cycle([*map(space.family, ("signs", "integers")), *(x for x in space.families if x in EXACT)])
        held = {*self.held, *dict(self.picks.bands if isinstance(self.picks, Like) else ())}
        free = [dim for dim in space.op.sides if dim not in held]
        for donor, values in zip(islice(cycle(self.donors), _TRIES * self.count), families, strict=False):
            for dim in free:
                with suppress(ValueError):  # the op has no such size
                    donor = mapped(donor, dim, partial(_near, random))
            donor = replace(donor, values=values, seed=lead.seed + random.randrange(_SEEDS), calls="once")
            yield in_the_image_of(lead, donor, space, held)


def _chosen(like: Like, lead: Case, space: Space, held: frozenset[str], random: Random) -> Iterator[Pick]:
    """The large ones come after a few, which show whether the kernel takes such cases at all."""
    small = Covering(space, random, like.elements).like(lead, held, like.picks, like.bands)
    large = Covering(space, random, like.large.elements, large=True).like(lead, held, like.large.cases, like.bands)
    return chain(small[: len(small) // 4], large, small[len(small) // 4 :])


# What a process has run.
History = Sequence[Case | Fill]


def calls_in(history: History) -> list[Case]:
    """The latest, as many as a case can hold."""
    calls: list[Case] = []
    for each in reversed(history):
        if len(calls) < MAX_EARLIER_CALLS:
            calls[:0] = each if isinstance(each, Fill) else [each]
    return calls[-MAX_EARLIER_CALLS:]


def _near(random: Random, size: int) -> int:
    """An empty group stays empty, and one of a single row stays so."""
    return size if size <= 1 else random.randint(1, min(2 * size + 64, _LARGEST_SIZE))
