"""A whole function, whose tensors have sizes by any names. It is not cut into products: a reference says what it is."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from ..extent import TILE
from ..specs.inputs import Described, length_of
from .base import COUNTS, Grouping, Sizes

if TYPE_CHECKING:
    from ..case import Case
    from ..draws import Draws
    from ..ops import Op


@dataclass(frozen=True)
class NamedSizes(Grouping):
    inputs: tuple[Described, ...]  # a module's parameters come last
    outputs: tuple[Described, ...] = ()  # none, until the reference has been run

    fields = ("dims",)
    least_size = 1
    out_dims = ()

    @cached_property
    def dims(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys(dim for each in self.inputs for dim in each.dims))

    @cached_property
    def sides(self) -> tuple[str, ...]:  # type: ignore[override]
        """Those of rows and columns. The others count matrices."""
        inner = {dim for each in self.inputs for text in each.lengths[-2:] for dim in length_of(text).dims}
        return tuple(dim for dim in self.dims if dim in inner and dim not in COUNTS)

    @property
    def free_dims(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.sides

    @cached_property
    def summed(self) -> dict[str, int]:
        """For each matrix that an earlier one is likely to be multiplied by, the axis of the sum.

        A wrong guess makes the values less telling, and no verdict wrong.
        """
        found: dict[str, int] = {}
        matrices = [each for each in self.inputs if len(each.lengths) > 1 and each.is_real]
        for last, each in pairwise(matrices):
            own = [_base(text) for text in each.lengths[-2:]]
            theirs = [_base(text) for text in last.lengths[-2:]]
            if last.name in found and each.lengths == last.lengths:  # as a gate's weights and their twin
                found[each.name] = found[last.name]
            elif each.lengths not in [x.lengths for x in self.outputs] or not each.dims:
                shared = theirs[-1 - found[last.name] % 2] if last.name in found else theirs[-1]
                shared = shared if shared in own else theirs[0]
                found |= {each.name: -1 if own[-1] == shared else -2} if shared in own else {}
        return found

    def summed_with_first(self, name: str) -> int | None:
        matrices = {each.name: [*map(_base, each.lengths[-2:])] for each in self.inputs if len(each.lengths) > 1}
        first = next(iter(matrices), name)
        own = matrices.get(name, []) * (name != first)
        return next((axis for axis in (-1, -2) if own and own[axis] == matrices[first][-1]), None)

    def playing(self, dim: str) -> str:
        return dim if dim in self.dims else next((x for x in self.dims if self._part_of(x) == dim), dim)

    def own_sizes(self, sizes: Sizes) -> Sizes:
        if not {"m", "n", "k"} <= sizes.keys():
            return sizes
        return {dim: sizes[own] for dim in self.dims if (own := dim if dim in sizes else self._part_of(dim)) in sizes}

    def _part_of(self, dim: str) -> str:
        """Which size of a product it is most like."""
        if dim not in self.sides:
            return "batch"
        axes = (each.lengths[self.summed[each.name]] for each in self.inputs if each.name in self.summed)
        return "k" if any(dim in length_of(text).dims for text in axes) else "m" if dim == self.sides[0] else "n"

    def check(self, case: Case) -> None:
        given = dict(case.dims)
        if unknown := given.keys() - {*self.dims}:
            raise ValueError(f"the inputs have no size {min(unknown)}, only {', '.join(self.dims) or 'fixed ones'}")
        case._set("dims", tuple((dim, given.get(dim, 0)) for dim in self.dims))

    def check_stored(self, case: Case) -> None:
        if missing := [dim for dim, size in case.dims if not size]:
            raise ValueError(f"the case gives {missing[0]} no size")

    def multiple(self, op: Op, dim: str) -> int:
        lengths = (length_of(text) for each in self.inputs for text in each.lengths)
        return math.lcm(*(length.per for length in lengths if dim in length.dims))

    def sizes(self, case: Case, problem: int | None) -> dict[str, int]:
        return dict(case.dims)

    def lengths(self, case: Case, problem: int | None) -> dict[str, int]:
        sizes = dict(case.dims)
        return sizes | {text: length_of(text).at(sizes) for text in self._texts}

    @cached_property
    def _texts(self) -> set[str]:
        return {"1", *(text for each in (*self.inputs, *self.outputs) for text in (*each.lengths, each.below) if text)}

    def extents(self, case: Case, dim: str) -> list[int]:
        return [size for name, size in case.dims if name == dim]

    def out_shapes(self, case: Case) -> list[tuple[int, ...]]:
        (lengths,) = case.sizes_by_output
        return [tuple(lengths[text] for text in each.lengths) for each in self.outputs]

    def shapes(self, op: Op) -> list[tuple[str, ...]]:
        return [each.dims for each in (*self.inputs, *self.outputs)]

    def products(self, case: Case) -> list[tuple[int, int, int]]:
        """One for each input after the first, as if that one's rows were multiplied by it."""
        (lengths,) = case.sizes_by_output
        first, *others = ([1, 1, *(lengths[text] for text in each.lengths)] for each in self.inputs)
        matrices = [shape for shape in others if len(shape) > 3]
        return [(math.prod(first[:-1]), *sorted(x[-2:])) for x in matrices] or [(math.prod(first[:-1]), first[-1], 1)]  # type: ignore[misc]

    def draw(self, draws: Draws) -> Case:
        sizes = {dim: self._drawn(draws, dim) or draws.step(dim) for dim in self.dims}
        return draws.plain.changed(dims=tuple(sizes.items()), layouts=tuple(draws.layouts.items()))

    def _drawn(self, draws: Draws, dim: str) -> int:
        if dim not in self.sides:
            return draws.count(dim)
        long = draws.long_k and dim == self.playing("k") != "k"
        return draws.size(dim) + long * math.lcm(TILE, draws.step(dim)) * draws.integer(0, draws.extent.long_k // 256)

    def resized(self, case: Case, sizes: Sizes, group_multiple: int) -> dict[str, Any]:
        return {"dims": tuple((dim, sizes.get(dim, size)) for dim, size in case.dims)}

    def describe_sizes(self, case: Case) -> str:
        return super().describe_sizes(case) or "its own sizes"


def _base(text: str) -> object:
    """The same for `n` and `2*n`."""
    return length_of(text).dims or text
