"""Every triple of classes of M, N and K. A path for one kind of shape, such as a dot product, needs all three."""

from collections.abc import Iterator, Sequence
from itertools import product
from random import Random

from ...properties.space import Space
from .covering import one_of
from .picks import Elements

_TINY = ((1, 1), (2, 8), (9, 32))
_SHORT = (*_TINY, (33, 128), (129, 512))
_LONG = tuple((2**power + 1, 2 ** (power + 1)) for power in range(9, 14))
_TRIES = 6


def shapes_of_each_class(space: Space, others: dict[str, int], most: int, random: Random) -> Iterator[dict[str, int]]:
    """Short sizes go with each other, and a long one with tiny others. `others` has the sizes that stay as they are."""
    dims, elements = [dim for dim in space.op.sides if dim not in others], Elements(space.op)
    tiny, short, long = ({dim: _classes(space, dim, x) for dim in dims} for x in (_TINY, _SHORT, _LONG))
    cells = [*product(*short.values())]
    for own in dims:
        cells += product(*(long[dim] if dim == own else tiny[dim] or short[dim][:2] for dim in dims))
    for cell in cells:
        for attempt in range(_TRIES + 1):  # each among smaller sizes than the last
            sizes = [one_of(x[: max(len(x) * (_TRIES - attempt) // _TRIES, 1)], random) for x in cell]
            if elements(shape := others | dict(zip(dims, sizes, strict=True))) <= most:
                yield shape
                break


def _classes(space: Space, dim: str, ranges: Sequence[tuple[int, int]]) -> list[list[int]]:
    """Each range has two: the sizes that vector loads suit, and the rest."""
    found = []
    for low, high in ranges:
        sizes, vector = [x for x in range(low, high + 1) if space.allows(dim, x)], 16 if high >= 16 else 4
        found += [[x for x in sizes if x % vector == 0], [x for x in sizes if x % vector]]
    return [sizes for sizes in found if sizes]
