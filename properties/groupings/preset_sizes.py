"""The sizes of a preset of several stages. Its operands' lengths may count words, groups or tiles."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from ..sizes import length, names_in
from .base import Sizes
from .named_sizes import NamedSizes

if TYPE_CHECKING:
    from ..case import Case
    from ..encodings.weights import Matrix
    from ..ops import Op

_USUAL_RANK = 64  # for a side that no size of a product is like


@dataclass(frozen=True)
class PresetSizes(NamedSizes):
    matrices: tuple[Matrix, ...] = ()  # the weights of each product, in order
    parts: tuple[tuple[str, str], ...] = (("m", "m"), ("n", "n"), ("k", "k"))  # its name for each size of a product
    quantised: tuple[Matrix, ...] = ()  # any other factor that is not plain

    @cached_property
    def sides(self) -> tuple[str, ...]:  # type: ignore[override]
        first = self.matrices[0]
        texts = (first.k, *(x.n for x in self.matrices)) if self.matrices[1:] else (first.n, first.k)
        own = (dim for text in texts for dim in names_in(text))
        return tuple(dict.fromkeys((self.playing("m"), *own)))

    @cached_property
    def dims(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.sides

    @cached_property
    def summed(self) -> dict[str, int]:
        return {x.name: x.k_axis for x in self.matrices}

    def playing(self, dim: str) -> str:
        return dict(self.parts).get(dim, dim)

    def own_sizes(self, sizes: Sizes) -> Sizes:
        own = {self.playing(dim): size for dim, size in sizes.items()}
        if {"m", "n", "k"} <= sizes.keys():
            rest = dict.fromkeys(self.sides, min(sizes["n"], _USUAL_RANK))
            own = rest | {dim: sizes["batch"] for dim in self.dims if dim not in rest and "batch" in sizes} | own
        return {dim: sizes.get(dim, own[dim]) for dim in self.dims if dim in own}

    def hinted(self, shapes: list[dict[str, int]]) -> list[dict[str, int]]:
        return [dict(own) for shape in shapes if (own := self.own_sizes(shape))]

    def multiple(self, op: Op, dim: str) -> int:
        return math.lcm(*(x.weights.k_multiple for x in self.matrices if x.k == dim))

    def lengths(self, case: Case, problem: int | None) -> dict[str, int]:
        sizes = dict(case.dims, group_size=case.group_size)
        return sizes | {text: length(text, sizes) for text in self._texts}

    @cached_property
    def _texts(self) -> set[str]:
        return super()._texts | {text for x in self.matrices for text in (x.n, x.k)}

    def shapes(self, op: Op) -> list[tuple[str, ...]]:
        weights = [(*x.outer, *names_in(x.n), x.k) for x in self.matrices]
        return [*weights, *((*self._rows, dim) for dim in self.sides[1:])]

    @property
    def _rows(self) -> tuple[str, ...]:
        """The sizes whose product counts the rows of each stage."""
        return (self.playing("m"),)

    def hidden_elements(self, case: Case) -> int:
        (lengths,) = case.sizes_by_output
        unpacked = (x for x in (*self.matrices, *self.quantised) if not x.is_plain)
        shapes = [(*x.outer, x.n, x.k) for x in unpacked]
        shapes += [(*self._rows, x.n) for x in self.matrices] * (len(self.matrices) > 1)
        return sum(math.prod(lengths[text] for text in shape) for shape in shapes)

    def products(self, case: Case) -> list[tuple[int, int, int]]:
        (lengths,) = case.sizes_by_output
        counts = [*filter(None, self.extents(case, "group" if self.group_name else self.playing("m")))]
        return [(rows, lengths[x.n], lengths[x.k]) for x in self.matrices for rows in counts]
