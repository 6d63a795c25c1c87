"""One far size, with the others tiny. That is cheap enough to judge on a CPU too, and to call more than once."""

from collections.abc import Iterator
from contextlib import suppress
from random import Random

from ..properties.case import Case
from ..properties.relatives import rival_of
from ..properties.sizing import plainest, sized
from ..properties.space import Space
from .picks import picked_dims
from .rounds import Traits

_PAST_16_BITS, _PAST_FP32 = 16, 24
_JUDGED_WHOLE, _MOST_ELEMENTS = 2**20, 2**26


def far_sizes(space: Space, traits: Traits, powers: tuple[int, ...], random: Random, *, on_gpu: bool) -> Iterator[Case]:
    """Just past each power of two. The first follows another call, and all but those past 2²⁴ are called twice."""
    base = min(traits.bases, key=lambda case: sum(max(case.extents(dim)) for dim in traits.held))
    base = plainest(base.changed(aliased=False, values=space.family("signs")), space)
    free = [dim for dim in space.op.dims if dim not in traits.held]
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
