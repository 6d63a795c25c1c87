"""The kernels' parameters, as arguments.cuh, stage.cu and add_parts.cu declare them."""

import struct
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from ..cuda import driver, fields
from ..cuda.prepared import Address, Field, TensorMap
from ..frame.problem import ceil_div
from .layout import LINE_BYTES

HEADER_BYTES, PRODUCT_BYTES = 64, 832
COPY_BYTES = 64
ADDITION_BYTES = 72
SCALARS = Address(-2)  # the word after a list's addresses
_NO_MAP = bytes(driver.TENSOR_MAP_BYTES)


class Stack(NamedTuple):
    """Matrices in memory, as [matrix, line, element]. Strides are in elements."""

    start: Address
    itemsize: int
    shape: tuple[int, int, int]
    strides: tuple[int, int, int]

    @staticmethod
    def packed(start: Address, itemsize: int, shape: tuple[int, int, int]) -> "Stack":
        """Its lines start on 16 bytes and, unless they are short, on the 128 that TMA fetches at once."""
        _, lines, length = shape
        unit = (LINE_BYTES if length * itemsize > LINE_BYTES else 16) // itemsize
        pitch = ceil_div(length, unit) * unit
        return Stack(start, itemsize, shape, (lines * pitch, pitch, 1))

    @property
    def nbytes(self) -> int:
        """Of a packed one, and the gap to where the next may start."""
        return ceil_div(self.shape[0] * self.strides[0] * self.itemsize, LINE_BYTES) * LINE_BYTES

    def as_output(self, in_vectors: bool) -> list[Field]:
        return fields.output(self.start, self.shape, self.strides, in_vectors)

    def map(self, lines: int, device: int) -> TensorMap:
        """In boxes of so many lines."""
        box = LINE_BYTES // self.itemsize, lines
        return TensorMap(driver.Tiling(self.itemsize, self.shape[::-1], self.strides[1::-1], box), self.start, device)


def scalars(alpha: float, beta: float) -> int:
    """As one word, which a launch takes as it does an address."""
    return int.from_bytes(array("f", (alpha, beta)), "little")


class Header(NamedTuple):
    matrices: int
    log_bn: int
    log_steps: int
    band: int
    pair_m: int
    pair_n: int
    slices: int
    parts: int
    terms: int
    pdl: bool
    gathers_a: bool
    gathers_b: bool

    def fields(self, listed: bool) -> list[Field]:
        return [SCALARS if listed else bytes(8), struct.pack("12I8x", *self)]


def product(
    maps: Sequence[TensorMap | None], out: list[Field], others: Sequence[list[Field]], numbers: Sequence[int]
) -> list[Field]:
    """`others` are first, second, whole_a and whole_b; `numbers` are k, a_last, b_last and end_unit."""
    return [*(x or _NO_MAP for x in maps), *out, *(x for other in others for x in other), struct.pack("4I", *numbers)]
