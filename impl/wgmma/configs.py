"""The configs of the `wgmma` path: which are valid, which are shipped, and how one meets a problem."""

import dataclasses
import functools

from ..frame.card import Card
from ..frame.config import Config, why_not_among, why_too_large
from ..frame.problem import Problem, ceil_div
from .layout import LINE_BYTES, MOST_SHARED_BYTES, layout_of, may_pair, warps_for

MOST_BLOCKS = 2**31 - 1
_BLOCK_ROWS = 128  # of `m_grouped_mm`
_TURNED_ROWS = 64  # in a line of a column-major `a`
_MOST_SUMS = 128 * 256

# block_m, block_n, stages, and the numbers of slices. Two blocks of each tile that has over two slices fit on a
# processor, so that its clusters, which must each lie in one part of the card, all run at once.
_TILES = (
    (16, 64, 8, (1, 2, 3, 6, 8)),
    (32, 64, 8, (1, 2, 3, 6)),
    (64, 64, 6, (1, 2, 6)),
    (64, 128, 4, (1, 2, 3)),
    (128, 64, 8, (1, 2)),
    (128, 128, 5, (1,)),
    (128, 192, 4, (1,)),
    (128, 256, 4, (1,)),
)
_ITEMSIZES = (1, 2)


def config_of(block_m: int, block_n: int, stages: int, slices: int, itemsize: int) -> Config:
    depth, warps = LINE_BYTES // itemsize, warps_for(block_m)
    return Config(block_m=block_m, block_n=block_n, block_k=depth, num_warps=warps, num_stages=stages, slices=slices)


@functools.cache
def shipped(itemsize: int) -> tuple[Config, ...]:
    tiles = _TILES if itemsize in _ITEMSIZES else ()
    return tuple(config_of(m, n, stages, slices, itemsize) for m, n, stages, counts in tiles for slices in counts)


def why_invalid(config: Config, itemsize: int, card: Card) -> str | None:
    """Why this card cannot run the config on elements of this size, or None if it can."""
    if itemsize not in _ITEMSIZES:
        return "no config is, since that path takes no fp32"
    sides = {"block_m": (16, 32, 64, 128, 256), "block_n": (64, 128, 192, 256), "block_k": (LINE_BYTES // itemsize,)}
    counts = {"num_stages": tuple(range(2, 17)), "group_m": (1, 2, 4, 8, 16, 32), "slices": tuple(range(1, 9))}
    if reason := why_not_among(config, sides | counts) or why_not_among(
        config, {"num_warps": (warps_for(config.block_m),)}
    ):
        return reason
    if max(config.block_m, 128) * config.block_n > _MOST_SUMS:
        return "a thread has no room for its sums; with block_m=256, block_n should be at most 128"
    ring = config.num_stages * (config.block_m + config.block_n) * LINE_BYTES
    if config.slices > 1 and ring < 4 * config.block_m * config.block_n:
        return "the stages have no room for a slice's sums; use more stages, a smaller tile or one slice"
    return why_too_large(layout_of(config, itemsize, 2).shared_bytes, card)


def fitted(config: Config, problem: Problem) -> Config:
    """The valid config that runs in the place of one that does not suit the problem."""
    rows = min(config.block_m, _BLOCK_ROWS) if problem.indexed else config.block_m
    rows = max(rows, _TURNED_ROWS) if problem.a.transposed else rows
    config = dataclasses.replace(config, block_m=rows, num_warps=warps_for(rows))
    while layout_of(config, problem.itemsize, 2).shared_bytes > MOST_SHARED_BYTES:
        config = dataclasses.replace(config, num_stages=config.num_stages - 1)
    ring = config.num_stages * (rows + config.block_n) * LINE_BYTES
    whole = ring < 4 * rows * config.block_n or most_tiles(config, problem) * config.slices > MOST_BLOCKS
    return dataclasses.replace(config, slices=1) if whole else config


def most_tiles(config: Config, problem: Problem) -> int:
    """Only the device knows where groups end. Each may start a tile, or two if its first row is not aligned."""
    down = ceil_div(problem.m, config.block_m)
    if not problem.ragged:
        down *= problem.count
    elif not problem.indexed:
        down += min(problem.count, problem.m) * (1 + problem.a.transposed)
    return down * ceil_div(problem.n, config.block_n)


def pair_for(config: Config, problem: Problem) -> tuple[int, int]:
    """The tiles of a cluster, down and across. Where it can, a pair shares the longer side of its tiles."""
    if config.slices > 1 or not may_pair(config):
        return 1, 1
    down = not problem.ragged and ceil_div(problem.m, config.block_m) % 2 == 0
    across = ceil_div(problem.n, config.block_n) % 2 == 0
    if down and (config.block_n >= config.block_m or not across):
        return 2, 1
    return 1, 1 + across
