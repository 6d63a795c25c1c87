"""The one form that every op lowers to."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Scale:
    """One factor for each block of an operand. A side of None spans the whole dimension."""

    values: Tensor
    block: tuple[int | None, int | None]

    def spread(self, operand: Tensor) -> Tensor:
        """Each element's factor, in fp64."""
        factors = self.values.double()
        for dim, side in zip((-2, -1), self.block, strict=True):
            if side not in (None, 1) and factors.shape[dim] != 1:
                factors = factors.repeat_interleave(side, dim).narrow(dim, 0, operand.shape[dim])
        return factors.expand(operand.shape)

    def narrowed(self, dim: int, lines: slice) -> "Scale":
        """The scale of some rows (`dim` is -2) or columns (-1) of the operand."""
        if (side := self.block[dim]) is None:
            return self
        if side == 1:
            return Scale(self.values.narrow(dim, lines.start, lines.stop - lines.start), self.block)
        blocks = torch.arange(lines.start, lines.stop, device=self.values.device) // side
        return Scale(self.values.index_select(dim, blocks), (1, self.block[1]) if dim == -2 else (self.block[0], 1))


@dataclass(frozen=True)
class Product:
    """`alpha·(a∘a_scale)(b∘b_scale) + beta·c`, with `a [..., M, K]` and `b [..., K, N]`.

    `c` is broadcast to the output, so a bias is a `c` with `beta = 1`. With `beta = 0` it is not read.
    """

    a: Tensor
    b: Tensor
    a_scale: Scale | None = None
    b_scale: Scale | None = None
    alpha: float = 1.0
    beta: float = 0.0
    c: Tensor | None = None

    def window(self, *part: slice) -> "Product":
        """The product that gives a part of the output: some matrices, if there is a batch, rows and columns."""
        *batch, rows, columns = part

        def of(x: Tensor, *last: slice) -> Tensor:
            return x[(*batch[: x.ndim - 2], *last)]

        def scale_of(scale: Scale | None, dim: int, lines: slice) -> Scale | None:
            return scale and replace(scale, values=of(scale.values, whole, whole)).narrowed(dim, lines)

        whole = slice(None)
        return replace(
            self,
            a=of(self.a, rows, whole),
            b=of(self.b, whole, columns),
            a_scale=scale_of(self.a_scale, -2, rows),
            b_scale=scale_of(self.b_scale, -1, columns),
            c=None if self.c is None else self.c.expand(self.shape)[part],
        )

    def in_fp64(self) -> Tensor:
        """Its value, if no operand holds a NaN or an infinity."""
        a, b = self.a.double(), self.b.double()
        a = a * self.a_scale.spread(a) if self.a_scale else a
        b = b * self.b_scale.spread(b) if self.b_scale else b
        value = a @ b if self.alpha == 1 else self.alpha * (a @ b)
        return value + self.beta * self.c.double() if self.beta and self.c is not None else value

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.a.shape[:-1], self.b.shape[-1])

    @property
    def k(self) -> int:
        return self.a.shape[-1]

    @property
    def scaled(self) -> bool:
        return self.a_scale is not None or self.b_scale is not None

    @property
    def scale_run(self) -> int | None:
        """How many terms along K share their scales, or None if all do."""
        sides = (self.a_scale and self.a_scale.block[1], self.b_scale and self.b_scale.block[0])
        return min((side for side in sides if side), default=None)
