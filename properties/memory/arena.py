"""The operands of many small cases, in few allocations: each is poisoned, copied and compared in one launch."""

from collections.abc import Iterator, Mapping
from itertools import chain

from torch import Tensor

from ..case import Case
from ..layout import round_up
from ..ops import Role
from . import pages
from .buffers import Room, room_of
from .guards import Guarded, Run, allocate, runs_of
from .operands import fill, placed
from .stock import Stock

# torch's allocator cuts blocks of this size from segments that are all alike, so what it keeps does not grow.
_SLAB_BYTES = 2**23
_ALIGNMENT = 512  # as `pages.poison` has it


class Arena:
    """Is given each case's `rooms`. An operand has the storage, guards and bits that it would have in a `Site`."""

    def __init__(self, cases: Mapping[Case, Mapping[str, Room]], stock: Stock) -> None:
        shared = [_shared(case, rooms) for case, rooms in cases.items()]
        cuts = list(_cuts([size for sizes in shared for size in sizes.values()]))
        slabs = [pages.poison(sum(sizes), stock.device) for sizes in cuts]
        pieces = _pieces(slabs, cuts)
        unused = iter(pieces)
        self.operands: list[list[Guarded]] = []
        for (case, rooms), own in zip(cases.items(), shared, strict=True):
            memory = {name: next(unused) if name in own else allocate(x, stock.device) for name, x in rooms.items()}
            self.operands.append(built := placed(case, rooms, memory))
            fill(case, built, stock.values)

        copies = [slab.clone() for slab in slabs]
        copy_of = dict(zip(map(id, pieces), _pieces(copies, cuts), strict=True))
        for case, built in zip(cases, self.operands, strict=True):
            for operand, guarded in zip(case.operands, built, strict=True):
                if operand.role is not Role.OUTPUT:
                    guarded.seal(copy_of.get(id(guarded.memory)))
        self._slabs: list[Run] = [*zip(slabs, copies, strict=True)]
        self._apart = [x for x in chain(*self.operands) if id(x.memory) not in copy_of]

    def runs(self) -> Iterator[Run]:
        """As `runs_of` all its operands."""
        return chain(self._slabs, runs_of(self._apart))


def _shared(case: Case, rooms: Mapping[str, Room]) -> dict[str, int]:
    """The size of each room that lies in a slab. No byte of a slab may change."""
    written = [room_of(case, operand) for operand in case.operands if operand.role is Role.OUTPUT]
    return {name: round_up(x.size, _ALIGNMENT) for name, x in rooms.items() if not (x.fenced or name in written)}


def _cuts(sizes: list[int]) -> Iterator[list[int]]:
    """Those of each slab."""
    own: list[int] = []
    total = 0
    for size in sizes:
        if own and total + size > _SLAB_BYTES:
            yield own
            own, total = [], 0
        own.append(size)
        total += size
    yield from [own] if own else []


def _pieces(slabs: list[Tensor], cuts: list[list[int]]) -> list[Tensor]:
    return [piece for slab, sizes in zip(slabs, cuts, strict=True) for piece in slab.split_with_sizes(sizes)]
