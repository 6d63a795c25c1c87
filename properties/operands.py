"""From a case to its arguments, and from those to the products that the oracle judges."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..oracles.product import Product, Scale
from . import values
from .case import Case
from .memory import POISON, Guarded, allocate
from .ops import BLOCK_ROWS, Operand, Role
from .pages import outdate, tile
from .recipes import recipe_for
from .rooms import room_of, rooms

# Each product of one output, with its region there.
Parts = list[tuple[Any, Product]]
T = TypeVar("T")

# Primes, so that an offset that wraps at a power of two lands on other values.
_PERIODS = (7, 251, 257)


def tensors(case: Case, device: str | torch.device = "cpu") -> tuple[Any, ...]:
    """The arguments of the case's call, in order. Each tensor is surrounded by NaN."""
    return arguments(case, {guarded.name: guarded.tensor for guarded in build(case, torch.device(device))})


class Site:
    """The memory of a case. Its earlier calls are built there one after another, and then the case itself."""

    def __init__(self, case: Case, device: torch.device, *, guarded: bool = True) -> None:
        self._rooms, self._device = rooms(case, guarded=guarded), device
        self._memory = {name: allocate(room, device) for name, room in self._rooms.items()}
        self._built: list[Guarded] = []

    def build(self, case: Case) -> list[Guarded]:
        former, built = self._built, []
        for memory in self._memory.values() if former else ():
            memory.fill_(POISON)
        for operand, place in zip(case.operands, case.placements, strict=True):
            room, dtype = room_of(case, operand), getattr(torch, case.torch_dtype(operand))
            built.append(Guarded(operand.name, place, dtype, self._memory[room], self._rooms[room].start))
        for operand, guarded in filling_order(case, built):
            self._fill(case, operand, guarded.stored)
        for operand, guarded in zip(case.operands, built, strict=True):
            if operand.role is not Role.OUTPUT:
                guarded.seal()
        outdate([guarded.tensor for guarded in former], [guarded.tensor for guarded in built])
        self._built = built
        return built

    def _fill(self, case: Case, operand: Operand, stored: Tensor) -> None:
        if operand.role is Role.INDEX:
            stored.copy_(torch.tensor(case.index_values, dtype=torch.int32))
        elif recipe := recipe_for(case, operand):
            made: Any = generated_shape(case, stored.shape)
            with self._device:
                for step, keywords in recipe:
                    made = getattr(values, step)(made, **keywords)
            # Whether a cast from fp64 rounds once or twice depends on the device. From fp32 there is one way.
            tile(stored, made.float())


def build(case: Case, device: torch.device) -> list[Guarded]:
    return Site(case, device).build(case)


def filling_order(case: Case, items: Sequence[T]) -> list[tuple[Operand, T]]:
    """The operands, each with its item. If they are aliased, `a` is filled last."""
    pairs = list(zip(case.operands, items, strict=True))
    return pairs[::-1] if case.aliased else pairs


def generated_shape(case: Case, stored: Sequence[int]) -> tuple[int, ...]:
    """The part of an operand whose values are generated. A sampled case repeats it."""
    periods = _PERIODS[-len(stored) :] if case.sampled else stored
    return tuple(map(min, stored, periods))


def arguments(case: Case, named: Mapping[str, Any]) -> tuple[Any, ...]:
    """Put the operands, given by name, in their places among the other arguments."""
    given: dict[str, Any] = {operand.argument: [] for operand in case.spec.operands}
    for operand in case.operands:
        if operand.problem is None:
            given[operand.argument] = named[operand.name]
        else:
            given[operand.argument].append(named[operand.name])
    given["out_dtype"] = getattr(torch, case.out_format.torch_name)
    return tuple(given[name] if name in given else getattr(case, name) for name in case.spec.arguments)


def lower(case: Case, named: Mapping[str, Tensor]) -> list[Parts]:
    """The parts of each output."""
    if case.spec.listed:
        each = ([named[f"{argument}{i}"] for argument in "abc"] for i in range(len(case.problems)))
        return [[(..., Product(a, b, alpha=case.alpha, beta=case.beta, c=c))] for a, b, c in each]
    a, b = named["a"], named["b"] if case.spec.b_dims == ("k", "n") else named["b"].mT
    if case.spec.ragged:
        return [by_offsets(a, b, case.index_values)]
    if case.spec.indexed:
        rows = (slice(i * BLOCK_ROWS, i * BLOCK_ROWS + live) for i, (_, live) in enumerate(case.blocks))
        return [[(at, Product(a[at], b[group])) for at, (group, live) in zip(rows, case.blocks, strict=True) if live]]
    if case.spec.scaled:
        bn, bk = case.block_size
        a_scale, b_scale = Scale(torch.atleast_2d(named["a_scale"]), (1, bk)), Scale(named["b_scale"].mT, (bk, bn))
        return [[(None if a.ndim == 1 else ..., Product(torch.atleast_2d(a), b, a_scale, b_scale))]]
    return [[(..., Product(a, b))]]


def by_offsets(a: Tensor, b: Tensor, ends: list[int]) -> Parts:
    spans = enumerate(pairwise([0, *ends]))
    return [(slice(lo, hi), Product(a[lo:hi], b[group])) for group, (lo, hi) in spans if hi > lo]
