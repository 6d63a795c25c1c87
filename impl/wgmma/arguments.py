"""The kernel's one parameter, as arguments.cuh declares it."""

import functools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..cuda import driver
from ..frame import tma
from ..frame.problem import Operand
from .layout import LINE_BYTES

ARGUMENT_BYTES = 576
_ADDRESSES = struct.Struct("3Q")
_NUMBERS = struct.Struct("7q13I")


class Numbers(NamedTuple):
    out_strides: Sequence[int]
    first_strides: Sequence[int]
    second_strides: Sequence[int]
    sizes: tuple[int, int, int, int]  # count, m, n and k
    last_matrices: tuple[int, int]
    scale_logs: tuple[int, int]
    out_in_vectors: bool
    band: int
    pair: tuple[int, int]
    slices: int

    def packed(self) -> bytes:
        return _NUMBERS.pack(*(x for field in self for x in (field if isinstance(field, Sequence) else [field])))


@dataclass(frozen=True, eq=False)
class Form:
    """All of the parameter but the tensors' addresses."""

    a: driver.Tiling
    b: driver.Tiling
    out: driver.Tiling | None
    numbers: bytes
    device: int


def tiling_of(operand: Operand, lines: int) -> driver.Tiling:
    """In boxes of so many lines."""
    (count, *sizes), (across, line) = tma.geometry(operand)
    itemsize = operand.tensor.itemsize
    return driver.Tiling(itemsize, (sizes[1], sizes[0], count), (line, across), (LINE_BYTES // itemsize, lines))


@functools.lru_cache(maxsize=4096)
def filled_in(form: Form, out: int, a: int, b: int, first: int = 0, second: int = 0) -> driver.Parameters:
    maps = (
        driver.tensor_map(tiling, address, form.device) if tiling else bytes(driver.TENSOR_MAP_BYTES)
        for tiling, address in ((form.a, a), (form.b, b), (form.out, out))
    )
    whole = b"".join((*maps, _ADDRESSES.pack(out, first, second), form.numbers))
    return driver.Parameters(whole.ljust(ARGUMENT_BYTES, b"\0"))
