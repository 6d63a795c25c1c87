"""The declaration that leaves out the cases which a kernel has refused, worked out from those and the ones it took."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from ..properties.case import Case
from ..properties.declaring import Claims, combined
from ..properties.domain import LAYOUTS
from ..properties.space import Space
from ..properties.specs.terms import term_for
from ..properties.values.choosing import KINDS, NO
from .advice import narrowed

_MOST_TAKEN = 4000  # that the limits are chosen by
_POWERS = [2**n for n in range(17)]
_STEPS = sorted({*_POWERS[1:10], 3, 5, 6, 12, 24, 48, 96}, reverse=True)
_ALIGN = 16  # bytes
_AKIN = (
    16  # times the worth. One check often needs several limits, and any rare trait may fit a few refusals by chance.
)


class _Limit(NamedTuple):
    key: str  # of a declaration
    name: str  # of a size, an operand or a parameter
    value: Any  # for a layout or a parameter, the one that is left out
    outside: frozenset[int]  # the cases that it leaves out, by their places


def leaving_out(refused: Sequence[Case], taken: Sequence[Case], space: Space) -> Claims:
    """Few limits, which leave out few of the cases that were taken. Empty if none leave out all that were refused."""
    if not refused or not taken:
        return {}
    cases = [*refused, *taken[:: -(-len(taken) // _MOST_TAKEN)]]
    bad = frozenset(range(len(refused)))
    limits = [x for x in _limits(cases, len(refused), space) if not bad.isdisjoint(x.outside)]
    chosen: list[_Limit] = []
    gone = frozenset[int]()
    while not bad <= gone:
        best = max(limits, key=partial(_worth, bad, gone, chosen), default=None)
        if not best or not _worth(bad, gone, chosen, best):
            return {}
        chosen.append(best)
        gone |= best.outside
    for limit in sorted(chosen, key=lambda x: len(x.outside & bad)):  # a later one may have made it needless
        if bad <= frozenset[int]().union(*(x.outside for x in chosen if x is not limit)):
            chosen.remove(limit)
    with suppress(ValueError):  # they do not go together
        inside = narrowed(space, claims := _as_claims(sorted(chosen, key=limits.index), space, refused[0].dtype))
        return {} if any(case in inside for case in refused) else claims
    return {}


def _worth(bad: frozenset[int], gone: frozenset[int], chosen: list[_Limit], limit: _Limit) -> float:
    """The further refusals that it leaves out, times their share of all the further cases that it does."""
    new = limit.outside - gone
    akin = any(x.key == limit.key and (x.name == limit.name or x.value == limit.value) for x in chosen)
    # However akin, one that leaves out more cases that were taken than refused is not likely the kernel's own.
    is_likely = akin and 2 * len(new & bad) >= len(new)
    return len(new & bad) ** 2 / max(len(new), 1) * (_AKIN if is_likely else 1)


def _limits(cases: list[Case], refused: int, space: Space) -> Iterator[_Limit]:
    """Of two that leave out the same cases the first is chosen, so the narrower promise comes first."""

    def column(read: Callable[[Case], Hashable]) -> Callable[[Callable[[Any], object]], frozenset[int]]:
        places = defaultdict(list)
        for at, case in enumerate(cases):
            places[read(case)].append(at)
        return lambda test: frozenset(at for value, own in places.items() if test(value) for at in own)

    def of_layouts(argument: str) -> Iterator[_Limit]:
        where = column(partial(_layouts, argument))
        return (_Limit("layouts", argument, x, where(lambda own: x in own)) for x in LAYOUTS)  # noqa: B023

    def of_sizes(dim: str) -> Iterator[_Limit]:
        where = column(lambda case: tuple(case.extents(dim)))
        for step in _STEPS if dim in op.dims else ():
            yield _Limit("multiples", dim, step, where(lambda own: any(x % step for x in own)))  # noqa: B023
        seen = [size for case in cases[refused:] for size in case.extents(dim)] or [1]
        for low in (*_POWERS[::-1], min(seen)):
            yield _Limit("ranges", dim, (low, None), where(lambda own: any(x < low for x in own)))  # noqa: B023
        for high in (*_POWERS, max(*seen, 1)):
            yield _Limit("ranges", dim, (0, high), where(lambda own: any(x > high for x in own)))  # noqa: B023

    def of_parameter(field: str) -> Iterator[_Limit]:
        where, options = column(attrgetter(field)), dict.fromkeys(space.choices(field, cases[0].dtype))
        return (_Limit("spec", field, x, where(lambda own: own == x)) for x in options)  # noqa: B023

    op = space.op
    yield from (x for operand in op.operands for x in of_layouts(operand.argument))
    yield from (x for field in (*op.scalars, *op.grouping.options) for x in of_parameter(field))
    yield from (x for dim in op.extents for x in of_sizes(dim))
    with suppress(ValueError):  # it does not go with what is declared
        aligned = narrowed(space, {"align": _ALIGN})
        yield _Limit("align", "", _ALIGN, column(aligned.__contains__)(lambda inside: not inside))
    for word in ("nan", "infinity"):
        yield _Limit("values", "", [NO + word], column(attrgetter("values"))(KINDS[word].__contains__))


def _layouts(argument: str, case: Case) -> frozenset[str]:
    own = [x for x in case.operands if x.argument == argument]
    orders = ("transposed" if case.layout(x.name).transposed else "contiguous" for x in own)
    return frozenset(orders).union(*map(case.layout_kinds, own))


def _as_claims(limits: list[_Limit], space: Space, dtype: str) -> Claims:
    dropped: dict[tuple[str, str], list[Any]] = defaultdict(list)
    each: list[Claims] = []
    for key, name, value, _ in limits:
        if key in ("layouts", "spec"):
            dropped[key, name].append(value)
        else:
            each.append({key: {name: value} if name else value})
    space = narrowed(space, combined(*each))  # alignment rules out some layouts
    for (key, name), values in dropped.items():
        if key == "spec":
            kept = [x for x in dict.fromkeys(space.choices(name, dtype)) if x not in values]
            each.append({key: [term_for(name, [dtype if x is None else x for x in kept])]})
        else:
            allowed = space.layouts(next(x for x in space.op.operands if x.argument == name))
            each.append({key: {name: [x for x in LAYOUTS if x in allowed and x not in values]}})
    return combined(*each)
