"""How an operand lies in memory, as plain numbers."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from operator import mul
from typing import Any

from .record import Flag, Positive, Record, Whole, Wholes, cached

# The poison around an operand is this many bytes at least and at most. Both are multiples of the
# alignment that CUDA gives an allocation, so an operand with no offset is as aligned as a fresh tensor.
_GUARD_RANGE = (4096, 4 << 20)
_TILE_ROWS = 256
# A far stride grows by a multiple of this many elements, and so keeps every alignment that it had.
_FAR_UNIT = 256


@dataclass(frozen=True, kw_only=True, eq=False)
class Layout(Record):
    """Departures from a fresh contiguous tensor. They keep their meaning when the sizes change."""

    transposed: Flag = False  # the last two dimensions change places in memory
    interleaved: Flag = False  # the batch lies between rows and columns, as attention heads do
    pad: Whole = 0  # unused elements after each row. Fewer than a step are part of being stepped, as in x[:, 1::2].
    gap: Whole = 0  # unused rows after each matrix
    skip: Whole = 0  # and unused elements after those
    align: Whole = 0  # rows are padded to a multiple of this many bytes
    step: Positive = 1  # from one element of a row to the next
    broadcast: Wholes = ()  # the dimensions with stride 0
    offset: Whole = 0  # elements between the start of the storage and the operand
    far: Whole = 0  # the outermost stride is stretched until the last row or matrix starts at 2**far elements

    def _check(self, given: Collection[str]) -> None:
        if self.far and not 31 <= self.far <= 34:
            raise ValueError(f"far is {self.far}, but should be from 31 to 34")

    def departures(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}

    def __repr__(self) -> str:
        return f"Layout({', '.join(f'{name}={value}' for name, value in self.departures().items())})"

    def kinds(self, itemsize: int) -> tuple[str, ...]:
        """What a person would call it. A contiguous layout has no name here."""
        return self._kinds[self.offset * itemsize % 16 == 0]

    @cached
    def _kinds(self) -> tuple[tuple[str, ...], ...]:
        """If its offset breaks 16-byte alignment, and if not."""
        holds = {
            "transposed": self.transposed,
            "interleaved": self.interleaved,
            "padded": self.pad >= self.step or self.gap or self.skip or self.align or self.far,
            "stepped": self.step > 1,
            "broadcast": self.broadcast,
        }
        others = tuple(kind for kind, present in holds.items() if present)
        return (*others, "misaligned"), (*others, "offset") if self.offset else others

    def order(self, dims: int) -> list[int]:
        """The dimensions as they lie in memory, outermost first."""
        order = list(range(dims))
        if self.transposed and dims > 1:
            order[-2], order[-1] = order[-1], order[-2]
        if self.interleaved and dims > 2:
            order[-3], order[-2] = order[-2], order[-3]
        return order

    def place(self, shape: tuple[int, ...], itemsize: int) -> "Placement":
        inner, *outer = self.order(len(shape))[::-1]
        stride, broadcast = [0] * len(shape), self.broadcast
        stretched = next((x for x in outer[::-1] if shape[x] > 1 and x not in broadcast), None) if self.far else None
        stride[inner], count = (0, 1) if inner in broadcast else (self.step, shape[inner] or 1)
        reach = round_up(self.step * count + self.pad, self.align // itemsize or 1)
        for dim in outer:
            if dim == stretched:
                reach += round_up(max(-(-(2**self.far) // (shape[dim] - 1)) - reach, 0), _FAR_UNIT)
            stride[dim], count = (0, 1) if dim in broadcast else (reach, shape[dim] or 1)
            reach = reach * (count + self.gap) + self.skip
        return Placement(shape, tuple(stride), self.offset, itemsize)


PLAIN = Layout()


@dataclass(frozen=True)
class Placement:
    """A tensor's place in its storage, in elements."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    itemsize: int

    @cached
    def span(self) -> int:
        """The length of the storage, which ends with the last element."""
        if 0 in self.shape:
            return self.offset
        return self.offset + 1 + sum(map(mul, self.shape, self.stride)) - sum(self.stride)

    @property
    def nbytes(self) -> int:
        return self.span * self.itemsize

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The shape of the distinct elements."""
        return tuple(n if s else min(n, 1) for n, s in zip(self.shape, self.stride, strict=True))

    @property
    def guard_bytes(self) -> int:
        """Room on each side for a stray tile, or one matrix too many."""
        reach = max([_TILE_ROWS * s for s in self.stride[-2:]] + list(self.stride[:-2]), default=0)
        least, most = _GUARD_RANGE
        return min(round_up(reach * self.itemsize + 1, least), most)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
