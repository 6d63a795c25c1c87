"""Far and long sizes, with the others short enough that a CPU can judge them too."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from random import Random

from ...properties.case import Case
from ...properties.moves.relatives import rival_of
from ...properties.moves.sizing import plainest, sized
from ...properties.space import Space
from ..fills.picks import picked_dims
from ..rounds import Traits

_PAST_16_BITS, _PAST_FP32 = 16, 24
_JUDGED_WHOLE, _MOST_ELEMENTS = 2**20, 2**26
_LONG_SIDE, _LONG_COUNT, _A_TILE = 2**12, 2**6, 2**7


def far_sizes(space: Space, traits: Traits, powers: tuple[int, ...], random: Random, *, on_gpu: bool) -> Iterator[Case]:
    """One size just past each power of two, with the others tiny.

    The first follows another call, and all but those past 2²⁴ are called twice.
    """
    base, free = _base(space, traits), [dim for dim in space.op.dims if dim not in traits.held]
    for dim in (x for x in picked_dims(space.op) if x in free and x != "g"):
        # A count needs only 16 bits, and a sum of over 2²⁴ terms is not exact.
        most = _PAST_FP32 - (dim == "k" or space.op.by_intervals) if dim in space.op.sides else _PAST_16_BITS
        for power in (x for x in powers if x <= most and 2**x < space.limits(dim)[1]):
            sizes = {x: random.randint(2, 3) if power == _PAST_16_BITS and x in space.op.sides else 1 for x in free}
            sizes[dim] = 2**power + random.choice((16 * random.randint(1, 8), random.randint(1, 128)))
            with suppress(ValueError):  # too large in this space
                case = sized(base.changed(sampled=True), sizes, space)
                # On a CPU, a sampled case that is too slow is given up.
                case = case.changed(sampled=not on_gpu or case.elements > _JUDGED_WHOLE)
                if case.elements <= _MOST_ELEMENTS:
                    before = (rival_of(case, space),) * (power == _PAST_16_BITS)
                    yield case.changed(calls="twice" if power < _PAST_FP32 else "once", before=before)


def long_pairs(space: Space, traits: Traits, random: Random, *, on_gpu: bool) -> Iterator[Case]:
    """Two sizes that are long at once, as a heuristic for split-K or for larger tiles may need.

    A GPU also gets each side past 16 bits with the others past a tile, which takes a CPU seconds.
    """
    base, sides = _base(space, traits), space.op.sides
    free = [dim for dim in picked_dims(space.op) if dim not in traits.held]
    long = [{dim: _LONG_SIDE if dim in sides else _LONG_COUNT for dim in pair} for pair in combinations(free, 2)]
    for least in (*long, *({dim: 2**_PAST_16_BITS} for dim in free if dim in sides and on_gpu)):
        sizes = {dim: least.get(dim, _A_TILE) + random.randint(1, _A_TILE - 1) for dim in free if dim in sides}
        sizes |= {dim: least.get(dim, 0) + random.randint(1, 2) for dim in free if dim not in sides}
        with suppress(ValueError):  # too large in this space
            if (case := sized(base.changed(sampled=True), sizes, space)).elements <= _MOST_ELEMENTS:
                yield case


def _base(space: Space, traits: Traits) -> Case:
    base = min(traits.bases, key=lambda case: sum(max(case.extents(dim)) for dim in traits.held))
    return plainest(base.changed(aliased=False, values=space.family("signs")), space)
