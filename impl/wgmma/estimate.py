"""How long a config is likely to take, in cycles of an H100. Only the order of the estimates is used."""

import functools
import math
from typing import NamedTuple

from ..frame.card import Card
from ..frame.config import Config
from ..frame.problem import Problem, ceil_div
from .configs import cuts_of, gathered, may_slice, most_tiles, pair_for, shipped, with_rows_for
from .layout import LINE_BYTES, TURNED_BOX, layout_of
from .staging import Source, sources_of

_FP32_TERMS = 6
_MOST_SLICED_BLOCKS = 3  # for each processor


class Costs(NamedTuple):
    """Fitted to timings on a card, by `python -m benchmarks.estimate`."""

    processor_bytes: float = 75.4  # that one can load in a cycle
    cache_bytes: float = 7330  # that all can, from L2
    memory_bytes: float = 1590  # and from memory
    latency: float = 1950  # of a load
    scaling: float = 145  # for a lone warpgroup to scale a step
    filling: float = 0.0693  # to load a line that a tile does not need, in times the load of one that it does
    straddling: float = 0.767  # the more that a line costs if it does not start on 128 bytes
    receiving: float = 0.321  # a line from the other block of a pair, in times the load of one
    gathering: float = 1100  # for the kernel's own threads to fetch a step of one operand
    gather_latency: float = 1550  # which another block can hide
    starting: float = 340  # before its first load, unless it has room beside the previous kernel
    pairing: float = 652  # for a pair to meet, at its start and its end
    draining: float = 106  # between a tile's last step and the next tile's first, which another block can use
    output_bytes: float = 13.3  # that a processor stores in a cycle
    joining: float = 527  # for a cluster's slices to wait for each other
    sums: float = 1.21  # that it then adds in a cycle
    packing: float = 0.82  # the share of the processors that clusters of over two blocks can cover
    adding: float = 656  # for the kernel that adds parts to start and end
    each_part: float = 143
    part_bytes: float = 1740  # that it reads in a cycle
    idling: float = 0.269  # the share of an idle processor's turn that the others gain, by their clock and their loads
    overlap: float = 5.06  # of the norm by which times that overlap add up: 1 for not at all


_COSTS = Costs()


def by_promise(problem: Problem, card: Card, costs: Costs = _COSTS) -> list[Config]:
    """The shipped configs that suit the problem as they are, the likeliest to be quickest first."""
    configs = _with_their_rows(problem.itemsize, problem.indexed, problem.a.transposed)
    most = ceil_div(problem.k, configs[0].block_k)
    sources, room = sources_of(problem), _MOST_SLICED_BLOCKS * card.processors

    def is_worth_slicing(config: Config) -> bool:
        return config.slices <= min(most, room // most_tiles(config, problem)) and may_slice(config, problem)

    suiting = (x for x in configs if x.slices == 1 or is_worth_slicing(x))
    # The host takes longer over a second launch than the card loses by gathering.
    return sorted(
        suiting, key=lambda x: (not any(gathered(x, problem, card)), _cycles(x, problem, sources, card, costs))
    )


@functools.cache
def _with_their_rows(itemsize: int, indexed: bool, a_turned: bool) -> list[Config]:
    return [config for config in shipped(itemsize) if with_rows_for(config, itemsize, indexed, a_turned) == config]


def cycles(config: Config, problem: Problem, card: Card, costs: Costs = _COSTS) -> float:
    return _cycles(config, problem, sources_of(problem), card, costs)


def _cycles(config: Config, problem: Problem, sources: tuple[Source, Source], card: Card, costs: Costs) -> float:
    rows, columns, itemsize = config.block_m, config.block_n, problem.itemsize
    tiles, steps, height, width = _tiles(config, problem)
    (slices, parts), (pair_m, pair_n) = cuts_of(config), pair_for(config, problem, sources)
    steps = math.ceil(steps / config.slices) * (_FP32_TERMS if itemsize == 4 else 1)
    crowding = tiles * config.slices / card.processors
    turns: float = math.ceil(crowding / (costs.packing if slices > 2 else 1))
    together = min(turns, resident := layout_of(config, itemsize, 2).resident)
    turns -= costs.idling * (turns - crowding)

    multiplying = max(rows, 64) * columns / 32 + costs.scaling * (itemsize == 1 and rows <= 64) / together
    height, width = height + costs.filling * (rows - height), width + costs.filling * (columns - width)
    (a, b), gathers = sources, sum(gathered(config, problem, card))
    of_a, of_b = _bytes(a, rows, height, costs), _bytes(b, columns, width, costs)
    loaded = of_a / pair_n + of_b / pair_m
    taken_in = loaded + costs.receiving * (of_a + of_b - loaded)
    waiting = (costs.gather_latency if gathers else costs.latency / config.num_stages) / together
    step = _overlapped(costs.overlap, multiplying, taken_in / costs.processor_bytes, waiting, gathers * costs.gathering)
    if slices > 1:
        ending = costs.joining + height * width / costs.sums
    else:
        ending = (
            costs.draining / together + height * width * (4 if parts > 1 or itemsize == 4 else 2) / costs.output_bytes
        )
    from_cache = tiles * config.slices * steps * loaded / costs.cache_bytes
    from_memory = problem.count * (problem.n + problem.mean_rows) * problem.k * itemsize / costs.memory_bytes
    each_part = costs.each_part + 4 * problem.count * problem.mean_rows * problem.n / costs.part_bytes
    adding = costs.adding + parts * each_part if parts > 1 else 0
    return (
        _overlapped(costs.overlap, turns * (steps * step + ending), from_cache, from_memory)
        + adding
        + costs.pairing * (pair_m != pair_n)
        + costs.starting * (together == resident)
    )


def _overlapped(norm: float, first: float, second: float, third: float, fourth: float = 0) -> float:
    return math.pow(first**norm + second**norm + third**norm + fourth**norm, 1 / norm)


def _bytes(source: Source, side: int, needed: float, costs: Costs) -> float:
    """What a step of one operand costs, in bytes of lines that lie well."""
    in_boxes = ceil_div(side, TURNED_BOX) * TURNED_BOX if source.operand.transposed else side
    return LINE_BYTES * needed * in_boxes / side * (1 + costs.straddling * (in_boxes != side or source.straddles))


def _tiles(config: Config, problem: Problem) -> tuple[float, float, float, float]:
    """Their number; and the mean of their steps, of the rows that they need, and of the columns."""
    tiles = steps = height = width = 0.0
    for x in problem.products:
        down: float = ceil_div(x.mean_rows, config.block_m)
        if x.indexed:
            down = x.m / config.block_m / x.count
        elif x.ragged:  # groups vary about their mean
            down = max(x.mean_rows / config.block_m + 0.5, 1)
        across = ceil_div(x.n, config.block_n)
        tiles += x.count * down * across
        steps += x.count * down * across * ceil_div(x.k, config.block_k)
        height += x.count * across * x.mean_rows
        width += x.count * down * x.n
    return tiles, steps / tiles, height / tiles, width / tiles
