"""The configs of the `wgmma` path: which are valid, which are shipped, and how one meets a problem."""

import dataclasses
import functools

from ..frame.card import Card
from ..frame.config import Config, why_not_among, why_too_large
from ..frame.problem import Problem, ceil_div
from .layout import LINE_BYTES, MOST_SHARED_BYTES, TURNED_BOX, layout_of, may_pair, read_size, warps_for
from .staging import Source, sources_of

MOST_BLOCKS = 2**31 - 1
_BLOCK_ROWS = 128  # of `m_grouped_mm`
_MOST_SUMS = 128 * 256
_MOST_FP32_SIDE = 128  # a thread holds its sums twice
_MOST_FP8_WIDTH = 192  # likewise; but 256 columns are summed in two halves
# Of a tile's steps, and of a processor's steps of one operand, where a tile itself counts for four. With more, the card
# takes longer to gather than the host does over a second launch.
_MOST_GATHERED_STEPS, _MOST_GATHERED, _FOR_A_TILE = 14, 34, 4
_MOST_IN_A_CLUSTER, _MOST_SLICES = 8, 64
_MOST_BYTES_OF_PARTS = 2**27

# block_m, block_n, stages, and the numbers of slices. Two blocks of each tile that has over two slices in a cluster fit
# on a processor, so that its clusters, which must each lie in one part of the card, all run at once.
_TILES = (
    (16, 64, 8, (1, 2, 3, 6, 8)),
    (32, 64, 8, (1, 2, 3, 6, 32)),
    (64, 64, 6, (1, 2, 4, 6, 20, 32)),
    (64, 64, 12, (1,)),
    (64, 80, 8, (1,)),
    (64, 96, 8, (1,)),
    (64, 128, 4, (1, 2, 3)),
    (64, 128, 8, (1, 32)),
    (128, 64, 8, (1, 2)),
    (128, 80, 6, (1,)),
    (128, 96, 6, (1,)),
    (128, 112, 6, (1,)),
    (128, 128, 6, (1, 2, 3, 4, 5, 6, 8, 11, 16, 32)),
    (128, 144, 5, (1,)),
    (128, 160, 5, (1, 2)),
    (128, 176, 5, (1,)),
    (128, 192, 4, (1, 4)),
    (128, 208, 4, (1,)),
    (128, 224, 4, (1,)),
    (128, 240, 4, (1,)),
    (128, 256, 4, (1, 3)),
    (256, 128, 4, (1,)),
)


def config_of(block_m: int, block_n: int, stages: int, slices: int, itemsize: int) -> Config:
    depth, warps = LINE_BYTES // read_size(itemsize), warps_for(block_m)
    return Config(block_m=block_m, block_n=block_n, block_k=depth, num_warps=warps, num_stages=stages, slices=slices)


@functools.cache
def shipped(itemsize: int) -> tuple[Config, ...]:
    every = (config_of(m, n, stages, slices, itemsize) for m, n, stages, counts in _TILES for slices in counts)
    return tuple(config for config in every if not _why_no_room(config, itemsize))


