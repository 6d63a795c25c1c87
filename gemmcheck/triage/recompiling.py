"""Follow up a fault in few compilations, where the kernel compiles anew for each value of a size."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from itertools import chain

from ..outcome import Outcome
from ..plan.observing import with_another_size
from ..properties.case import Case
from ..properties.moves.relatives import alone
from ..properties.moves.sizing import sized
from ..properties.space import Space

_PERIOD = 16  # Triton compiles for whether a size is a multiple of this
_PROBED = 80  # with a tail, and then two periods more, it is still short of the next power of two
_MOST_COMPILED = 24  # combinations of held sizes, in one shrink


def held_sides(case: Case, space: Space, run: Callable[[list[Case]], Mapping[Case, Outcome]]) -> frozenset[str]:
    """Those of which three values each have code of their own; two might only lie on both sides of a threshold.

    If there are none, these trials share the case's compilation.
    """
    sides = {dim: size for dim in space.op.sides if (size := max(case.extents(dim), default=0)) > 1}
    with suppress(ValueError):  # the space has no such case
        base = sized(alone(case), {dim: _PROBED + size % _PERIOD for dim, size in sides.items()}, space)
        trials = {dim: _three_sizes(base, dim, space) for dim in sides}
        code = {x: its.specialisations for x, its in run([*dict.fromkeys(chain(*trials.values()))]).items()}
        return frozenset(dim for dim, own in trials.items() if len({code[x] for x in own if code.get(x)}) == 3)
    return frozenset()


def _three_sizes(case: Case, dim: str, space: Space) -> list[Case]:
    cases = [case]
    for _ in range(2):
        cases += with_another_size(cases[-1], space.op.dims.index(dim), space)
    return cases


class Rations:
    """Which values of the `held` sides a shrink may try: a few round ones, and in the end those that it has tried."""

    def __init__(self, start: Case, space: Space, held: Collection[str]) -> None:
        self._space, self._held = space, sorted(held)
        self._compiled = {self._sizes(start)}

    def is_new(self, case: Case) -> bool:
        return self._sizes(case) not in self._compiled

    def allow(self, case: Case, now: Case) -> bool:
        """As a step from the case that is smallest `now`."""
        if not self.is_new(case):
            return True
        steps = ((dim, size) for dim in self._held for size in case.extents(dim))
        return len(self._compiled) <= _MOST_COMPILED and all(self._is_a_step(*step, now) for step in steps)

    def spend(self, case: Case) -> None:
        self._compiled.add(self._sizes(case))

    def _is_a_step(self, dim: str, size: int, now: Case) -> bool:
        """The least two, a whole tile, one past that, or a short size with the tail that it has."""
        unit, own = self._space.multiple(dim), now.extents(dim)
        at_a_tile = any(x >= _PERIOD and x.bit_count() == 1 for x in (size, size - unit))
        same_tail = size < 2 * _PERIOD and any((x - size) % _PERIOD == 0 for x in own)
        return size in own or size <= 2 * unit or at_a_tile or same_tail

    def _sizes(self, case: Case) -> tuple[frozenset[int], ...]:
        return tuple(frozenset(case.extents(dim)) for dim in self._held)
