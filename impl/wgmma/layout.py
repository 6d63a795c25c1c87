"""How a config becomes the kernel's constants. layout.cuh has the same sums, and checks them as it compiles."""

import functools
from typing import NamedTuple

from ..frame.config import Config
from ..frame.problem import ceil_div

LINE_BYTES = 128
TRAY_ROWS = 16
TURNED_BOX = 64  # the rows or columns in a line of an operand that is not contiguous along K
_GATHERING_WARPS = 8  # with the one that uses TMA
MOST_SHARED_BYTES = 227 * 1024
_SHARED_BYTES_OF_TWO = 113 * 1024  # the most that each of two blocks on one processor can have
_BOOKKEEPING = 80  # bytes for each stage: a tile of the queue, and four barriers
_MOST_SUMS = 128  # in a thread that has an even share of the block's registers


class Layout(NamedTuple):
    width: int  # the columns of one instruction
    threads: int
    resident: int  # the blocks that fit on one processor
    trays: int  # of each warp, for the output
    shared_bytes: int


def read_size(itemsize: int) -> int:
    """Of the elements that the tensor cores read: fp32 comes as pieces of bf16."""
    return min(itemsize, 2)


def warps_for(block_m: int) -> int:
    return 8 if block_m > 64 else 4


def may_pair(config: Config) -> bool:
    return min(config.block_m, config.block_n) >= 128


@functools.cache
def layout_of(config: Config, itemsize: int, out_itemsize: int, gathers: bool = False) -> Layout:
    """Trays take what room the stages leave, up to the whole tile."""
    rows, columns, warps, scaled = config.block_m, config.block_n, config.num_warps, itemsize == 1
    strips = max(rows // 128, 1)
    width = 128 if scaled and columns == 256 else columns
    sums = (strips * columns + (itemsize != 2) * width) // 2  # FP8 and fp32 hold a step's apart
    lines = rows + (columns if scaled else ceil_div(columns, TURNED_BOX) * TURNED_BOX)
    ring = config.num_stages * (lines * LINE_BYTES + scaled * 4 * (max(rows, 64) + 12) + _BOOKKEEPING)
    tray_each = min(rows // TRAY_ROWS, warps) * TRAY_ROWS * LINE_BYTES
    resident = 2 if ring + tray_each <= _SHARED_BYTES_OF_TWO and sums * warps <= 4 * _MOST_SUMS else 1
    room = (_SHARED_BYTES_OF_TWO if resident == 2 else MOST_SHARED_BYTES) - ring
    trays = max(min(room // tray_each, strips * ceil_div(columns * out_itemsize, LINE_BYTES)), 1)
    loading = _GATHERING_WARPS if gathers else 4 if sums >= _MOST_SUMS and warps == 8 else 2
    return Layout(width, 32 * (warps + loading), resident, trays, ring + trays * tray_each)
