"""Memory: every operand, and whatever a kernel allocates, lies in poison and is inspected afterwards."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import MethodWrapperType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...oracles.fetching import fetch
from ..layout import Placement
from . import pages
from .buffers import LARGE, Room
from .torch_ops import COMPARISONS, PRODUCTS, name_of
from .tracing import uncompiled

# All bits set: NaN in every float format, and -1 in every integer.
POISON = 0xFF

# What one case may allocate between guards. Later allocations are only poisoned: a kernel that tunes
# itself can make thousands, and each guarded one is kept until the case ends.
_GUARDED_ALLOCATIONS = 64
_GUARDED_BYTES = 1 << 30
_MOST_JOINED = 1 << 23  # bytes, since they are copied

Run = tuple[Tensor, Tensor | None]  # some bytes, and what they should equal: None stands for poison


def allocate(room: Room, device: torch.device) -> Tensor:
    if room.fenced:
        return pages.fenced(room.size, device, room.at_end)
    if not room.start:  # a sanitizer must see the memory end where the operand does
        return torch.full((room.size,), POISON, dtype=torch.uint8, device=device)
    return pages.poison(room.size, device)


@dataclass(frozen=True)
class Damage:
    """Bytes that a kernel had no right to change."""

    name: str
    inside: bool  # elements of an input, rather than memory around something
    description: str


class Guarded:
    """One tensor, whose storage starts `start` bytes into poisoned memory."""

    def __init__(self, name: str, place: Placement, dtype: torch.dtype, memory: Tensor, start: int) -> None:
        self.name, self.memory, self._place, self._start = name, memory, place, start
        self.tensor = pages.place(memory, start, place.shape, place.stride, place.offset, dtype)
        self.nbytes = memory.numel()
        self.inspected, self.writable = self.nbytes <= LARGE, True
        self._sealed: Tensor | None = None

    @classmethod
    def alone(cls, name: str, place: Placement, dtype: torch.dtype, device: torch.device) -> "Guarded":
        return cls(name, place, dtype, pages.poison(place.nbytes + 2 * place.guard_bytes, device), place.guard_bytes)

    @property
    def stored(self) -> Tensor:
        """The distinct elements."""
        place = self._place
        return self.tensor.as_strided(place.stored_shape, place.stride) if 0 in place.stride else self.tensor

    def poison(self) -> None:
        """Poison its elements, and leave the evidence of any stray write."""
        self._elements(self.memory).fill_(POISON)

    def mend(self) -> None:
        """Poison again whatever was damaged around an output."""
        self.memory.masked_fill_(self.changed(), POISON)

    def seal(self, copy: Tensor | None = None) -> None:
        """Make it an input: from now on its elements must not change either. `copy` is of its memory as it is."""
        self.writable = False
        self._sealed = self.memory.clone() if copy is None and self.inspected else copy

    def changed(self) -> Tensor:
        """For each byte of an inspected memory, whether it is damaged."""
        if self._sealed is not None:
            return self.memory != self._sealed
        changed = self.memory != POISON
        self._elements(changed).fill_(False)
        return changed

    def as_it_should_be(self) -> list[Run]:
        """Runs that together show any damage."""
        if self._sealed is not None:
            return [(self.memory, self._sealed)]
        place = self._place
        if not self.tensor.is_contiguous():
            memory = self.memory.clone()
            self._elements(memory).fill_(POISON)
            return [(memory, None)]
        first = self._start + place.offset * place.itemsize
        return [(self.memory[:first], None), (self.memory[self._start + place.nbytes :], None)]

    def damage(self) -> Damage | None:
        if not self.inspected or not (changed := self.changed()).any():
            return None
        place = self._place
        inside = self._elements(changed).any(-1).nonzero()
        if len(inside):
            text = f"{len(inside)} of the elements of {self.name} changed, first {self.name}{inside[0].tolist()}"
            return Damage(self.name, True, text)
        hits = changed.view(-1, place.itemsize).any(-1).nonzero()[:, 0] - self._start // place.itemsize
        first = int(hits[0])
        if first < place.offset:
            where = f"{place.offset - first} before its start"
        elif first >= place.span:
            where = f"{first - place.span + 1} past its end"
        else:
            where = f"in a gap between its elements, {first - place.offset} from its start"
        if len(hits) == 1:
            return Damage(self.name, False, f"1 element outside {self.name} changed; it is {where}")
        return Damage(self.name, False, f"{len(hits)} elements outside {self.name} changed; the first is {where}")

    def _elements(self, by_byte: Tensor) -> Tensor:
        """Of a tensor that parallels the memory, the part that parallels the elements' bytes."""
        place = self._place
        stride = (*(s * place.itemsize for s in place.stride), 1)
        start = by_byte.storage_offset() + self._start + place.offset * place.itemsize
        return by_byte.as_strided((*place.stored_shape, place.itemsize), stride, start)


def start_inspecting(tensors: list[Guarded]) -> Callable[[], tuple[Guarded, Damage] | None]:
    """The result is as `fetch`'s. It gives a changed input if there is one, else a stray write."""
    any_damage = start_comparing(runs_of(tensors))

    def first_damage() -> tuple[Guarded, Damage] | None:
        if not any_damage():
            return None
        found = [(guarded, damage) for guarded in tensors if (damage := guarded.damage())]
        return max(found, key=lambda pair: pair[1].inside)

    return first_damage


def runs_of(tensors: Iterable[Guarded]) -> Iterator[Run]:
    return (run for guarded in tensors if guarded.inspected for run in guarded.as_it_should_be())


