"""Fill a group with many small, exact cases, by arithmetic alone: a draw from Hypothesis costs more than one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from random import Random

from ..properties.case import MAX_EARLIER_CALLS, Case
from ..properties.formula import Formula
from ..properties.resizing import mapped
from ..properties.sizing import in_the_image_of
from ..properties.space import Space
from ..properties.values.families import EXACT, families_of

_LARGEST_SIZE, _MOST_ELEMENTS = 320, 2**20
_SEEDS = 2  # few, so that a batch makes each operand's values once
_TRIES = 3  # for each case, in a domain that has few


@dataclass(frozen=True)
class Fill:
    """Up to `count` cases that share the lead's compilation, with sizes and groups like those of the donors."""

    lead: Case
    donors: tuple[Case, ...]
    space: Space
    count: int
    held: frozenset[str] = frozenset()
    avoided: tuple[str, ...] = ()  # conditions

    def __iter__(self) -> Iterator[Case]:
        return islice(self._cases(), self.count)

    def _cases(self) -> Iterator[Case]:
        lead, space, seen = self.lead, self.space, {self.lead}
        random, formulas = Random(repr(lead)), [Formula(text, space.op) for text in self.avoided]
        families = cycle(["signs", "integers", *(name for name in families_of(space.op) if name in EXACT)])
        free = [dim for dim in "mnk" if dim not in self.held]
        for donor, values in zip(islice(cycle(self.donors), _TRIES * self.count), families, strict=False):
            for dim in free:
                with suppress(ValueError):  # the op has no such size
                    donor = mapped(donor, dim, partial(_near, random))
            donor = replace(donor, values=values, seed=lead.seed + random.randrange(_SEEDS), calls="once")
            case = in_the_image_of(lead, donor, space, self.held)
            small = case.elements <= max(_MOST_ELEMENTS, 2 * lead.elements * bool(self.held)) and not case.sampled
            usable = small and case not in seen and not case.empty and case in space and case.fits
            if usable and not any(formula.holds(case) for formula in formulas):
                seen.add(case)
                yield case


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
