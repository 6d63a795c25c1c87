"""From a case to its arguments."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ..oracles.fusing import fuser_on
from .buffers import filling_order, generated_shape, room_of, rooms
from .case import Case
from .encodings import ENCODINGS
from .memory import POISON, Guarded, allocate
from .ops import Operand, Role
from .pages import outdate, tile
from .values import steps
from .values.recipes import recipe_for
from .values.side import Recipe

# For so few elements the host is quicker than a card on which nothing is fused, or that has kernels yet to load.
SMALL = 2**14
_NOISES = (2**12, 2**15, 2**18)  # how many hashes are kept for one seed
_BY_POSITION = steps.BY_POSITION.union(*(encoding.pointwise_steps for encoding in ENCODINGS))


def tensors(case: Case, device: str | torch.device = "cpu") -> tuple[Any, ...]:
    """The arguments of the case's call, in order, with any keywords last. Each tensor is surrounded by NaN."""
    named = {guarded.name: guarded.tensor for guarded in build(case, torch.device(device))}
    return tuple(arguments(case, named).values())


class Site:
    """The memory of a case. Its earlier calls are built there one after another, and then the case itself."""

    def __init__(self, case: Case, device: torch.device, *, guarded: bool = True, stock: "Stock | None" = None) -> None:
        self._stock = stock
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
        kept = {_view_of(x): x.tensor for x in former}
        for guarded in built:  # a cache may know a tensor by its identity
            guarded.tensor = kept.get(_view_of(guarded), guarded.tensor)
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
            stored.copy_(torch.tensor(case.index_values, dtype=torch.int32), non_blocking=True)
        elif recipe := recipe_for(case, operand):
            if self._stock and stored.numel() and not case.sampled:
                stored.copy_(self._stock.values(recipe, stored.shape))
            else:
                tile(stored, _made(recipe, generated_shape(case, stored.shape), stored.device))


class Stock:
    """Values for many small cases. If a recipe goes by position alone, a smaller operand has a larger one's first."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._made: dict[str, Tensor] = {}

    def values(self, recipe: Recipe, shape: tuple[int, ...]) -> Tensor:
        (step, keywords), *rest = recipe
        count = math.prod(shape)
        if self._device.type == "cpu" and step in ("signs", "integers") and count <= _NOISES[-1]:
            # Hashing is most of the work there, and many recipes differ only in what they make of the hashes.
            noise = _noise(keywords["seed"], next(x for x in _NOISES if x >= count))[:count].view(shape)
            limit = keywords.get("limit", 0)
            made = (noise % (2 * limit + 1) - limit if step == "integers" else (noise & 1) * 2 - 1).double()
            return _made(rest, made, self._device)
        if _BY_POSITION.issuperset(step for step, _ in recipe):
            return self._first(recipe, count).view(shape)
        return _made(recipe, shape, self._device)

    def _first(self, recipe: Recipe, count: int) -> Tensor:
        if len(made := self._made.get(key := repr(recipe), ())) < count:
            made = self._made[key] = _made(recipe, (2 * count,), self._device)
        return made[:count]  # type: ignore[return-value]


@lru_cache(maxsize=64)
def _noise(seed: int, count: int) -> Tensor:
    with torch.device("cpu"):
        return steps.noise((count,), seed)


def _made(recipe: Recipe, start: tuple[int, ...] | Tensor, device: torch.device) -> Tensor:
    """From a shape, or from what earlier steps have made."""
    made: Any = start
    shape = start.shape if isinstance(start, Tensor) else start
    with device if math.prod(shape) > SMALL or fuser_on(device) else torch.device("cpu"):
        for step, keywords in recipe:
            made = getattr(steps, step)(made, **keywords)
    # Whether a cast from fp64 rounds once or twice depends on the device. From fp32 there is one way.
    return made.float().to(device, non_blocking=True)  # type: ignore[no-any-return]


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
            given[operand.argument] = named[operand.name]
        else:
            given[operand.argument].append(named[operand.name])
    given["out_dtype"] = getattr(torch, case.out_format.torch_name)
    return {name: given[name] if name in given else getattr(case, name) for name in case.spec.arguments}
