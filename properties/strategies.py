"""Hypothesis strategies for cases: one for every op, led by the op's spec.

In each choice the first alternative is the plain one, and the last draw only bends a number drawn before.
That is what lets Hypothesis shrink to the case that a person would call simplest.
"""

import math
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from hypothesis import strategies as st

from .case import Case, smallest_case
from .checks import check_integer
from .confining import confined
from .domain import Domain
from .extent import TILE, Extent
from .families import EXACT, NON_FINITE, families_of
from .layout import Layout, round_up
from .ops import BLOCK_ROWS, Op, Operand, Role
from .resizing import mapped, with_groups
from .space import Space
from .spec import op_named

_TILE_EDGES = (16, 32, 64, 128, 256)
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
    op = space.op
    case = smallest_case(op, dtype, **{name: draw(_scalar(space, name, dtype)) for name in op.scalars})
    unusual, long_k = draw(_chance(3, 4)), draw(_chance(1, 7))

    def draw_layouts() -> dict[str, Layout]:
        return {x.argument: draw(_layouts(space, x, case.itemsize(x), unusual)) for x in op.operands}

    def draw_size(dim: str, layouts: dict[str, Layout]) -> int:
        step = space.step(dim, case, layouts)
        size = draw(_sizes(min(extent.size, space.limits(dim)[1])))
        if dim == "k" and long_k:
            size += 128 * draw(_integers(0, (extent.long_k - extent.size) // 128))
        # An empty row has a stride of 1, so a row that must be aligned by its length alone is never empty.
        return round_up(size, step) or (step if space.aligned_by(dim, case, layouts) else 0)

    layouts = draw_layouts()
    if op.listed:
        each = [
            draw_layouts() if draw(_chance(1, 4)) else layouts
            for _ in range(draw(_counts(extent, space.multiple("g"))))
        ]
        problems = tuple((draw_size("m", own), draw_size("n", own), draw_size("k", own)) for own in each)
        named = tuple((f"{name}{i}", layout) for i, own in enumerate(each) for name, layout in own.items())
        case = replace(case, problems=problems, layouts=named)
    else:
        last = op.cut or "m"
        sizes: dict[str, Any] = {dim: draw_size(dim, layouts) for dim in "mnk" if dim != last}
        case = replace(case, **sizes, layouts=tuple(layouts.items()))
        step = space.step(last, case, layouts)
        if op.ragged:
            case = replace(case, **draw(_groups(space, extent, step, bool(space.aligned_by(last, case, layouts)))))
            if long_k and case.groups and op.cut == "k":
                case = with_groups(case, (*case.groups[:-1], draw_size("k", layouts) // step * step + case.groups[-1]))
        elif op.indexed:
            case = replace(case, **draw(_indexed_rows(space, extent)))
        elif op.most_rows:
            case = replace(case, m=draw(_one_of(range(step, op.most_rows + 1, step))))
        else:
            case = replace(case, m=draw_size("m", layouts))
    if "rank" in op.fields:
        rank = draw(_scalar(space, "rank", dtype))
        if rank == 3 or space.multiple("batch") > 1:
            case = replace(case, rank=3, batch=draw(_counts(extent, space.multiple("batch"))))
        elif rank == 1 and step == 1:
            vector = replace(case, rank=1, m=1)
            pinned = 2 not in space.choices("rank", dtype)
            case = vector if pinned or (not layouts["a"].transposed and vector in space) else case
    elif "batch" in op.dims:
        case = replace(case, batch=draw(_counts(extent, space.multiple("batch"))))

    tiles = extent.tiles
    if space.limited:
        shape = draw(st.sampled_from(space.shapes or ({},)))
        case = confined(case, space, shape)
        # Where the domain itself makes every case large, the free sizes still need room to vary.
        least = math.prod(-(-shape.get(dim, space.least(dim)) // TILE) for dim in "mnk")
        tiles = max(tiles, least * max(tiles // _TILES_TO_A_STEP, 1))
    return replace(
        _affordable(case, space, tiles, spare_k=long_k),
        values=draw(_families(op)),
        seed=draw(_integers(0, 63)),
        calls="twice" if draw(_chance(1, 8)) else "once",
    )


# Making a strategy, and validating it at its first draw, costs several times what a draw does. So each is made once.
@cache
def _integers(least: int, most: int) -> st.SearchStrategy[int]:
    return st.integers(least, most)


@cache
def _one_of(numbers: tuple[int, ...] | range) -> st.SearchStrategy[int]:
    return st.sampled_from(numbers)


@cache
def _weighted(**weights: int) -> st.SearchStrategy[str]:
    return st.sampled_from([name for name, weight in weights.items() for _ in range(weight)])


@cache
def _chance(times: int, out_of: int) -> st.SearchStrategy[bool]:
    return st.sampled_from([False] * (out_of - times) + [True] * times)


@cache
def _families(op: Op) -> st.SearchStrategy[str]:
    """The exact families have most of the power, and ±1 alone shows a single misplaced term."""
    weights = dict.fromkeys(EXACT, 3) | dict.fromkeys(NON_FINITE, 2) | {"ones": 1, "signs": 8}
    return _weighted(**{name: weights.get(name, 1) for name in families_of(op)})


@lru_cache(maxsize=256)
def _scalar(space: Space, field: str, dtype: str) -> st.SearchStrategy[Any]:
    return st.sampled_from(space.choices(field, dtype))


_COIN = st.booleans()
_BENDS = _weighted(none=6, odd=4, small=4, edge=10, sixteens=6, eights=2, one=2, zero=1)


@cache
@st.composite
def _sizes(draw: st.DrawFn, limit: int) -> int:
    size = draw(_integers(1, max(limit, 1)))
    match draw(_BENDS):
        case "odd":
            size |= 1
        case "small":
            size = size % 16 + 1
        case "edge":
            tile = draw(_one_of(tuple(edge for edge in _TILE_EDGES if edge <= max(limit, 16))))
            size = max(round(size / tile), 1) * tile + draw(_one_of((0, 1, -1)))
        case "sixteens":
            size = round_up(size, 16)
        case "eights":
            size = round_up(size, 8)
        case "one":
            size = 1
        case "zero":
            size = 0
    return size


@cache
def _counts(extent: Extent, multiple: int) -> st.SearchStrategy[int]:
    """Mostly a few; sometimes one, many or none."""
    few = [*range(2, min(extent.count, 4) + 1)] * (2 + extent.count // 3)
    counts = [1, 1, 1, *sorted([*few, *range(2, extent.count + 1)]), 0]
    return st.sampled_from([round_up(count, multiple) for count in counts])


@st.composite
def _groups(draw: st.DrawFn, space: Space, extent: Extent, step: int, never_empty: bool) -> dict[str, Any]:
    count = draw(_counts(extent, space.multiple("g")))
    dominant = draw(_integers(0, count - 1)) if count > 1 and draw(_chance(1, 5)) else None
    groups = []
    for index in range(count):
        if index == dominant:
            rows = extent.size // 2 + draw(_sizes(extent.size))
        else:
            rows = draw(_sizes(extent.size if dominant is None else 8))
            rows = {"drawn": rows, "one": 1, "empty": 0}[draw(_weighted(drawn=5, one=1, empty=2))]
        groups.append(round_up(rows, space.multiple("group")))
    unused = draw(_sizes(extent.size // 2)) if draw(_chance(1, 4)) else 0
    used = max(groups, default=0) if space.op.masked else sum(groups)
    return {"groups": tuple(groups), space.op.cut: round_up(used + unused, step) or step * never_empty}


@st.composite
def _indexed_rows(draw: st.DrawFn, space: Space, extent: Extent) -> dict[str, Any]:
    count, blocks = draw(_counts(extent, space.multiple("g"))), []
    for _ in range(draw(_counts(extent, space.multiple("m") // BLOCK_ROWS))):
        live = min(draw(_sizes(BLOCK_ROWS)), BLOCK_ROWS)
        live = {"drawn": live, "full": BLOCK_ROWS, "padding": 0}[draw(_weighted(drawn=4, full=3, padding=2))]
        blocks.append((draw(_integers(0, count - 1)), live) if count and live else (0, 0))
    return {"g": count, "blocks": tuple(blocks)}


@lru_cache(maxsize=256)
@st.composite
def _layouts(draw: st.DrawFn, space: Space, operand: Operand, itemsize: int, unusual: bool) -> Layout:
    allowed = space.layouts(operand)
    align = space.align if operand.role is Role.FACTOR else 0

    def has(kind: str, one_in: int) -> bool:
        return draw(_chance(1, one_in)) and unusual and kind in allowed

    layout = Layout(
        transposed=has("transposed", 3) or "contiguous" not in allowed,
        interleaved=has("interleaved", 7),
        align=align if "padded" in allowed else 0,
    )
    if has("padded", 3):
        # Rows of odd length on 16-byte boundaries are what sends a kernel down its vector and TMA paths.
        aligned = draw(_COIN)
        layout = replace(
            layout,
            pad=draw(_one_of((1, 0, 2, 3, 8, 16, 64))),
            gap=draw(_one_of((0, 1, 8, 64))) if len(operand.dims) > 2 else 0,
            align=layout.align or (16 if aligned else 0),
        )
    if has("stepped", 8):
        layout = replace(layout, step=draw(_one_of((2, 3, 8))))
    if has("broadcast", 8):
        dims = len(operand.dims) - (2 if align else 0)
        layout = replace(layout, broadcast=(draw(_integers(0, dims - 1)),))
    if has("misaligned", 7):
        unit = max(align // itemsize, 1)
        layout = replace(layout, offset=unit * draw(_integers(1, 16 // itemsize // unit - 1)))
    elif has("offset", 12):
        layout = replace(layout, offset=max(align, 16) // itemsize * draw(_integers(1, 9)))
    return layout


def _affordable(case: Case, space: Space, tiles: int, spare_k: bool) -> Case:
    """Cut the largest dimension until the work fits. Whole tiles go, so that each size keeps its tail."""

    def halved(dim: str) -> Case:
        unit = space.multiple(dim) if dim in ("batch", "g") else math.lcm(TILE, space.multiple(dim), space.align or 1)
        return mapped(case, dim, lambda size: size - unit * (-(-size // unit) // 2))

    while case.work > tiles:
        cuts = (halved(dim) for dim in space.op.dims if not (spare_k and dim == "k"))
        cheapest = min((cut for cut in cuts if cut in space), key=lambda cut: cut.work, default=case)
        if cheapest.work == case.work:
            break
        case = cheapest
    return case
