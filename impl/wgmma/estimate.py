"""How long a config is likely to take, in cycles of an H100. Only the order of the estimates is used."""

import math

from ..frame.card import Card
from ..frame.config import Config
from ..frame.problem import Problem, ceil_div
from .configs import fitted, pair_for, shipped
from .layout import LINE_BYTES, layout_of

# Fitted to timings on a card.
_PROCESSOR_BYTES = 93  # that one can load in a cycle
_MEMORY_BYTES = 2950  # that the card can
_LATENCY = 1560  # of a load
_SCALING = 75  # for a lone warpgroup to scale a step
_DRAINING = 2000  # between a tile's last step and the next tile's first, which another block can use
_OUTPUTS = 13.3  # that a processor stores in a cycle
_JOINING = 2870  # for slices to wait for each other
_SUMS = 2.5  # that it then adds in a cycle
_FILLING = 2.6  # to fill a tile's row past M with zeros, in times the load of one
_PACKING = 0.79  # the share of the processors that clusters of over two blocks can cover


def by_promise(problem: Problem, card: Card) -> list[Config]:
    """The shipped configs that suit the problem as they are, the likeliest to be quickest first."""
    suiting = (config for config in shipped(problem.itemsize) if fitted(config, problem) == config)
    return sorted(suiting, key=lambda config: cycles(config, problem, card))


def cycles(config: Config, problem: Problem, card: Card) -> float:
    rows, columns = config.block_m, config.block_n
    down: float = ceil_div(problem.mean_rows, rows)
    if problem.ragged and not problem.indexed:  # groups vary about their mean
        down = max(problem.mean_rows / rows + 0.5, 1)
    blocks = problem.count * down * ceil_div(problem.n, columns) * config.slices
    turns = math.ceil(blocks / card.processors / (_PACKING if config.slices > 2 else 1))
    together = min(turns, layout_of(config, problem.itemsize, 2).resident)

    multiplying = max(rows, 64) * columns / 32 + _SCALING * (problem.itemsize == 1 and rows <= 64) / together
    pair_m, pair_n = pair_for(config, problem)
    lines = min(rows, problem.m) + _FILLING * max(rows - problem.m, 0)
    loading = (lines / pair_n + columns / pair_m) * LINE_BYTES / _PROCESSOR_BYTES
    step = max(math.hypot(multiplying, loading), _LATENCY / config.num_stages / together)
    outputs = rows * columns
    ending = _DRAINING / together + outputs / _OUTPUTS if config.slices == 1 else _JOINING + outputs / _SUMS
    working = turns * (ceil_div(ceil_div(problem.k, config.block_k), config.slices) * step + ending)
    fetching = problem.count * (problem.n + problem.mean_rows) * problem.k * problem.itemsize / _MEMORY_BYTES
    return math.hypot(working, fetching)
