"""Weights as codes of a few bits, with a scale for each group along K: integers with zero points, and NF4."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from ...oracles.formats import FP32, INT32, Format
from ..checks import check_choice
from ..memory.named import Named
from ..sizes import length
from ..specs.inputs import UINT8, Described
from ..specs.terms import Terms
from ..values.side import Recipe, times, unless_one
from ..values.wishes import Wish
from .weights import Matrix, Weights, spread

if TYPE_CHECKING:
    import torch
    from torch import Tensor

_ORDERS = ("low", "high", "awq")
_AWQ = (0, 4, 1, 5, 2, 6, 3, 7)
_CONTAINERS = {"none": None, "int32": INT32, "uint8": UINT8}
# From "QLoRA: Efficient Finetuning of Quantized LLMs", as bitsandbytes has it in fp32.
_NF4 = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635),
    *(-0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725),
    *(0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)


def places(count: int, order: str) -> tuple[int, ...]:
    """Where each of the codes in a word lies, from its lowest bits up."""
    if check_choice("order of codes", order, _ORDERS) == "awq" and count != len(_AWQ):
        raise ValueError("the order awq is for codes of 4 bits in int32")
    return _AWQ if order == "awq" else tuple(range(count))[:: 1 if order == "low" else -1]


@dataclass(frozen=True)
class Packed(Weights):
    """Integers, as (q − zero)·scale."""

    bits: int = 4
    zero: str = "none"
    grouped: bool = True  # otherwise a scale spans K
    scale_form: Format | None = None  # otherwise the case's dtype
    container: Format | None = None  # otherwise each code has a byte
    along_k: bool = True
    order: str = "low"

    has_zeros = False

    @classmethod
    def read(cls, name: str, terms: Terms) -> Self:
        bits, container = int(name[-1]), _CONTAINERS[terms.choice("pack", _CONTAINERS)]
        zero = terms.choice("zero", ("int", "none", "float", "offset", "packed")) if cls is Packed else "none"
        if not container and (term := next((x for x in ("pack_axis", "pack_order") if x in terms), zero == "packed")):
            raise ValueError(f"{'zero=packed' if term is True else term} needs a container too, as in pack=int32")
        along_k, order = terms.choice("pack_axis", "kn") == "k", terms.choice("pack_order", _ORDERS)
        grouped = terms.choice("scales", ("group", "channel")) == "group"
        own = cls(
            bits, zero, grouped, FP32 if terms.dtypes("scale_dtype", ("fp32",)) else None, container, along_k, order
        )
        places(own._per_word, order)
        return own

    @property
    def has_group_size(self) -> bool:
        return self.grouped

    @property
    def has_wide_scales(self) -> bool:
        return True

    @property
    def _per_word(self) -> int:
        return 8 * self.container.itemsize // self.bits if self.container else 1

    @property
    def _middle(self) -> int:
        return 1 << self.bits - 1

    def operands(self, matrix: Matrix) -> list[Described]:
        n, k, per = matrix.n, matrix.k, f"/{self._per_word}" * (self._per_word > 1)
        groups, words = f"{k}/group_size" if self.grouped else "1", self.container or UINT8
        codes = matrix.lengths(n, k + per) if self.along_k else matrix.lengths(n + per, k)
        zero_form = {"int": UINT8, "packed": words}.get(self.zero, self.scale_form)
        zero = Described(matrix.zero, matrix.lengths(n + per * (self.zero == "packed"), groups), zero_form, fixed=True)
        scale = Described(matrix.scale, matrix.lengths(n, groups), self.scale_form, fixed=True)
        return [Described(matrix.name, codes, words, fixed=True), scale, *[zero] * (self.zero != "none")]

    def recipe(self, matrix: Matrix, name: str, wish: Wish) -> Recipe:
        form = self.scale_form or wish.dtype
        unit = max(wish.unit / self._spread, 2 * wish.dtype.smallest_normal)
        if name == matrix.scale:
            return wish.scales(form, unit) + wish.not_finite(form, "nan")
        if name == matrix.name:
            return self._codes(wish)
        if self.zero == "offset":
            return [("ones", {}), times(0)] if wish.values == "ones" else wish._replace(unit=unit).numbers(form)
        if self.zero == "float" and wish.is_real:
            return [("normal", {"seed": wish.seed}), times(self._middle / 3), ("shifted", {"by": self._middle})]
        each = self._in_each_code if self.zero == "packed" else 1
        if wish.values == "ones":
            return wish.words(0, self._middle * each)
        if wish.leaves_nothing_to_luck:  # it is even where the codes are odd, and odd where they are even
            return wish.words((2 * self._middle - 2) * each, wish.turn % 2 * each)
        halves = self.zero == "float" and wish.values == "integers"  # which lie between two codes
        count = self._middle * (1 if wish.is_positive else 4 if halves else 2)
        return wish.words((count - 1) * each) + unless_one(0.5 if halves else 1)

    @property
    def _spread(self) -> float:
        """About the size of a code less its zero point."""
        return self._middle / 2

    @property
    def _in_each_code(self) -> int:
        """The word whose codes are all 1."""
        return sum(1 << self.bits * place for place in range(self._per_word))

    def _codes(self, wish: Wish) -> Recipe:
        each, middle = self._in_each_code, self._middle
        if wish.values == "ones":
            return wish.words(0, (middle + 1) * each)
        if wish.leaves_nothing_to_luck and not (wish.turn % 2 and self.zero in ("none", "offset")):
            return wish.words((2 * middle - 2) * each, (1 - wish.turn % 2) * each)
        return (
            wish.words((middle - 1) * each, middle * each) if wish.is_positive else wish.words((2 * middle - 1) * each)
        )

    def variants(self, matrix: Matrix, named: Named, sizes: Mapping[str, int], dtype: torch.dtype) -> list[Tensor]:
        n, k = length(matrix.n, sizes), length(matrix.k, sizes)

        def of_each_code(x: Tensor) -> Tensor:
            return spread(x, sizes["group_size"] * self.grouped, k).float()

        codes = self._unpacked(matrix.turned(named[matrix.name]), *((-1, k) if self.along_k else (-2, n)))
        zero = None if self.zero == "none" else matrix.turned(named[matrix.zero])
        zero = self._unpacked(zero, -2, n) if zero is not None and self.zero == "packed" else zero
        scale = of_each_code(matrix.turned(named[matrix.scale]))
        return self._dequantised(codes, scale, None if zero is None else of_each_code(zero), dtype)

    def _unpacked(self, words: Tensor, dim: int, count: int) -> Tensor:
        from ..packing import unpack_codes

        return unpack_codes(words, self.bits, dim, self.order).narrow(dim, 0, count) if self.container else words

    def _dequantised(self, codes: Tensor, scale: Tensor, zero: Tensor | None, dtype: torch.dtype) -> list[Tensor]:
        def rounded(x: Tensor) -> Tensor:
            return x.to(dtype).float()

        point, offset = (self._middle, zero) if zero is None or self.zero == "offset" else (zero, None)
        codes, offset = codes.float(), scale.new_zeros(()) if offset is None else offset
        exact = (codes.double() - point) * scale + offset
        steps, folded = codes - point, rounded(offset - point * scale)
        ways = (rounded(steps) * scale + offset, rounded(steps * scale) + offset, exact)
        return [exact, *map(rounded, (*ways, codes * scale + folded, rounded(codes * scale) + folded))]


class Nf4(Packed):
    """Each code is a place in a table."""

    _spread = 1

    def _codes(self, wish: Wish) -> Recipe:
        """Of its numbers, only ±1 and 0 have few bits."""
        each = self._in_each_code
        if wish.values == "signs":
            return wish.words(each, times=15)
        return wish.words(0, 15 * each) if wish.values == "ones" else super()._codes(wish)

    def _dequantised(self, codes: Tensor, scale: Tensor, zero: Tensor | None, dtype: torch.dtype) -> list[Tensor]:
        numbers = scale.new_tensor(_NF4)[codes.long()]
        early = numbers.to(dtype).float() * scale
        return [numbers.double() * scale, (numbers * scale).to(dtype), early, early.to(dtype)]
