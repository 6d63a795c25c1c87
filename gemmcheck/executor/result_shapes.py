"""Work out how the shapes of a reference's results follow from its inputs' sizes, inside a domain."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import combinations, combinations_with_replacement

from ..properties.case import Case
from ..properties.moves.confining import confined
from ..properties.moves.resizing import resized
from ..properties.moves.sizing import sized
from ..properties.space import Space
from ..properties.specs.inputs import UNKNOWN, Length

# Times a unit that most references can group by. No product of some is in proportion to another.
_UNIT, _PRIMES, _SAMPLES = 32, (2, 3, 5, 7, 11, 13, 17, 19, 23), 3
_SMALL_DIVISOR = 8


def round_cases(space: Space, dtype: str) -> list[Case]:
    """Those that any reference should take."""
    turns = range(_SAMPLES if space.op.dims else 1)
    return list(dict.fromkeys(_in_primes(space, dtype, turn, _UNIT) for turn in turns))


def other_cases(space: Space, taken: list[Case]) -> Iterator[Case]:
    """Which the reference may refuse. The caller adds to `taken` each that it does not.

    A domain can give the round cases one value of a size, or two sizes the same values. These tell such sizes apart
    wherever the domain does.
    """
    first = taken[0]
    if (small := _in_primes(space, first.dtype, 0, 1)) not in taken:
        yield small
    for shape in sorted(space.shapes, key=lambda shape: math.prod(shape.values())) or [{}]:
        start = confined(first, space, shape)
        for case in (start, *_beside(start, space)):
            if case in space and _tells_more(case, taken):
                yield case


def _in_primes(space: Space, dtype: str, turn: int, unit: int) -> Case:
    op = space.op
    primes = (_PRIMES[(at + turn) % max(len(op.dims), _SAMPLES)] for at in range(len(op.dims)))
    sizes = {x: prime * (unit if x in op.sides[:4] else 1) for x, prime in zip(op.dims, primes, strict=True)}
    return sized(space.smallest(dtype), sizes, space)


def _beside(case: Case, space: Space) -> Iterator[Case]:
    for dim, own in case.sizes().items():
        step = space.multiple(dim)
        for size in (own // 2, 2 * own, own - step, own + step, own - _UNIT, own + _UNIT):
            with suppress(ValueError):  # it would be too large
                yield from [resized(case, {dim: size})] if size > 0 else []


def _tells_more(case: Case, taken: Sequence[Case]) -> bool:
    """Whether it is the first to change a size, or the ratio of two."""

    def measures(x: Case) -> list[Fraction]:
        return [Fraction(*pair) for pair in combinations((*x.sizes().values(), 1), 2)]

    return any(
        len({*others}) == 1 and own not in others for own, *others in zip(*map(measures, (case, *taken)), strict=True)
    )


def fitted(lengths: Sequence[int], sizes: Sequence[dict[str, int]]) -> str:
    """The simplest formula that gives each length from its sizes, or else UNKNOWN."""
    for dims in (x for count in range(4) for x in combinations_with_replacement(sizes[0], count)):
        seen = {(length, math.prod(own[dim] for dim in dims)) for length, own in zip(lengths, sizes, strict=True)}
        ratios = [Fraction(*pair) for pair in seen]
        # With rounding down, the ratio of one sample alone would fit nearly anything.
        likely = (x for x in ratios if x and (ratios.count(x) > 1 or x.denominator <= _SMALL_DIVISOR))
        for ratio in sorted(likely, key=lambda x: (x.denominator, x)):
            if all(math.floor(ratio * product) == length for length, product in seen):
                return str(Length(dims, ratio.numerator, ratio.denominator))
    return UNKNOWN