def start_comparing(runs: Iterable[Run]) -> Callable[[], bool]:
    """Whether any byte is not as it should be. The result is as `fetch`'s."""
    flags = list(_changes(runs))
    fetched = fetch([torch.stack([flag.to(flags[0].device) for flag in flags])] if len(flags) > 1 else flags)
    return lambda: any(changed.any() for changed in fetched())


def _changes(runs: Iterable[Run]) -> Iterator[Tensor]:
    """Flags, of which one is set if any byte is damaged. Small runs are joined, and compared in one launch."""
    waiting: dict[tuple[torch.device, bool], list[Any]] = {}
    size = 0
    for run, wanted in runs:
        if run.is_cpu:  # where a launch costs nothing, and NumPy compares bytes ten times as fast
            if run.numpy().min(initial=POISON) != POISON if wanted is None else (run.numpy() != wanted.numpy()).any():
                yield torch.tensor(True)
            continue
        if (size := size + run.numel()) > _MOST_JOINED:
            yield from map(_differs, waiting.values())
            waiting, size = {}, run.numel()
        waiting.setdefault((run.device, wanted is None), []).append((run, wanted))
    yield from map(_differs, waiting.values())


def _differs(pairs: list[Any]) -> Tensor:
    runs, wanted = (x[0] if len(x) == 1 or x[0] is None else torch.cat(x) for x in zip(*pairs, strict=True))
    return (runs != (POISON if wanted is None else wanted)).any()


class Allocations(TorchFunctionMode):
    """While active, a kernel's new tensors lie between guards, and `torch.empty` and its kin return poison.

    Otherwise an output left unwritten would often hold the right answer from the call before.
    """

    _EMPTY = (torch.empty, torch.empty_like, torch.empty_strided, Tensor.new_empty, Tensor.new_empty_strided)
    _FILLED = (torch.zeros, torch.zeros_like, Tensor.new_zeros, torch.full, torch.full_like, Tensor.new_full)
    # It sees every use of a tensor, and so must be quick. `torch.tensor` makes tables of sizes and addresses.
    _MAKERS = frozenset(map(id, (*_EMPTY, *_FILLED, torch.tensor)))

    def __init__(
        self,
        device: torch.device,
        *,
        with_guards: bool = True,
        positive: bool = False,
        tell: Callable[[Guarded], None] = lambda _: None,
    ) -> None:
        super().__init__()
        self._device, self._positive, self._tell = device, positive, tell
        self._most = _GUARDED_ALLOCATIONS if with_guards else 0
        self._handed_out: list[weakref.ref[Tensor]] = []
        self.guarded: list[Guarded] = []
        self._bytes = 0  # of their memory
        self.poisoned_integers = False
        self.torch_multiplied = False  # the kernel has called one of torch's own products
        self.checked_itself = False  # and since then has compared two tensors

    @uncompiled
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        made = func(*args, **(kwargs or {}))
        if torch.compiler.is_compiling() or type(func) is MethodWrapperType:  # the read of an attribute
            return made
        if id(func) not in self._MAKERS:
            self.torch_multiplied |= (name := name_of(func)) in PRODUCTS
            self.checked_itself = (name in COMPARISONS and self.torch_multiplied) or self.checked_itself
            return made
        if not self._may_replace(made) or (kwargs or {}).get("out") is not None:
            return made
        self.poisoned_integers |= func in self._EMPTY and not made.is_floating_point()
        full = self._bytes + made.nbytes > _GUARDED_BYTES
        if full or made.nbytes > LARGE or len(self.guarded) >= self._most:
            return self._unguarded(made) if func in self._EMPTY else made
        place = Placement(tuple(made.shape), made.stride(), 0, made.element_size())
        name = f"the {str(made.dtype).removeprefix('torch.')} {list(made.shape)} that the kernel allocated"
        self.guarded.append(guarded := Guarded.alone(name, place, made.dtype, made.device))
        self._bytes += guarded.nbytes
        self._tell(guarded)
        given = guarded.tensor.detach()
        self._handed_out.append(weakref.ref(given))
        return self._with_its_sign(given) if func in self._EMPTY else given.copy_(made)

    def _with_its_sign(self, fresh: Tensor) -> Tensor:
        return pages.with_positive_poison(fresh) if self._positive else fresh

    def _unguarded(self, made: Tensor) -> Tensor:
        storage: Any = made.untyped_storage()
        if made.is_cuda or storage.nbytes() <= _GUARDED_BYTES:
            storage.fill_(POISON)
            return self._with_its_sign(made)
        # On a CPU, a huge tensor takes no memory until it is written. An offset that wraps meets unmapped pages.
        memory = pages.fenced(storage.nbytes(), made.device, at_end=False)
        return pages.place(memory, 0, made.shape, made.stride(), 0, made.dtype)

    def lives(self) -> list[tuple[Guarded, "weakref.ref[Tensor]"]]:
        """Each guarded allocation, and a reference that lasts while the kernel keeps it, as it may a workspace."""
        return list(zip(self.guarded, self._handed_out, strict=True))

    def _may_replace(self, made: Tensor) -> bool:
        return (
            type(made) is Tensor
            and made.layout == torch.strided
            and made.device.type == self._device.type
            and made.numel() > 0
            and not made.requires_grad
        )


def has_poison(tensor: Tensor, indices: Iterable[tuple[int, ...]]) -> bool:
    """At any of these, of either sign."""
    (bits,) = fetch([torch.stack([tensor[at].detach().reshape(1).clone().view(torch.uint8) for at in indices])])()
    poison = torch.full((2, tensor.itemsize), POISON, dtype=torch.uint8)
    pages.with_positive_poison(poison[1].view(tensor.dtype))
    return bool((bits[:, None] == poison).all(2).any())
