"""One operand of a product, measured as the bounds need it."""

import math
from functools import cached_property

from torch import Tensor

from .floats import aligned_size, finite_part, quantum
from .formats import Format, format_of
from .fusing import elementwise
from .product import Scale


class Factor:
    """One operand in fp64. `raw` figures leave its scale out. Reductions run along K and keep the axis."""

    def __init__(self, operand: Tensor, scale: Scale | None, k_axis: int) -> None:
        self.k_axis = k_axis
        self._operand, self._scale = operand, scale
        self.scaled = scale is not None
        self.form = format_of(operand.dtype)
        self.finite, self.raw_size, quanta = _measured(operand, self.form)
        self.size = self.raw_size
        self.quantum = self.raw_quantum = self._least(quanta)
        if self.scaled:
            self.finite, self.size, quanta = _scaled(operand, self.scales, self.raw_size)
            self.quantum = self._least(quanta)

    @cached_property
    def scales(self) -> Tensor:
        return self._scale.spread(self._operand) if self._scale else self.raw_size.new_ones((1, 1))

    @cached_property
    def values(self) -> Tensor:
        return _values(self._operand, self.scales if self.scaled else None)

    def signs(self, terms: slice) -> tuple[Tensor, Tensor, Tensor]:
        """Of some terms: each one's sign; each infinity's alone; and each line's count of those, or NaN with one."""
        at = (..., terms) if self.k_axis == -1 else (..., terms, slice(None))
        signs, of_infinities, counted = _signs(self._operand[at], self.scales[at] if self.scaled else None)
        return signs, of_infinities, counted.sum(self.k_axis, keepdim=True)

    def raw_magnitude(self) -> Tensor:
        """Unlike `raw_size`, with each subnormal as small as it is."""
        return finite_part(self._operand.double()).abs()

    def largest(self) -> Tensor:
        return self._most(self.size)

    def raw_largest(self) -> Tensor:
        return self._most(self.raw_size)

    def total(self) -> Tensor:
        return self.size.sum(self.k_axis, keepdim=True)

    def anywhere(self, mask: Tensor) -> Tensor:
        return mask.any(self.k_axis, keepdim=True)

    def scale_range(self) -> tuple[Tensor, Tensor]:
        """The largest scale, and the finest quantum of any."""
        sizes, quanta = _sizes_and_quanta(self.scales)
        return self._most(sizes), self._least(quanta)

    def least_scale(self) -> Tensor:
        """Of those that are finite and not zero."""
        factors = finite_part(self.scales).abs()
        return self._least(factors.masked_fill(factors == 0, math.inf))

    def outer_scales(self) -> Tensor:
        """The scales that a sum meets. One that spans K is there even if K is empty."""
        if self._scale is None or self._operand.shape[self.k_axis] or self._scale.block[self.k_axis]:
            return self.scales
        return self._scale.spread(self.values.sum(self.k_axis, keepdim=True))

    def has_bad_scale(self) -> Tensor:
        return self.anywhere(_not_finite(self.outer_scales()))

    def _most(self, sizes: Tensor) -> Tensor:
        if sizes.shape[self.k_axis] == 0:
            return sizes.sum(self.k_axis, keepdim=True)
        return sizes.amax(self.k_axis, keepdim=True)

    def _least(self, x: Tensor) -> Tensor:
        if x.shape[self.k_axis] == 0:
            return x.sum(self.k_axis, keepdim=True) + math.inf
        return x.amin(self.k_axis, keepdim=True)


def _values(operand: Tensor, scales: Tensor | None) -> Tensor:
    return operand.double() if scales is None else operand.double() * scales


@elementwise
def _measured(operand: Tensor, form: Format) -> tuple[Tensor, Tensor, Tensor]:
    finite = finite_part(operand.double())
    return finite, aligned_size(finite, form), quantum(finite)


@elementwise
def _scaled(operand: Tensor, scales: Tensor, raw_size: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    finite = finite_part(_values(operand, scales))
    return finite, raw_size * finite_part(scales).abs(), quantum(finite)


@elementwise
def _signs(operand: Tensor, scales: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    values = _values(operand, scales)
    signs, infinite = values.sign().masked_fill(values.isnan(), 0), values.isinf().double()
    return signs, infinite * signs, infinite.masked_fill(values.isnan(), math.nan)


@elementwise
def _sizes_and_quanta(scales: Tensor) -> tuple[Tensor, Tensor]:
    finite = finite_part(scales)
    return finite.abs(), quantum(finite)


@elementwise
def _not_finite(x: Tensor) -> Tensor:
    return ~x.isfinite()
