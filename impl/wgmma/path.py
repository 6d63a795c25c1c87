"""What the `wgmma` path can serve, and how a problem becomes its launches."""

import functools
import struct
from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

import torch

from ..cuda import driver, program
from ..cuda.fields import strided
from ..cuda.prepared import WORKSPACE, Address, Field, Prepared, Step, TensorMap
from ..frame import tma
from ..frame.card import Card
from ..frame.config import Config
from ..frame.problem import Operand, Problem, ceil_div
from . import arguments, configs, variants
from .arguments import Stack
from .layout import TRAY_ROWS, TURNED_BOX, layout_of, may_pair
from .staging import PIECES, Source, Staging, sources_of

_LEAST_SCALE_BLOCK = (64, 128)
_SMALLEST = configs.config_of(16, 64, 2, 1, 2)
_SIZE_LIMIT = 2**31  # coordinates are int32
# Of the nine products of two fp32 numbers' pieces, three together are under 2**-20 of the whole, and are zero if that
# is exact in fp32. From this K, leaving them out costs less than fp32's own additions may.
_LEAST_K_FOR_SIX_TERMS = 16


class Member(NamedTuple):
    """One of the products of a call, and where its tensors come among the call's addresses."""

    problem: Problem
    out: torch.Tensor
    slots: Sequence[int]  # of the output, `a`, `b` and the problem's extras


def why_cannot_serve(problem: Problem) -> str | None:
    """Why the kernel cannot compute a problem that is not empty, or None if it can."""
    for name, x in problem.operands.items():
        if max(x.shape) >= _SIZE_LIMIT:
            return f"{name} has shape {list(x.tensor.shape)}, but each size should be under 2**31"
        if problem.itemsize == 4 and x.strides[0] and x.shape[0] * PIECES >= _SIZE_LIMIT:
            return f"{name} has {x.shape[0]} matrices of fp32, but should have under 2**31 / {PIECES}"
    if any(max(x.m, x.n) >= _SIZE_LIMIT for x in problem.products):
        return "an output's sizes should be under 2**31"
    block = problem.scale_block or _LEAST_SCALE_BLOCK
    if any(side < least for side, least in zip(block, _LEAST_SCALE_BLOCK, strict=True)):
        return f"block_size is {block}, but should be at least {_LEAST_SCALE_BLOCK}"
    if configs.most_tiles(_SMALLEST, problem) > configs.MOST_BLOCKS:
        return "the output should have fewer than 2**31 tiles of 16×64"
    return None


def turned(problem: Problem) -> tuple[bool, bool]:
    """Whether `a` and `b` are not read along K. That is compiled into the kernel."""
    a, b = sources_of(problem)
    return a.operand.transposed, b.operand.transposed


def launch(
    problem: Problem, members: Sequence[Member], config: Config, card: Card, pdl: bool, addresses: Sequence[int]
) -> Prepared:
    """Enqueue a problem that is not empty, with its device current."""
    config, steps, workspace = configs.fitted(config, problem), [], 0
    members = sorted(members, key=lambda member: -member.problem.k)  # so that short tiles fill the last gaps
    for first in range(0, len(members), variants.MOST_LISTED):
        one = _Launch(problem, members[first : first + variants.MOST_LISTED], config, card, pdl)
        steps += one.steps()
        workspace = max(workspace, one.workspace_bytes)
    prepared = Prepared(steps, members[0].out.device, workspace)
    prepared.enqueue(*addresses)
    return prepared


