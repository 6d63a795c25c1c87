"""The map of a fault's wrong elements."""

import math
import re

from ..outcome import Outcome
from ..properties.case import Case
from ..reports.measures import WrongMap

_MOST_EDGES = 64


def map_of(case: Case, outcome: Outcome) -> WrongMap | None:
    if not (outcome.verdict and (mismatch := outcome.verdict.mismatch) and (picture := mismatch.picture)):
        return None
    if outcome.output >= len(case.out_shapes) or not case.out_shapes[outcome.output]:  # a gradient, or a scalar
        return None
    shape = (1, *case.out_shapes[outcome.output])
    rows, whole = picture.shape[0], picture.shape == (math.prod(shape[:-1]), shape[-1])
    groups: list[int] = []
    if whole and len(shape) == 4:
        groups = list(range(0, rows, shape[-2]))
    elif whole:
        groups = case.spec.grouping.row_starts(case)
    groups = sorted({row for row in groups if 0 < row < rows})
    config = " ".join(launch.config for launch in outcome.launches[:1])
    sides = [re.search(rf"\b(?:block(?:_size)?_?|tile_?|b){dim}=(\d+)", config, re.IGNORECASE) for dim in "mn"]
    tile = (int(sides[0][1]), int(sides[1][1])) if sides[0] and sides[1] else None
    name = case.spec.grouping.spelling.name.format(outcome.output)
    sizes = case.describe_sizes() + f", {name}" * (len(case.out_shapes) > 1)
    groups = groups if len(groups) <= _MOST_EDGES else []
    return WrongMap(sizes, picture.origin, picture.shape, picture.cell, list(picture.grid), groups, tile)
