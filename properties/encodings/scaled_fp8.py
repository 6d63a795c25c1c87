"""FP8 weights with fp32 scales: one for each block, channel or matrix."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from ...oracles.formats import E4M3, FP32, Format
from ...oracles.precision import FP8_RUN
from ..memory.named import Named
from ..sizes import length
from ..specs.inputs import Described
from ..specs.terms import Terms
from ..values.side import Recipe
from ..values.wishes import Wish
from .weights import Matrix, Weights, spread

if TYPE_CHECKING:
    import torch
    from torch import Tensor

_BLOCKS = {"block": (128, 128), "channel": (1, 0), "tensor": (0, 0)}


@dataclass(frozen=True)
class ScaledFp8(Weights):
    block: tuple[int, int] = (128, 128)  # along N and K; 0 spans one
    form: Format | None = E4M3  # otherwise the case's dtype

    @classmethod
    def read(cls, name: str, terms: Terms) -> Self:
        return cls(_BLOCKS[terms.choice("scales", _BLOCKS)])

    @property
    def has_wide_scales(self) -> bool:
        return True

    @property
    def narrow_run(self) -> int | None:
        return self.block[1] or FP8_RUN

    def operands(self, matrix: Matrix) -> list[Described]:
        sides = zip((matrix.n, matrix.k), self.block, strict=True)
        blocks = [dim if side == 1 else f"{dim}/{side}" if side else "1" for dim, side in sides]
        return [
            Described(matrix.name, matrix.lengths(matrix.n, matrix.k), self.form, fixed=True),
            Described(matrix.scale, matrix.lengths(*blocks), FP32, fixed=True),
        ]

    def recipe(self, matrix: Matrix, name: str, wish: Wish) -> Recipe:
        if name == matrix.scale:
            return wish.scales(FP32, wish.unit / wish.gain)
        form = self.form or wish.dtype
        return wish._replace(unit=wish.gain).numbers(form) + wish.thinning(matrix.k_axis) + wish.not_finite(E4M3, "nan")

    def variants(self, matrix: Matrix, named: Named, sizes: Mapping[str, int], dtype: torch.dtype) -> list[Tensor]:
        scale = spread(matrix.turned(named[matrix.scale]), self.block[0], length(matrix.n, sizes), -2)
        exact = matrix.turned(named[matrix.name]).double() * spread(scale, self.block[1], length(matrix.k, sizes))
        return [exact, exact.float().to(dtype)]
