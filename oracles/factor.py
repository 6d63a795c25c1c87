"""One operand of a product, measured as the bounds need it."""

import math

from torch import Tensor

from .floats import aligned_size, finite_part, quantum
from .formats import format_of
from .product import Scale


class Factor:
    """One operand in fp64. `raw` figures leave its scale out. Reductions run along K and keep the axis."""

    def __init__(self, operand: Tensor, scale: Scale | None, k_axis: int) -> None:
        self.k_axis = k_axis
        self._operand, self._scale = operand, scale
        self.scaled = scale is not None
        self.form = format_of(operand.dtype)
        self.values = operand.double()
        self.finite = finite_part(self.values)
        self.size = self.raw_size = aligned_size(self.finite, self.form)
        self.quantum = self.raw_quantum = self._least(quantum(self.finite))
        self.scales = self.values.new_ones((1, 1))
        if scale is not None:
            self.scales = scale.spread(operand)
            self.values = self.values * self.scales
            self.finite = finite_part(self.values)
            self.size = self.raw_size * finite_part(self.scales).abs()
            self.quantum = self._least(quantum(self.finite))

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
        factors = finite_part(self.scales)
        return self._most(factors.abs()), self._least(quantum(factors))

    def least_scale(self) -> Tensor:
        """Of those that are finite and not zero."""
        factors = finite_part(self.scales).abs()
        return self._least(factors.masked_fill(factors == 0, math.inf))

    def outer_scales(self) -> Tensor:
        """The scales that a sum meets. One that spans K is there even if K is empty."""
        if self._scale is None or self._operand.shape[self.k_axis] or self._scale.block[self.k_axis]:
            return self.scales
        return self._scale.spread(self.values.sum(self.k_axis, keepdim=True))

    def _most(self, sizes: Tensor) -> Tensor:
        return (-self._least(-sizes)).clamp(min=0)

    def _least(self, x: Tensor) -> Tensor:
        if x.shape[self.k_axis] == 0:
            return x.sum(self.k_axis, keepdim=True) + math.inf
        return x.amin(self.k_axis, keepdim=True)
