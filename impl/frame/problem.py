"""A call's operands, reduced to what can matter to a kernel."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

VECTOR_BYTES = 16  # the widest load of one thread, and the alignment that TMA needs


@dataclass(frozen=True)
class Operand:
    """A stack of matrices in memory order: [matrix, line, element], where a line is a row or a column.

    A dim of size 1 is never stepped along, so its stride is replaced by the most convenient one.
    """

    tensor: torch.Tensor
    transposed: bool  # its lines are columns
    shape: tuple[int, int, int]
    strides: tuple[int, int, int]
    itemsize: int
    excess: int  # the bytes by which it starts past a 16-byte boundary

    @staticmethod
    def of(tensor: torch.Tensor) -> "Operand":
        """Read a 2-D or 3-D tensor by rows or by columns, whichever suits its strides."""
        tensor = tensor.resolve_neg()  # a lazily negated view keeps the other sign in memory
        shape, memory = tensor.shape, (tensor.itemsize, tensor.data_ptr() % VECTOR_BYTES)
        count, rows, columns = (1, *shape)[-3:]
        steps = [step if size > 1 else 0 for size, step in zip(shape, tensor.stride(), strict=True)]
        across, down, right = (0, *steps)[-3:]
        by_rows = Operand(tensor, False, (count, rows, columns), (across, down, right if columns > 1 else 1), *memory)
        if by_rows.aligned:
            return by_rows
        by_columns = Operand(tensor, True, (count, columns, rows), (across, right, down if rows > 1 else 1), *memory)
        return by_columns if by_columns.aligned or (down == 1 and right != 1) else by_rows

    @functools.cached_property
    def turned(self) -> "Operand":
        """The transposes of its matrices."""
        return Operand.of(self.tensor.mT)

    def by_rows(self) -> "Operand":
        """The same matrices, with their rows as lines whatever the strides."""
        if not self.transposed:
            return self
        (count, columns, rows), (across, right, down) = self.shape, self.strides
        return Operand(self.tensor, False, (count, rows, columns), (across, down, right), self.itemsize, self.excess)

    def sliced(self, length: int, *, k_last: bool) -> "Operand":
        """One matrix as a stack, each starting so much further along K. `k_last` is whether lines run along K."""
        _, line, element = self.strides
        return replace(self, strides=(length * (element if k_last else line), line, element))

    @property
    def vector(self) -> int:
        """The elements in 16 bytes."""
        return VECTOR_BYTES // self.itemsize

    @property
    def aligned(self) -> bool:
        """Whether every line is contiguous and starts on a 16-byte boundary."""
        across, line, element = self.strides
        return element == 1 and math.gcd(across, line) % self.vector == 0 and not self.excess

    @property
    def whole_vectors(self) -> bool:
        """Whether every line also ends on such a boundary, so that no 16-byte load straddles a mask."""
        return self.aligned and self.shape[2] % self.vector == 0

    @property
    def lines_overlap(self) -> bool:
        return self.shape[1] > 1 and self.strides[1] < self.shape[2]


@dataclass(frozen=True, kw_only=True)
class Problem:
    """`count` products [m, k]·[k, n]. If `ragged`, they have m rows between them, not m rows each."""

    a: Operand
    b: Operand
    count: int
    m: int
    n: int
    k: int
    ragged: bool = False
    indexed: bool = False  # each block of rows names its matrix
    listed: bool = False  # it stands for `products`, each with its own tensors and sizes
    scale_block: tuple[int, int] | None = None  # how much of N and of K shares a scale
    extras: tuple[torch.Tensor, ...] = ()  # the offsets, the indices, both scales, or the addend

    @property
    def products(self) -> Sequence["Problem"]:
        return (self,)

    @property
    def weights(self) -> dict[int, torch.Tensor]:
        """Each `b`, by its slot among the addresses."""
        return {2: self.b.tensor}

    def addresses(self, out: Any) -> list[int]:
        """Those of a launch into `out`, in the order of their slots."""
        return [x.data_ptr() for x in (out, self.a.tensor, self.b.tensor, *self.extras)]

    @property
    def operands(self) -> dict[str, Operand]:
        """Everything that is loaded tile by tile, under the caller's names."""
        return {"a": self.a, "b": self.b}

    @property
    def itemsize(self) -> int:
        return self.a.itemsize

    @property
    def stepped(self) -> bool:
        """Whether an operand has neither contiguous rows nor contiguous columns."""
        return any(x.strides[2] != 1 for x in self.operands.values())

    @property
    def mean_rows(self) -> int:
        return ceil_div(self.m, self.count) if self.ragged else self.m

    def vector(self, path: str) -> int:
        """How many neighbouring elements this path can load as one: 16 bytes' worth, or 1."""
        return self.a.vector if path in ("tma", "wgmma") or all(x.whole_vectors for x in self.operands.values()) else 1


def ceil_div(x: int, y: int) -> int:
    return -(-x // y)
