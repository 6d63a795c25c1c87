"""From a case to its arguments."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from ...oracles.fusing import fuser_on
from ..case import Case
from ..ops import Operand, Role
from ..outputs.gradients import as_given
from ..values import steps
from ..values.recipes import recipe_for
from ..values.side import Recipe
from .buffers import Room, filling_order, generated_shape, room_of, rooms
from .guards import POISON, Guarded, allocate
from .pages import outdate, tile

# For so few elements the host is quicker than a card on which nothing is fused, or that has kernels yet to load.
SMALL = 2**14
_Values = Callable[[Recipe, tuple[int, ...]], Tensor]


def tensors(case: Case, device: str | torch.device = "cpu") -> tuple[Any, ...]:
    """The arguments of the case's call, in order, with any keywords last. Each tensor is surrounded by NaN."""
    named = {guarded.name: guarded.tensor for guarded in build(case, torch.device(device))}
    return tuple(arguments(case, named).values())


class Site:
    """The memory of a case. Its earlier calls are built there one after another, and then the case itself."""

    def __init__(self, case: Case, device: torch.device, *, guarded: bool = True) -> None:
        self._rooms = rooms(case, guarded=guarded)
        self._memory = {name: allocate(room, device) for name, room in self._rooms.items()}
        self._built: list[Guarded] = []

    def build(self, case: Case) -> list[Guarded]:
        former, built = self._built, placed(case, self._rooms, self._memory)
        for memory in self._memory.values() if former else ():
            memory.fill_(POISON)
        kept = {_view_of(x): x.tensor for x in former}
        for guarded in built if former else ():  # a cache may know a tensor by its identity
            guarded.tensor = kept.get(_view_of(guarded), guarded.tensor)
        fill(case, built)
        for operand, guarded in zip(case.operands, built, strict=True):
            if operand.role is not Role.OUTPUT:
                guarded.seal()
        if former:
            outdate([guarded.tensor for guarded in former], [guarded.tensor for guarded in built])
        self._built = built
        return built


def placed(case: Case, rooms: Mapping[str, Room], memory: Mapping[str, Tensor]) -> list[Guarded]:
    """Its operands, each in the memory of its room, and yet to be filled."""
    built = []
    for operand, place in zip(case.operands, case.placements, strict=True):
        room, dtype = room_of(case, operand), getattr(torch, case.torch_dtype(operand))
        built.append(Guarded(operand.name, place, dtype, memory[room], rooms[room].start))
    return built


def fill(case: Case, built: list[Guarded], values: _Values | None = None) -> None:
    """`values` may have a quicker way to what a recipe makes for a shape."""
    for operand, guarded in filling_order(case, built):
        if case.lies_in_zeros(operand):
            guarded.memory.zero_()
        if operand.is_listed:
            guarded.stored.copy_(torch.tensor(case.index_values, dtype=torch.int32), non_blocking=True)
        elif recipe := recipe_for(case, operand):
            _fill(case, recipe, guarded.stored, values)


def _fill(case: Case, recipe: Recipe, stored: Tensor, values: _Values | None) -> None:
    shape, device = generated_shape(case, stored.shape), stored.device
    block = values(recipe, shape) if values and all(shape) else as_stored(made(recipe, shape, device), device)
    if shape == stored.shape:
        stored.copy_(block)
    else:
        tile(stored, block)


def made(recipe: Recipe, start: tuple[int, ...] | Tensor, device: torch.device) -> Tensor:
    """From a shape, on the device or the host, whichever is quicker; or from what earlier steps made, beside that."""
    if isinstance(start, Tensor):
        device = start.device
    elif math.prod(start) <= SMALL and not fuser_on(device):
        device = torch.device("cpu")
    values: Any = start
    with device:
        for step, keywords in recipe:
            values = getattr(steps, step)(values, **keywords)
    return values  # type: ignore[no-any-return]


def as_stored(values: Tensor, device: torch.device) -> Tensor:
    """Whether a cast from fp64 rounds once or twice depends on the device. From fp32 there is one way."""
    return (values.float() if values.is_floating_point() else values).to(device, non_blocking=True)


def _view_of(guarded: Guarded) -> tuple[object, ...]:
    tensor = guarded.tensor
    return guarded.name, tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype


def build(case: Case, device: torch.device) -> list[Guarded]:
    return Site(case, device).build(case)


def arguments(case: Case, named: Mapping[str, Any]) -> dict[str, Any]:
    """All the arguments of the call, in order, from its operands by name."""
    given: dict[str, Any] = {operand.argument: [] for operand in case.spec.operands}
    for operand in case.operands:
        if operand.problem is None:
            given[operand.argument] = as_given(operand, named[operand.name])
        else:
            given[operand.argument].append(named[operand.name])
    given["out_dtype"] = getattr(torch, case.out_format.torch_name)
    return {name: given[name] if name in given else getattr(case, name, None) for name in case.spec.arguments}


def before_the_call(case: Case, operand: Operand, like: Tensor) -> Tensor:
    """What an output that accumulates was filled with."""
    _fill(case, recipe_for(case, operand), fresh := like.new_empty(like.shape), None)
    return fresh
