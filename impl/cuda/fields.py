"""The structs of types.cuh, as fields of a launch."""

import struct
from collections.abc import Sequence

from .prepared import Address, Field


def strided(start: Address | None, strides: Sequence[int] = (0, 0, 0)) -> list[Field]:
    return [start or bytes(8), struct.pack("3q", *strides)]


def output(start: Address, shape: Sequence[int], strides: Sequence[int], in_vectors: bool) -> list[Field]:
    return [*strided(start, strides), struct.pack("3I4x", *shape[1:], in_vectors)]
