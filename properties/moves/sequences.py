"""Sizes to try in place of one, and tuples made from others: what shrinking and resizing are built from."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from typing import Any


def lesser(size: int, multiple: int = 1) -> list[int]:
    """Sizes to try in place of one, ascending. One is simpler than zero, which is a special case.

    Faults are not monotonic in a size, so besides bisection these hold the tile edges, and sizes with the
    same tail.
    """
    units = size // multiple
    if units == 0:
        return [multiple]
    powers = [2**i for i in range(units.bit_length())]
    tried = {3, *powers, *(power + 1 for power in powers), *(units - power for power in powers)}
    tried |= {units % power for power in powers[3:]} | {power + units % power for power in powers[3:]}
    return [multiple * n for n in sorted(tried) if 0 < n < units]


def subsets(items: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """Which to keep: one, a half, the first so many, or all but one."""
    items, count = tuple(items), len(items)
    if count > 1:
        yield from ((item,) for item in items[:16])
        yield from (items[: count // 2], items[count // 2 :])
        yield from (items[:kept] for kept in lesser(count) if count > 16)
        yield from (items[:dropped] + items[dropped + 1 :] for dropped in range(min(count, 32)))


def with_item(items: tuple[Any, ...], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])


def repeated(items: Iterable[Any], count: int) -> tuple[Any, ...]:
    """So many of them, starting again if they run out."""
    return tuple(islice(cycle(items), count))
