"""What a search has seen of its kernel: what it takes, what it tunes, and what makes it compile."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ..outcome import Kind, Outcome
from ..properties.case import Case
from ..properties.moves.relatives import alone
from ..properties.moves.resizing import mapped
from ..properties.moves.sizing import with_a_product
from ..properties.space import Space
from .drawn_groups import costly_use
from .rounds import Ran, Traits

# An exception or a crash is a fault, but it too keeps a case from showing any other. A crash counts for more.
NOT_TAKEN = {Kind.REFUSAL: 1, Kind.EXCEPTION: 1, Kind.CRASH: 8}
# A domain is learned once so many cases are refused, if they outnumber the accepted so many times over.
_ENOUGH_REFUSALS, _TIMES_OVER = 24, 3
_MOST_BASES = 32
_SPARE = 1.1
_MOST_WORK_OF_A_RETRY = 128  # under the interpreter
# Triton compiles anew when an integer argument becomes 1, or starts or stops being a multiple of 16.
_SPECIALISATION = 16


def with_another_size(lead: Case, turn: int, space: Space) -> tuple[Case, ...]:
    """A case, if there is one, that compiles anew only if the kernel is specialised for the very value of one size."""
    dim = space.op.dims[turn % len(space.op.dims)]
    layouts = {operand.argument: lead.layout(operand.name) for operand in lead.operands}
    with suppress(ValueError):  # the op has no such size
        if not lead.empty and min(lead.extents(dim)) > 1:
            step = (
                math.lcm(_SPECIALISATION, space.step(dim, lead, layouts))
                if dim in space.op.sides
                else space.multiple(dim)
            )
            other = mapped(lead, dim, step.__add__)
            return (other,) if other != lead and other in space and other.fits else ()
    return ()


class Observations:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._passed: list[Case] = []
        self._failed: list[Case] = []
        self._leads = self._refused = 0
        self._specialisations: set[frozenset[str]] = set()
        self._recompiles: Counter[str] = Counter()  # for each size, how many more times it did than it did not
        self._shared: set[str] = set()  # sizes of which two values have launched the same specialisations
        self._configs_reached: set[int] = set()
        self.said: list[str] = []  # by its refusals
        self.example: Case | None = None  # the accepted case that says most of layouts
        self.leads_to_the_tuner: Case | None = None
        self.costly_uses: set[str] = set()
        self.taken = self.configs = 0
        self.interpreted = self._traced = self._built_otherwise = False

    @property
    def bases(self) -> list[Case]:
        return self._passed or self._failed

    @property
    def seems_choosy(self) -> bool:
        return self._refused >= _TIMES_OVER * self.taken

    @property
    def mostly_refuses(self) -> bool:
        return self.seems_choosy and self._refused >= _ENOUGH_REFUSALS

    @property
    def draws_for_each_taken(self) -> float:
        """With some to spare if it refuses any: a second round would wait anew for its slowest compilation."""
        return 1 + _SPARE * (self._leads - self.taken) / max(self.taken, 1)

    @property
    def unreached_configs(self) -> set[int]:
        return set(range(self.configs if self.configs > 1 else 0)) - self._configs_reached

    def traits(self) -> Traits:
        varied = 2 * len(self._specialisations) > self.taken
        held = frozenset(dim for dim, excess in self._recompiles.items() if excess > 0) - self._shared
        compiles = varied or bool(held)
        nothing = not (compiles or self._traced or self.configs > 1 or len(self._specialisations) > 1)
        banded = frozenset(self._space.op.sides if held and self._built_otherwise else ()) - held
        return Traits(tuple(self.bases), self.configs, self.interpreted, compiles, held, banded, self._traced, nothing)

    @staticmethod
    def took(ran: Sequence[Ran]) -> bool:
        """The lead of a group."""
        return bool(ran) and ran[0].outcome.kind not in NOT_TAKEN

    def add_lead(self, ran: Sequence[Ran]) -> None:
        """What a group of a drawn lead shows."""
        if not ran:
            return
        (lead, outcome), self._leads = ran[0], self._leads + 1
        if not self.took(ran):
            self._refused += NOT_TAKEN[outcome.kind]
            self.said[_ENOUGH_REFUSALS:] = [outcome.detail]
            return
        self.taken += 1
        if lead.empty or len(self._passed) >= _MOST_BASES:
            return
        (self._passed if outcome.is_pass else self._failed).append(with_a_product(alone(lead), self._space))
        del self._failed[_MOST_BASES:]
        self.example = max(lead, self.example or lead, key=_least_size) if outcome.is_pass else self.example
        self._specialisations |= {outcome.specialisations} - {frozenset()}

    def add_other_size(self, ran: Sequence[Ran]) -> None:
        """What a lead shows beside the case from `with_another_size`."""
        if len(ran) == 2 and ran[1].outcome.kind not in NOT_TAKEN:
            (lead, outcome), (other, its) = ran
            anew = its.specialisations != outcome.specialisations or its.compiled_otherwise
            self._built_otherwise |= its.compiled_otherwise and not its.specialisations
            for dim in (dim for dim in self._space.op.dims if other.extents(dim) != lead.extents(dim)):
                self._recompiles[dim] += 1 if anew else -1
                self._shared |= {dim} if its.specialisations and not anew else set()

    def add(self, case: Case, outcome: Outcome) -> None:
        """What any case shows."""
        self.interpreted |= outcome.interpreted
        self._traced |= outcome.traced
        if outcome.spoils and not outcome.is_fault:
            self.costly_uses.add(costly_use(case))
        if outcome.configs > self.configs:
            self.configs, self._configs_reached, self.leads_to_the_tuner = outcome.configs, set(), None
        led_there = outcome.configs == self.configs
        if case.config is not None and (outcome.kind not in (Kind.PASS, Kind.REFUSAL) or led_there):
            exact = (
                case.values == self._space.family("integers") and not case.empty and outcome.kind is not Kind.REFUSAL
            )
            self._configs_reached |= {case.config} if exact else set()
        cheap = not (case.sampled or case.vast) and (not self.interpreted or case.work <= _MOST_WORK_OF_A_RETRY)
        if led_there and outcome.is_pass and cheap and not case.empty:
            values = self._space.family("integers")
            self.leads_to_the_tuner = replace(with_a_product(alone(case), self._space), values=values)


def _least_size(case: Case) -> int:
    """Where a size is 1, strides make no difference."""
    return min((min(case.extents(dim)) for dim in case.spec.sides), default=0)
