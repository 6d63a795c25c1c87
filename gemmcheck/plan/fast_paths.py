"""Cases for fast paths, which ask for many things at once, and cases that lack just one of those things."""

import math
from dataclasses import replace
from functools import partial
from itertools import count, cycle, product
from random import Random
from typing import Any

from ..properties.case import Case
from ..properties.moves.confining import confined
from ..properties.moves.resizing import mapped
from ..properties.moves.sizing import plainest
from ..properties.ops import Role
from ..properties.space import Space

_WHOLE_TILES = ("mn", "", "k", "mn", "mnk", "mk", "nk")
_USUAL_TILE = 128
# What a check for a fast path may forget.
_DEPARTURES: tuple[dict[str, Any], ...] = ({"offset": 1}, {"pad": 1}, {"pad": 16, "gap": 1}, {"step": 2})


class FastPaths:
    def __init__(self, space: Space, random: Random) -> None:
        self._space, self._random = space, random
        self._turns = count(random.randrange(4 * len(_WHOLE_TILES)))
        departures = list(product((operand.argument for operand in space.op.operands), _DEPARTURES))
        self._departures = cycle(random.sample(departures, len(departures)))

    def dense(self, case: Case) -> Case:
        """Every operand is dense and aligned, and some sizes are whole tiles. Groups mostly stay ragged."""
        turn, space, random = next(self._turns), self._space, self._random
        dense, grouping = self._oriented(case, turn), space.op.grouping
        whole = grouping.own_sizes({dim: dim in _WHOLE_TILES[turn % len(_WHOLE_TILES)] for dim in "mnk"})
        for dim in space.op.free_dims:
            step = random.choice((64, 128, 128)) if whole[dim] else 16
            step = math.lcm(step, space.multiple(dim), space.align or 1)
            if space.limits(dim)[1] < 4 * step:  # few of its sizes are whole tiles, and all matter
                continue
            if grouping.extent_of(dim) == "group" and case.extents("group") and random.random() < 0.75:
                *first, last = dense.extents("group")
                dense = grouping.with_groups(dense, (*first, last + -dense.sizes()[dim] % step))
            elif [x for x in whole if not whole[x]] == [dim] and self._can_have_a_tail(dim) and random.random() < 0.75:
                # A path that masks only this size can go wrong in a tail that follows whole tiles.
                dense = mapped(dense, dim, partial(_with_a_tail, step=step))
            else:
                dense = mapped(dense, dim, partial(_nearest_multiple, step=step))
        return self._either(confined(dense, space), case)

    def nearly(self, case: Case) -> Case:
        """A dense case with one operand amiss; or one of any sizes, whose lines are all padded to be aligned."""
        if self._random.random() < 0.25:
            padded = self._oriented(case, self._random.randrange(4))
            for operand in case.operands:
                layout = padded.layout(operand.name)
                padded = self._either(
                    padded.with_layout(operand.name, replace(layout, align=layout.align or 16)), padded
                )
            return self._either(padded, case)
        dense = self._oriented(self.dense(case), self._random.choice((0, 0, 1, 1, 2, 3)))
        argument, change = next(self._departures)
        name = [operand.name for operand in dense.operands if operand.argument == argument][-1]
        return self._either(dense.with_layout(name, replace(dense.layout(name), **change)), case)

    def _can_have_a_tail(self, dim: str) -> bool:
        return dim != self._space.op.grouping.group_dim and self._space.limits(dim)[1] >= 2 * _USUAL_TILE

    def _oriented(self, case: Case, bits: int) -> Case:
        """With plain operands, of which the two lowest bits transpose `b` and `a`."""
        case = plainest(case, self._space)
        for operand in case.operands:
            if operand.role is Role.FACTOR and self._space.layouts(operand) >= {"contiguous", "transposed"}:
                transposed = bool(bits >> (operand.argument == case.operands[0].argument) & 1)
                case = case.with_order(operand.name, transposed=transposed)
        return case

    def _either(self, wanted: Case, otherwise: Case) -> Case:
        return wanted if wanted in self._space and wanted.fits else otherwise


def _nearest_multiple(size: int, step: int) -> int:
    return max(round(size / step), 1) * step if size else 0


def _with_a_tail(size: int, step: int) -> int:
    """An odd multiple of the step, past the first tile. An empty size stays empty."""
    if not size:
        return 0
    if size < _USUAL_TILE:
        size += _USUAL_TILE
    return (size // step | 1) * step
