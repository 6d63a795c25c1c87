"""Other values for a case that passed. Wrong terms may cancel, rounding may hide them, and a NaN may lie elsewhere."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

from ...properties.case import Case
from ...properties.space import Space
from ...properties.values.families import NON_FINITE, SIMPLE

_TRIES, _FEW_OUTPUTS = 12, 64
_FEW_TERMS = 8
_TINY_OUTPUT = 12  # elements, of which two that change places are often equal
# One row in four gets a NaN, so an operand of few rows mostly has none.
_FEW_ROWS, _TRIES_IF_FEW = 4, 36


def with_other_values(case: Case, families: Sequence[str], space: Space) -> list[Case]:
    """The case comes first. `families` are those that have shown the fault."""
    if case.values in SIMPLE:
        few = min(m * n for m, n, _ in case.products or [(0, 0, 0)]) < _FEW_OUTPUTS
        # A chain of products hides a fault wherever a sum on the way comes to zero.
        few |= bool(case.spec.stages) and min((k for _, _, k in case.products), default=0) < _FEW_TERMS
        tiny = 1 < sum(map(math.prod, case.out_shapes)) <= _TINY_OUTPUT
        others = [(space.family("signs"), step) for step in range(1, _TRIES if tiny else 6 if few else 2)]
    elif case.values in NON_FINITE:
        others = [*zip(cycle(families), _steps_in_one_operand(case)), (case.values, 1)]
    else:
        others = [(families[step // 2 % len(families)], step) for step in range(1, _TRIES)]
    unweighted = [case.changed(zero_weights=False)] if case.zero_weights else []  # a weight of 0 hides its slot
    return [case, *unweighted, *(replace(case, values=values, seed=case.seed + step) for values, step in others)]


def in_family(case: Case, family: str) -> list[Case]:
    """Enough cases to tell whether that family shows the fault of this one."""
    akin = case.values in NON_FINITE and family in NON_FINITE
    more = [case.seed + step for step in (0, *_steps_in_one_operand(case))] * akin
    return [replace(case, values=family, seed=seed) for seed in dict.fromkeys((0, 1, *more))]


def repeating(case: Case) -> set[str]:
    """The arguments that a stride of 0 gives equal rows, columns or matrices. To mix those up does no harm."""
    places = zip(case.operands, case.placements, strict=True)
    return {operand.argument for operand, place in places if place.stored_shape != place.shape}


def without_repeats(case: Case) -> Case:
    return case.changed(layouts=tuple((name, layout.changed(broadcast=())) for name, layout in case.layouts))


def _steps_in_one_operand(case: Case) -> range:
    """An odd seed puts what its family tests in `b`, and an even one in `a`."""
    rows = max((product[case.seed % 2] for product in case.products), default=0)
    return range(2, 2 * (_TRIES_IF_FEW if rows < _FEW_ROWS else _TRIES) - 2, 2)
