"""Hypothesis strategies for cases: one for every op, led by its grouping."""

import math
from functools import cache

from hypothesis import strategies as st

from .case import Case
from .checks import check_integer
from .domain import Domain
from .draws import Draws
from .extent import TILE, Extent
from .moves.confining import confined
from .moves.resizing import mapped
from .space import Space
from .specs.spec import op_named
from .values.families import EXACT, NON_FINITE

_TILES_TO_A_STEP = 500


def cases(op: str, *, domain: Domain | None = None, max_size: int = 256) -> st.SearchStrategy[Case]:
    """Cases of an op: sizes, groups, a dtype, each operand's layout, and a family of values.

    Sizes and groups reach about `max_size`, and K sometimes 32 times that. Pass a case to `tensors`.
    """
    space = Space(op_named(op), domain)
    if check_integer("max_size", max_size, 1) > 2048:
        raise ValueError(f"max_size is {max_size}, but should be at most 2048")
    extent = Extent(max_size, 32 * max_size, count=8, tiles=8 * math.ceil(max_size / TILE) ** 3)
    drawn = st.sampled_from(space.dtypes).flatmap(lambda dtype: cases_in(space, dtype, extent))
    return drawn.filter(space.__contains__) if space.limited else drawn


@st.composite
def cases_in(draw: st.DrawFn, space: Space, dtype: str, extent: Extent) -> Case:
    """Under ranges or listed shapes, a few lie outside the space."""
    draws = Draws(draw, space, dtype, extent)
    case = space.op.grouping.draw(draws)
    tiles = extent.tiles
    if space.limited:
        shape = draw(st.sampled_from(space.shapes or ({},)))
        case = confined(case, space, shape)
        # Where the domain itself makes every case large, the free sizes still need room to vary.
        least = math.prod(-(-shape.get(dim, space.least(dim)) // TILE) for dim in space.op.sides)
        tiles = max(tiles, least * max(tiles // _TILES_TO_A_STEP, 1))
    return _affordable(case, space, tiles, spare_k=draws.long_k).changed(
        values=draw(_families(space.families)),
        seed=(seed := draws.integer(0, 63)),
        positive_poison=seed >= 32,
        calls="twice" if draws.chance(1, 8) else "once",
    )


@cache
def _families(names: tuple[str, ...]) -> st.SearchStrategy[str]:
    """The exact families have most of the power, and ±1 alone shows a single misplaced term."""
    weights = dict.fromkeys(EXACT, 3) | dict.fromkeys(NON_FINITE, 2) | {"ones": 1, "signs": 8}
    return st.sampled_from([name for name in names for _ in range(weights.get(name, 1))])


def _affordable(case: Case, space: Space, tiles: int, spare_k: bool) -> Case:
    """Cut the largest dimension until the work fits. Whole tiles go, so that each size keeps its tail."""

    def halved(dim: str) -> Case:
        unit = math.lcm(TILE, space.multiple(dim), space.align or 1) if dim in space.op.sides else space.multiple(dim)
        return mapped(case, dim, lambda size: size - unit * (-(-size // unit) // 2))

    while case.work > tiles:
        cuts = (halved(dim) for dim in space.op.dims if not (spare_k and dim == "k"))
        cheapest = min((cut for cut in cuts if cut in space), key=lambda cut: cut.work, default=case)
        if cheapest.work == case.work:
            break
        case = cheapest
    return case