def why_invalid(config: Config, itemsize: int, card: Card) -> str | None:
    """Why this card cannot run the config on elements of this size, or None if it can."""
    sides = {"block_m": (16, 32, 64, 128, 256), "block_n": tuple(range(32, 257, 16))}
    depth = {"block_k": (LINE_BYTES // read_size(itemsize),)}
    counts = {"num_stages": tuple(range(2, 17)), "group_m": (1, 2, 4, 8, 16, 32)}
    if reason := why_not_among(config, sides | depth | counts) or why_not_among(
        config, {"num_warps": (warps_for(config.block_m),)}
    ):
        return reason
    if type(config.slices) is not int or not 1 <= config.slices <= _MOST_SLICES:
        return f"slices is {config.slices!r}, but should be from 1 to {_MOST_SLICES}"
    if limit := _why_no_room(config, itemsize):
        return f"a thread has no room for its sums; {limit}"
    return why_too_large(layout_of(config, itemsize, 2).shared_bytes, card)


def _why_no_room(config: Config, itemsize: int) -> str | None:
    if max(config.block_m, 128) * config.block_n > _MOST_SUMS:
        return "with block_m=256, block_n should be at most 128"
    if itemsize == 1 and _MOST_FP8_WIDTH < config.block_n < 256:
        return f"in FP8, block_n should be 256, or at most {_MOST_FP8_WIDTH}"
    if itemsize == 4 and max(config.block_m, config.block_n) > _MOST_FP32_SIDE:
        return f"in fp32, block_m and block_n should be at most {_MOST_FP32_SIDE}"
    return None


def cuts_of(config: Config) -> tuple[int, int]:
    """Its slices as blocks of a cluster, and as parts, whose sums go through memory. One of the two is 1.

    A cluster adds sooner, but has few blocks, needs room for the sums in its stages, and cannot also be a pair.
    """
    ring = config.num_stages * (config.block_m + config.block_n) * LINE_BYTES
    fits = config.slices <= _MOST_IN_A_CLUSTER and ring >= 4 * config.block_m * config.block_n
    return (config.slices, 1) if fits and not may_pair(config) else (1, config.slices)


def fitted(config: Config, problem: Problem) -> Config:
    """The valid config that runs in the place of one that does not suit the problem."""
    config = with_rows_for(config, problem.itemsize, problem.indexed, problem.a.transposed)
    return config if config.slices == 1 or may_slice(config, problem) else dataclasses.replace(config, slices=1)


@functools.cache
def with_rows_for(config: Config, itemsize: int, indexed: bool, a_turned: bool) -> Config:
    rows = min(config.block_m, _BLOCK_ROWS) if indexed else config.block_m
    rows = max(rows, TURNED_BOX) if a_turned else rows
    config = dataclasses.replace(config, block_m=rows, num_warps=warps_for(rows))
    while layout_of(config, itemsize, 2).shared_bytes > MOST_SHARED_BYTES:
        config = dataclasses.replace(config, num_stages=config.num_stages - 1)
    return config


def may_slice(config: Config, problem: Problem) -> bool:
    if problem.listed or most_tiles(config, problem) * config.slices > MOST_BLOCKS:
        return False
    return has_room_for_parts(config, problem.m * (1 if problem.ragged else problem.count), problem.n)


def has_room_for_parts(config: Config, rows: int, columns: int) -> bool:
    _, parts = cuts_of(config)
    return parts == 1 or 4 * parts * rows * (columns + 3) <= _MOST_BYTES_OF_PARTS


def most_tiles(config: Config, problem: Problem) -> int:
    """Only the device knows where groups end. Each may start a tile, or two if its first row is not aligned."""
    if problem.listed:
        return sum(most_tiles(config, product) for product in problem.products)
    down = ceil_div(problem.m, config.block_m)
    if not problem.ragged:
        down *= problem.count
    elif not problem.indexed:
        down += min(problem.count, problem.m) * (1 + problem.a.transposed)
    return down * ceil_div(problem.n, config.block_n)


def gathered(config: Config, problem: Problem, card: Card) -> tuple[bool, bool]:
    """Whether the kernel's own threads fetch `a` and `b`, in place of a copy before it."""
    if (config.block_m, config.block_n) != (64, 64) or problem.itemsize != 2 or problem.ragged or problem.listed:
        return False, False
    slices, parts = cuts_of(config)
    if parts > 1:
        return False, False
    a, b = (x.staged for x in sources_of(problem))
    turns, steps = ceil_div(most_tiles(config, problem) * slices, card.processors), ceil_div(problem.k, 64 * slices)
    is_little = steps <= _MOST_GATHERED_STEPS and turns * (steps * (a + b) + _FOR_A_TILE) <= _MOST_GATHERED
    return (a, b) if is_little else (False, False)


def pair_for(config: Config, problem: Problem, sources: tuple[Source, Source]) -> tuple[int, int]:
    """The tiles of a cluster, down and across. Where it can, a pair shares the operand that is dearer to load."""
    if not may_pair(config):
        return 1, 1
    down = not problem.ragged and all(ceil_div(x.m, config.block_m) % 2 == 0 for x in problem.products)
    across = all(ceil_div(x.n, config.block_n) % 2 == 0 for x in problem.products)
    a, b = sources
    if down and ((b.straddles, config.block_n) >= (a.straddles, config.block_m) or not across):
        return 2, 1
    return 1, 1 + across
