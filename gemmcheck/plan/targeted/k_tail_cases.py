"""Cases for the boundaries between the matrices of one operand, where there is no room for poison.

A K tail that runs over a boundary is multiplied by zeros, so it shows only if it meets a NaN. Few drawn cases have
all of a tail, several matrices, dense operands and NaN in the right one.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

from ...properties.case import Case
from ...properties.layout import round_up
from ...properties.moves.resizing import mapped
from ...properties.moves.sizing import plain_unit, plainest, sized
from ...properties.ops import Operand
from ...properties.space import Space

_MATRICES, _SMALLEST_TILE = 3, 16
# The side of a matrix, and its K: for the paths that need alignment, and for the rest.
_SIZES = ((48, 80), (45, 67))


def k_tail_cases(space: Space, dtype: str) -> Iterator[Case]:
    """NaN is scattered in each factor of several matrices, in each order."""
    op, made = space.op, set()
    factors = [x for x in op.operands if x.argument in op.grouping.stacked] if "nan" in space.families else []
    for (side, k), transposed, factor in product(_SIZES, (False, True), factors):
        with suppress(ValueError):  # too large in this space
            case = _with_a_tail(_ordered(plain_unit(space, dtype), space, factor, transposed), space, side, k)
            case = replace(case, values="nan", seed=int(factor.argument == "b"))
            if case in space and case.fits and case not in made:
                made.add(case)
                yield case


def _ordered(case: Case, space: Space, factor: Operand, transposed: bool) -> Case:
    case = plainest(case, space)
    return case.with_order(factor.name, transposed=transposed)


def _with_a_tail(case: Case, space: Space, side: int, k: int) -> Case:
    """Every matrix has rows that count."""
    grouping = space.op.grouping
    sizes = {"batch": _MATRICES, "g": _MATRICES, "m": grouping.rows(side, blocks=_MATRICES), "n": side, "k": k}
    case = grouping.dealt_out(sized(case, sizes, space))
    step = space.step("k", case, {x.argument: case.layout(x.name) for x in case.operands})
    k = round_up(k, step)
    if step >= _SMALLEST_TILE and k % (2 * step) == 0:  # it can still end within a tile of two steps
        k += step
    tailed = mapped(case, "k", lambda _: k)
    return tailed if tailed in space else case
