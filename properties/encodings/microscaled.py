"""The microscaling formats: FP4 or FP8 elements, with a scale of one byte for each block along K."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from ...oracles.formats import E4M3
from ..memory.named import Named
from ..sizes import length
from ..specs.inputs import UINT8, Described
from ..specs.terms import Terms
from ..values.side import Recipe, times
from ..values.wishes import Wish
from .weights import Matrix, Weights, spread

if TYPE_CHECKING:
    import torch
    from torch import Tensor

_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)  # and with bit 3 set, their opposites
_BIAS, _NAN = 127, 255  # of e8m0
_UNITS_OF_E4M3 = 2.0**-5, 2.0**6  # which leave its scales room to vary


@dataclass(frozen=True)
class Microscaled(Weights):
    fp4: bool = True  # otherwise its elements are e4m3
    e8m0: bool = True  # otherwise its scales are e4m3
    swizzled: bool = False

    @classmethod
    def read(cls, name: str, terms: Terms) -> Self:
        return cls(name.endswith("4"), name.startswith("mx"), terms.switch("swizzle"))

    @property
    def k_multiple(self) -> int:
        return 32 if self.e8m0 else 16

    @property
    def has_wide_scales(self) -> bool:
        return not self.e8m0

    @property
    def has_subnormal_scales(self) -> bool:
        return not self.e8m0

    @property
    def narrow_run(self) -> int | None:
        return None if self.fp4 else self.k_multiple

    def operands(self, matrix: Matrix) -> list[Described]:
        n, k, block = matrix.n, matrix.k, self.k_multiple
        scales = (*matrix.outer, f"512 {n}/128 {k}/{4 * block}") if self.swizzled else matrix.lengths(n, f"{k}/{block}")
        codes = (matrix.lengths(n, f"{k}/2"), UINT8) if self.fp4 else (matrix.lengths(n, k), E4M3)
        return [
            Described(matrix.name, *codes, fixed=True, viewed_as="float4_e2m1fn_x2" * self.fp4),
            Described(
                matrix.scale, scales, UINT8 if self.e8m0 else E4M3, fixed=True, viewed_as="float8_e8m0fnu" * self.e8m0
            ),
        ]

    def recipe(self, matrix: Matrix, name: str, wish: Wish) -> Recipe:
        if name == matrix.name:
            mask, plus = (0, 0x22) if wish.values == "ones" else (0x77 if wish.is_positive else 0xFF, 0)
            plus |= (0x22, 0x11, 0x44)[wish.turn % 3] * wish.leaves_nothing_to_luck
            codes = wish.words(mask & ~plus, plus) if self.fp4 else wish._replace(unit=wish.gain).numbers(E4M3)
            return codes + wish.thinning(matrix.k_axis)
        unit = wish.unit / (wish.gain if not self.fp4 else 1 if wish.values == "ones" else 2)
        if self.e8m0:
            least = _BIAS + round(math.log2(unit))
            exponents: Recipe = [("noise", {"seed": wish.seed}), ("remainder", {"of": 3, "plus": least - 1})]
            if wish.leaves_nothing_to_luck:
                exponents = [("powers", {"seed": wish.turn}), ("remainder", {"of": 4, "plus": least - 1})]
            recipe, nan = wish.words(0, least) if wish.values == "ones" else exponents, str(_NAN)
        elif wish.values == "subnormals" and "flush_subnormals" not in wish.precision:
            recipe, nan = [("staircase", {"seed": wish.turn, "steps": 7}), times(E4M3.smallest_subnormal)], "nan"
        elif wish.values == "full_width_scales" and wish.tested:  # as the largest block of a real tensor has
            recipe, nan = [*wish.scales(E4M3, 256), ("clamped", {"low": 0.0, "high": E4M3.largest})], "nan"
        else:
            recipe, nan = wish.scales(E4M3, min(max(unit, _UNITS_OF_E4M3[0]), _UNITS_OF_E4M3[1])), "nan"
        recipe += wish.not_finite(E4M3, nan)
        rows, columns = length(matrix.n, wish.sizes), length(matrix.k, wish.sizes) // self.k_multiple
        return recipe + [("tile_padding", {"rows": rows, "columns": columns, "value": nan})] * self.swizzled

    def variants(self, matrix: Matrix, named: Named, sizes: Mapping[str, int], dtype: torch.dtype) -> list[Tensor]:
        import torch

        from ..packing import unpack_codes, unswizzle_scales

        n, k, codes, scale = length(matrix.n, sizes), length(matrix.k, sizes), named[matrix.name], named[matrix.scale]
        scale = (scale.view(torch.float8_e8m0fnu) if self.e8m0 else scale).float()
        scale = unswizzle_scales(scale, n, k // self.k_multiple) if self.swizzled else scale
        numbers = scale.new_tensor([*_E2M1, *(-x for x in _E2M1)])[unpack_codes(codes, 4).long()] if self.fp4 else codes
        exact = numbers.float() * spread(scale, self.k_multiple, k)
        return [exact, exact.to(dtype)]
