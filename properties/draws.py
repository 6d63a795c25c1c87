"""The single draws from which a grouping makes its case.

In each choice the first alternative is the plain one, and the last draw only bends a number drawn before.
That is what lets Hypothesis shrink to the case that a person would call simplest.
"""

from functools import cache, lru_cache
from typing import Any

from hypothesis import strategies as st

from .case import Case
from .extent import Extent
from .layout import Layout, round_up
from .ops import Operand, Role
from .space import Space

_TILE_EDGES = (16, 32, 64, 128, 256)

Layouts = dict[str, Layout]  # by argument


class Draws:
    """It starts by drawing what every grouping needs: a `plain` case that has no sizes yet, and `layouts`."""

    def __init__(self, draw: st.DrawFn, space: Space, dtype: str, extent: Extent) -> None:
        self._draw, self._dtype, self.space, self.extent = draw, dtype, space, extent
        self.plain = space.smallest(dtype, **{name: self.scalar(name) for name in space.op.scalars})
        self._unusual, self.long_k = self.chance(3, 4), self.chance(1, 7)
        self.layouts = self.other_layouts()

    def integer(self, least: int, most: int) -> int:
        return self._draw(_integers(least, most))

    def chance(self, times: int, out_of: int) -> bool:
        return self._draw(_chance(times, out_of))

    def weighted(self, **weights: int) -> str:
        return self._draw(_weighted(**weights))

    def scalar(self, field: str) -> Any:
        return self._draw(_scalar(self.space, field, self._dtype))

    def count(self, dim: str, unit: int = 1) -> int:
        """Of matrices or groups, or of the units that a size comes in."""
        return self._draw(_counts(self.extent, self.space.multiple(dim) // unit))

    def up_to(self, limit: int) -> int:
        """A size, often at an edge, that is not far past the limit."""
        return self._draw(_sizes(limit))

    def other_layouts(self) -> Layouts:
        space, plain = self.space, self.plain
        return {x.argument: self._draw(_layouts(space, x, plain.itemsize(x), self._unusual)) for x in space.op.operands}

    def step(self, dim: str) -> int:
        return self.space.step(dim, self.plain, self.layouts)

    def rounded(self, dim: str, size: int, layouts: Layouts | None = None) -> int:
        """Up to what the space and the layouts allow."""
        given = dim, self.plain, layouts or self.layouts
        step = self.space.step(*given)
        # An empty row has a stride of 1, so a row that must be aligned by its length alone is never empty.
        return round_up(size, step) or (step if self.space.aligned_by(*given) else 0)

    def size(self, dim: str, layouts: Layouts | None = None) -> int:
        extent, most_rows = self.extent, self.space.op.most_rows
        if dim == "m" and most_rows:
            return int(self._draw(_one_of(range(self.step(dim), most_rows + 1, self.step(dim)))))
        size = self.up_to(min(extent.size, self.space.limits(dim)[1]))
        if dim == "k" and self.long_k:
            size += 128 * self.integer(0, (extent.long_k - extent.size) // 128)
        return self.rounded(dim, size, layouts)

    def case(self, dims: str) -> Case:
        """In its layouts, with these sizes drawn."""
        return self.plain.changed(**{dim: self.size(dim) for dim in dims}, layouts=tuple(self.layouts.items()))


# Making a strategy, and validating it at its first draw, costs several times what a draw does. So each is made once.
@cache
def _integers(least: int, most: int) -> st.SearchStrategy[int]:
    return st.integers(least, most)


@cache
def _one_of(options: tuple[Any, ...] | range) -> st.SearchStrategy[Any]:
    return st.sampled_from(options)


@cache
def _weighted(**weights: int) -> st.SearchStrategy[str]:
    return st.sampled_from([name for name, weight in weights.items() for _ in range(weight)])


@cache
def _chance(times: int, out_of: int) -> st.SearchStrategy[bool]:
    return st.sampled_from([False] * (out_of - times) + [True] * times)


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
        layout = layout.changed(
            pad=draw(_one_of((1, 0, 2, 3, 8, 16, 64))),
            gap=draw(_one_of((0, 1, 8, 64))) if len(operand.dims) > 2 else 0,
            align=layout.align or (16 if aligned else 0),
        )
    if has("stepped", 8):
        step, pad = draw(_one_of(((2, 0), (2, 1), (3, 0), (3, 1), (8, 0), (2, 1))))
        layout = layout.changed(step=step, pad=layout.pad + pad * (len(operand.dims) > 1))
    if has("broadcast", 8):
        dims = len(operand.dims) - (2 if align else 0)
        # Every stride is 0 in the gradient of a sum.
        layout = layout.changed(broadcast=draw(_one_of((*((dim,) for dim in range(dims)), tuple(range(dims))))))
    if has("misaligned", 7):
        unit = max(align // itemsize, 1)
        layout = layout.changed(offset=unit * draw(_integers(1, 16 // itemsize // unit - 1)))
    elif has("offset", 12):
        layout = layout.changed(offset=max(align, 16) // itemsize * draw(_integers(1, 9)))
    return layout
