"""Operands as TMA reads them: where they lie if it can, and else from a copy in the call's workspace."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..cuda import driver, program
from ..cuda.fields import strided
from ..cuda.prepared import WORKSPACE, Address, Field, Step
from ..frame import tma
from ..frame.problem import VECTOR_BYTES, Operand, Problem, ceil_div
from . import variants
from .arguments import COPY_BYTES, Stack
from .layout import LINE_BYTES, read_size

PIECES = 3  # the bf16 numbers that add up to one of fp32


class Source(NamedTuple):
    """One operand, with K last."""

    operand: Operand
    staged: bool

    @staticmethod
    def of(operand: Operand) -> "Source":
        """Tensor cores read FP8 along K only."""
        itemsize = operand.itemsize
        if itemsize == 1 and operand.transposed:
            return Source(operand.by_rows(), True)
        return Source(operand, itemsize == 4 or bool(tma.why_unreadable("", operand)))

    @property
    def matrices(self) -> int:
        """A broadcast one counts once."""
        return self.operand.shape[0] if self.operand.strides[0] else 1

    @property
    def straddles(self) -> bool:
        """Whether a step of most lines lies in two of L2's, which is several times as slow to load."""
        pitch = self.operand.strides[1] * self.operand.itemsize
        return not self.staged and bool(pitch % LINE_BYTES and LINE_BYTES % pitch)

    def as_read(self, start: Address) -> Stack:
        """`start` is the copy's, if it is staged."""
        itemsize = self.operand.itemsize
        if not self.staged:
            shape, strides = tma.geometry(self.operand)
            return Stack(start, itemsize, shape, (*strides, 1))
        count = self.matrices * (PIECES if itemsize == 4 else 1)
        return Stack.packed(start, read_size(itemsize), (count, *self.operand.shape[1:]))


def sources_of(problem: Problem) -> tuple[Source, Source]:
    return Source.of(problem.a), Source.of(problem.b.turned)


def staged_bytes(problem: Problem) -> int:
    sources = (x for member in problem.products if member.k for x in sources_of(member))
    return sum(x.as_read(Address(WORKSPACE)).nbytes for x in sources if x.staged)


class Staging:
    """The copies for one launch of the main kernel."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._copies: list[tuple[Source, Address, Stack]] = []

    def place(self, source: Source, start: Address) -> Stack:
        """Where TMA will find an operand that starts there."""
        if not source.staged:
            return source.as_read(start)
        copy = source.as_read(Address(WORKSPACE, self.nbytes))
        self._copies.append((source, start, copy))
        self.nbytes += copy.nbytes
        return copy

    def steps(self, capacity: int, device: torch.device, pdl: bool) -> Sequence[Step]:
        """One for all the copies, if there are any."""
        if not self._copies:
            return []
        fields: list[Field] = [struct.pack("Q", pdl)]
        blocks = 0
        for source, start, copy in self._copies:
            (_, lines, length), span, first = copy.shape, VECTOR_BYTES // copy.itemsize, blocks
            blocks += ceil_div(source.matrices * lines * ceil_div(length, span), variants.PLAIN_THREADS)
            numbers = struct.pack("6I", source.matrices, lines, length, copy.strides[1] // span, first, blocks)
            fields += *strided(start, source.operand.strides), copy.start, numbers
        fields.append(bytes((capacity - len(self._copies)) * COPY_BYTES))
        itemsize = source.operand.itemsize
        kernel = program.load(variants.staging(itemsize, capacity), device.index)
        return [Step(driver.Launch(kernel, blocks, f"{itemsize=}", pdl), fields)]
