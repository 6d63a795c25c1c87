"""The shipped configs, and the choice among them that needs no timing."""

import functools

from ..simt import path as simt
from ..wgmma import configs as wgmma
from ..wgmma.estimate import by_promise
from . import table
from .card import Card
from .config import Config, why_invalid
from .problem import Problem, ceil_div

# Each list runs from the smallest tile to the largest, and its first entry fits every supported card.
_TENSOR_CORE = (
    Config(block_m=64, block_n=64, block_k=64, num_warps=4, num_stages=4),
    Config(block_m=64, block_n=128, block_k=128, num_warps=4, num_stages=3),
    Config(block_m=128, block_n=128, block_k=64, num_warps=8, num_stages=3),
    Config(block_m=128, block_n=256, block_k=64, num_warps=8, num_stages=4),
)
# Full-precision fp32 is one unrolled instruction for each multiply-add, so tiles stay modest.
_FP32 = (
    Config(block_m=32, block_n=64, block_k=32, num_warps=4, num_stages=3),
    Config(block_m=64, block_n=64, block_k=32, num_warps=8, num_stages=3),
    Config(block_m=64, block_n=128, block_k=16, num_warps=8, num_stages=4),
    Config(block_m=128, block_n=64, block_k=16, num_warps=8, num_stages=3),
)
# A tile of FP8 holds its sums twice: those of the current step, and the scaled total.
_FP8 = (
    Config(block_m=64, block_n=32, block_k=128, num_warps=4, num_stages=4),
    Config(block_m=64, block_n=64, block_k=128, num_warps=4, num_stages=4),
    Config(block_m=64, block_n=128, block_k=128, num_warps=4, num_stages=4),
    Config(block_m=128, block_n=128, block_k=128, num_warps=8, num_stages=3),
)
# Loading narrow values one by one takes an address for each, which leaves few registers.
_ELEMENTWISE = (
    Config(block_m=64, block_n=64, block_k=32, num_warps=4, num_stages=2),
    Config(block_m=128, block_n=64, block_k=32, num_warps=8, num_stages=2),
)
# By the size of an element: the configs for 16-byte loads, and those for loads of one element.
_SHIPPED = {1: (_FP8, _ELEMENTWISE), 2: (_TENSOR_CORE, _ELEMENTWISE), 4: (_FP32, _FP32[:2])}


def shipped(itemsize: int, path: str) -> tuple[Config, ...]:
    """Every config that is a candidate for some call of this path."""
    if path == "wgmma":
        return wgmma.shipped(itemsize)
    if path == "simt":
        return (simt.CONFIG,)
    vectorised, elementwise = _SHIPPED[itemsize]
    return vectorised if path == "tma" else tuple(dict.fromkeys(vectorised + elementwise))


def candidates(problem: Problem, path: str, card: Card) -> tuple[Config, ...]:
    """The shipped configs that are valid for this call, smallest tile first."""
    if path in ("wgmma", "simt"):
        return shipped(problem.itemsize, path)
    return _candidates(problem.itemsize, problem.vector(path), card)


def worth_timing(problem: Problem, path: str, card: Card) -> tuple[Config, ...]:
    """Triton's candidates, less those that cannot win, since each costs a compilation.

    Once every program has a processor to itself, a larger tile only makes fewer and longer ones. The next is
    still tried, as its step along K may suit better.
    """
    configs = candidates(problem, path, card)
    most_slices = ceil_div(problem.k, problem.scale_block[1]) if problem.scale_block and path == "split_k" else 1
    for index, config in enumerate(configs):
        if _tiles(config, problem) * most_slices <= card.processors:
            return configs[: index + 2]
    return configs


def fixed_config(op: str, problem: Problem, path: str, card: Card) -> Config:
    listed = table.look_up(op, problem, path, card)
    if listed and not why_invalid_on(path, listed, problem.itemsize, card):
        return listed
    return heuristic_config(problem, path, card)


def why_invalid_on(path: str, config: Config, itemsize: int, card: Card) -> str | None:
    if path == "simt":
        return simt.why_invalid(config)
    return (wgmma.why_invalid if path == "wgmma" else why_invalid)(config, itemsize, card)


def heuristic_config(problem: Problem, path: str, card: Card) -> Config:
    """For Triton, the largest tile that is mostly used and leaves no processor idle, or else the smallest."""
    if path == "wgmma":
        return by_promise(problem, card)[0]
    smallest, *larger = candidates(problem, path, card)
    rows, columns = problem.mean_rows, problem.n
    for config in reversed(larger):
        if _tiles(config, problem) >= card.processors and 2 * rows > config.block_m and 2 * columns > config.block_n:
            return config
    return smallest


def _tiles(config: Config, problem: Problem) -> int:
    return problem.count * ceil_div(problem.mean_rows, config.block_m) * ceil_div(problem.n, config.block_n)


@functools.cache
def _candidates(itemsize: int, vector: int, card: Card) -> tuple[Config, ...]:
    vectorised, elementwise = _SHIPPED[itemsize]
    configs = vectorised if vector > 1 else elementwise
    return tuple(config for config in configs if why_invalid(config, itemsize, card) is None)
