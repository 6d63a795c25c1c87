"""Cases in which only some arguments require a gradient. A backward often skips the others, and may skip too much."""

from collections.abc import Iterator
from contextlib import suppress

from ...properties.case import Case
from ...properties.moves.sizing import plainest, sized, with_live_rows
from ...properties.space import Space
from ..call_variants import frozen_sets
from ..configs import pinned
from ..rounds import Brief, Group, Traits

_TOPIC = "set of arguments that require no gradient"
_SIDE, _MATRICES = 19, 2
# Signs leave no gradient at zero, and sparse integers keep an activation where it has a slope.
_FAMILIES = ("signs", "integers")


def for_each_frozen_set(brief: Brief, traits: Traits) -> list[Group]:
    """All have one shape and one config, so that a set costs at most one compilation of the backward."""
    space, base = brief.space, pinned(traits.bases[0], traits.bases[0].config or 0, traits.configs)

    def group(like: Case, frozen: tuple[str, ...], instead: Group | None = None) -> Group:
        each = (like.changed(frozen=frozen, values=space.family(name)) for name in _FAMILIES)
        return Group(tuple(dict.fromkeys(each)), topic=_TOPIC, instead=instead)

    sets = frozen_sets(base)
    small = next(_telling(base, space), None) if sets and space.op.dims else None
    return [group(small, x, instead=group(base, x)) if small else group(base, x) for x in sets]


def _telling(base: Case, space: Space) -> Iterator[Case]:
    """A small case in which every argument counts towards the result, if the space has one."""
    grouping = space.op.grouping
    sizes = {"batch": _MATRICES, "g": _MATRICES, "m": grouping.rows(_SIDE, blocks=_MATRICES), "n": 21, "k": 35}
    if "beta" in space.op.fields:
        base = base.changed(beta=next(filter(None, space.choices("beta", base.dtype)), base.beta))
    with suppress(ValueError):  # too large in this space
        case = with_live_rows(grouping.dealt_out(sized(plainest(base, space), sizes, space)))
        yield from [case] * (case in space and case.fits)
