"""The configs of `skinny_mm`: which are valid, which are shipped, and which one a call gets."""

import functools
from collections.abc import Callable, Sequence

import torch

from ..cuda.prepared import Prepared
from ..frame import config as shared
from ..frame import table, tuning
from ..frame.card import Card
from ..frame.config import Config
from ..frame.problem import Problem, ceil_div
from . import cuda_path

MOST_TOKENS = 16

# Two blocks of each fit on one of Hopper's processors, so that a kernel can start before the last has ended.
_SHORT = Config(block_m=16, block_n=16, block_k=128, num_warps=4, num_stages=4)  # fits every supported card
SHIPPED = (
    _SHORT,
    Config(block_m=16, block_n=16, block_k=256, num_warps=4, num_stages=6),
    Config(block_m=16, block_n=32, block_k=256, num_warps=4, num_stages=4),
    Config(block_m=16, block_n=64, block_k=128, num_warps=4, num_stages=4),
)


def why_invalid(config: Config, path: str, card: Card) -> str | None:
    """Why this path cannot run the config on this card, or None if it can."""
    if reason := shared.why_invalid(config, torch.bfloat16.itemsize, card):
        return reason
    if config.block_m != MOST_TOKENS:
        return f"block_m is {config.block_m}, but should be {MOST_TOKENS}, the most rows that a can have"
    return cuda_path.why_invalid(config, card) if path == "cuda" else None


@functools.cache
def candidates(path: str, card: Card) -> tuple[Config, ...]:
    return tuple(config for config in SHIPPED if why_invalid(config, path, card) is None)


def fixed_config(op: str, problem: Problem, path: str, card: Card, pdl: bool = False) -> Config:
    listed = table.look_up(op, problem, path, card)
    if listed is not None and why_invalid(listed, path, card) is None:
        return listed
    return heuristic_config(problem.n, problem.k, path, card, pdl)


def heuristic_config(n: int, k: int, path: str, card: Card, pdl: bool = False) -> Config:
    """Narrow blocks share out best among the processors. Only two with long steps fit on one, so more take short ones.

    Under `pdl` the next kernel needs room to wait as well. Triton's blocks are wide if that leaves no processor idle.
    """
    configs = candidates(path, card)
    narrow = [config for config in configs if config.block_n == _SHORT.block_n]
    filling = [config for config in configs[len(narrow) :] if ceil_div(n, config.block_n) >= card.processors]
    if filling and path == "triton":
        return filling[-1]
    is_crowded = ceil_div(n, _SHORT.block_n) > (1.5 if pdl else 2) * card.processors
    return _SHORT if is_crowded or k <= _SHORT.block_k * _SHORT.num_stages else narrow[-1]


def tuned_config(
    op: str,
    problem: Problem,
    path: str,
    card: Card,
    pdl: bool,
    launch: Callable[[Config, torch.Tensor], Prepared | None],
) -> Config:
    """The fastest candidate for calls like this one. `launch(config, output)` runs one trial."""
    key = tuning.key_of(op, problem, path, card)._replace(m=cuda_path.token_rows(problem.m), path=path + "+pdl" * pdl)
    fixed = fixed_config(op, problem, path, card, pdl)
    configs = list(dict.fromkeys([fixed, *candidates(path, card)]))

    def time(listed: Sequence[Config]) -> Config:
        return tuning.fastest_in_a_model(listed, problem, problem.a.tensor.new_empty(problem.m, problem.n), launch)

    return tuning.winner_for(key, configs, card, lambda: configs, time) or fixed