class _Launch:
    """One launch of the main kernel, with the copies before it and the addition after it."""

    def __init__(self, problem: Problem, members: Sequence[Member], config: Config, card: Card, pdl: bool) -> None:
        self._problem, self._members, self._config, self._card, self._pdl = problem, members, config, card, pdl
        self._device, self._staging = members[0].out.device, Staging()
        self._pair = configs.pair_for(config, problem, sources_of(problem))
        self._slices, self._parts = configs.cuts_of(config)
        self._gathered = configs.gathered(config, problem, card)
        self._sums: Stack | None = None  # of the parts

    @property
    def workspace_bytes(self) -> int:
        return self._staging.nbytes + (self._sums.nbytes if self._sums else 0)

    def steps(self) -> list[Step]:
        problem, config, members = self._problem, self._config, self._members
        fields, tiles = self._header().fields(problem.listed), 0
        for member in members:
            tiles += configs.most_tiles(config, member.problem)
            fields += self._product(member, tiles // max(self._pair))

        dtype = torch.float32 if self._sums else members[0].out.dtype
        grouping = (
            "LIST" if problem.listed else "INDICES" if problem.indexed else "OFFSETS" if problem.ragged else "BATCH"
        )
        dtypes = problem.a.tensor.dtype, problem.b.tensor.dtype, dtype
        variant = variants.Variant(*dtypes, *turned(problem), grouping, any(self._gathered))
        fields.append(bytes((variant.capacity - len(members)) * arguments.PRODUCT_BYTES))
        blocks, paired = tiles * config.slices, max(self._pair)
        if self._slices == 1:
            room = self._card.processors * layout_of(config, problem.itemsize, dtype.itemsize).resident
            blocks = min(blocks, room // paired * paired)
        kernel = program.load(variants.multiplying(variant, config), self._device.index)
        launch = driver.Launch(
            kernel, blocks, _label(config, self._pair, variant, self._pdl), self._pdl, paired * self._slices
        )
        copies = self._staging.steps(2 * variant.capacity, self._device, self._pdl)
        return [*copies, Step(launch, fields), *([self._addition(self._sums)] if self._sums else [])]

    def _header(self) -> arguments.Header:
        problem, config = self._problem, self._config
        bn, bk = problem.scale_block or (1, config.block_k)
        least_k = self._members[-1].problem.k
        return arguments.Header(
            matrices=len(self._members) if problem.listed else problem.b.shape[0],
            log_bn=bn.bit_length() - 1,
            log_steps=(bk // config.block_k).bit_length() - 1,
            band=max(config.group_m // self._pair[0], 1),
            pair_m=self._pair[0],
            pair_n=self._pair[1],
            slices=self._slices,
            parts=self._parts,
            terms=PIECES**2 if least_k < _LEAST_K_FOR_SIX_TERMS else 6,
            pdl=self._pdl,
            gathers_a=self._gathered[0],
            gathers_b=self._gathered[1],
        )

    def _product(self, member: Member, end_unit: int) -> list[Field]:
        problem, config, device = member.problem, self._config, self._device.index
        sources, (_, *starts) = sources_of(problem), map(Address, member.slots)
        maps: list[TensorMap | None] = []
        for x, start, side, gathered in zip(
            sources, starts, (config.block_m, config.block_n), self._gathered, strict=False
        ):
            maps += (None, None) if gathered or not problem.k else self._maps(x, start, side)
        out, in_vectors = _output_of(member)
        if self._parts > 1:  # rows may run on into their padding
            start, (count, m, n) = Address(WORKSPACE, self._staging.nbytes), out.shape
            pitch = ceil_div(n, 4) * 4
            out = self._sums = Stack(start, 4, (self._parts * count, m, n), (m * pitch, pitch, 1))
            in_vectors = True
        maps.append(out.map(TRAY_ROWS, device) if in_vectors else None)

        extras = [strided(start, (0, *x.stride(), 0)[:3]) for start, x in zip(starts[2:], problem.extras, strict=True)]
        first, second, *_ = (*[strided(None)] * self._problem.listed, *extras, strided(None), strided(None))
        whole = [strided(start, x.operand.by_rows().strides) for start, x in zip(starts, sources, strict=False)]
        numbers = problem.k, *(max(x.matrices - 1, 0) for x in sources), end_unit
        return arguments.product(maps, out.as_output(in_vectors), [first, second, *whole], numbers)

    def _maps(self, source: Source, start: Address, side: int) -> tuple[TensorMap, TensorMap | None]:
        """For whole boxes, and for the lines that those leave over."""
        stack, is_turned, device = self._staging.place(source, start), source.operand.transposed, self._device.index
        box = TURNED_BOX if is_turned else side // (1 + may_pair(self._config))
        edge = 0 if is_turned else stack.shape[1] % box
        return stack.map(box, device), stack.map(edge, device) if edge else None

    def _addition(self, sums: Stack) -> Step:
        (member,) = self._members
        out, in_vectors = _output_of(member)
        fields = [
            *out.as_output(in_vectors),
            sums.start,
            struct.pack("2IQ", out.shape[0], self._parts, self._pdl),
        ]
        blocks = ceil_div(out.shape[0] * sums.strides[0] // 4, variants.PLAIN_THREADS)
        kernel = program.load(variants.adding(member.out.dtype), self._device.index)
        return Step(driver.Launch(kernel, blocks, f"out={member.out.dtype}", self._pdl), fields)


def _output_of(member: Member) -> tuple[Stack, bool]:
    """By rows, and whether TMA can store them."""
    problem, out = member.problem, member.out
    lines = Operand.of(out.view(problem.m, problem.n) if problem.scale_block else out)
    in_vectors = lines.whole_vectors and not (lines.transposed or tma.why_unreadable("out", lines))
    rows = lines.by_rows()
    if in_vectors:
        shape, strides = tma.geometry(rows)
        return Stack(Address(member.slots[0]), out.itemsize, shape, (*strides, 1)), True
    return Stack(Address(member.slots[0]), out.itemsize, rows.shape, rows.strides), False


@functools.cache
def _label(config: Config, pair: tuple[int, int], variant: variants.Variant, pdl: bool) -> str:
    fields = {"path": "wgmma", **asdict(config), "pair": "{}x{}".format(*pair), **variant._asdict(), "pdl": pdl}
    return " ".join(f"{name}={value!r}" for name, value in fields.items())
