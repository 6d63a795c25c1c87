"""What a format of weights knows, in a preset of several stages. The defaults are those of plain floats."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

from ..memory.named import Named
from ..specs.inputs import Described
from ..specs.terms import Terms
from ..values.side import Recipe
from ..values.wishes import Wish

if TYPE_CHECKING:
    import torch
    from torch import Tensor


@dataclass(frozen=True)
class Weights:
    """A subclass is listed in `weight_formats.py` under each name that it reads."""

    has_zeros: ClassVar[bool] = True  # whatever its scales, so that a sum can be left with few terms

    @classmethod
    def read(cls, name: str, terms: Terms) -> Self:
        """With the terms that are its own."""
        return cls()

    @property
    def k_multiple(self) -> int:
        return 1

    @property
    def has_group_size(self) -> bool:
        return False

    @property
    def has_wide_scales(self) -> bool:
        """Whether they have more bits than its codes leave room for in a product."""
        return False

    @property
    def has_subnormal_scales(self) -> bool:
        """Whether their range is so short that real weights get such scales."""
        return False

    @property
    def narrow_run(self) -> int | None:
        """How many products of two such numbers a tensor core may add up in few bits, if any."""
        return None

    def operands(self, matrix: Matrix) -> list[Described]:
        """Its codes first."""
        return [Described(matrix.name, matrix.lengths(matrix.n, matrix.k))]

    def recipe(self, matrix: Matrix, name: str, wish: Wish) -> Recipe:
        """For one of its operands."""
        return wish.numbers(wish.dtype) + wish.thinning(matrix.k_axis) + wish.not_finite(wish.dtype, "nan")

    def variants(self, matrix: Matrix, named: Named, sizes: Mapping[str, int], dtype: torch.dtype) -> list[Tensor]:
        """Its numbers as [..., N, K]: exactly, and then in each way that a right kernel may round them to `dtype`."""
        return [matrix.turned(named[matrix.name])]


class Matrix(NamedTuple):
    """One factor of a product, or one for each expert. Its lengths are as `length` reads them."""

    name: str
    n: str
    k: str
    weights: Weights = Weights()
    outer: tuple[str, ...] = ()
    k_first: bool = False  # it lies as [K, N]
    prefix: str | None = None  # of the names of its scales and zero points, if not its own

    @property
    def scale(self) -> str:
        return self._part("scale")

    @property
    def zero(self) -> str:
        return self._part("zero")

    def _part(self, what: str) -> str:
        return (f"{self.name}_" if self.prefix is None else self.prefix) + what

    @property
    def k_axis(self) -> int:
        return -2 if self.k_first else -1

    @property
    def is_plain(self) -> bool:
        return type(self.weights) is Weights

    @property
    def operands(self) -> list[Described]:
        return self.weights.operands(self)

    def lengths(self, n: str, k: str) -> tuple[str, ...]:
        return (*self.outer, *((k, n) if self.k_first else (n, k)))

    def turned(self, x: Tensor) -> Tensor:
        """One of its operands, with K last."""
        return x.mT if self.k_first else x


def spread(x: Tensor, side: int, length: int, dim: int = -1) -> Tensor:
    """What stands for each block of a dimension, for each of its elements. A side of 0 spans it."""
    return x.repeat_interleave(min(side, length), dim).narrow(dim, 0, length) if side else x
