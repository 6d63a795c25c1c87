"""`grouped_mm`, where a program walks the groups that cross its tile, and model-written faults in it."""

import torch
import triton.language as tl
from torch import Tensor

from .dense import output_for
from .tiles import TILE, product, tile_count, unspecialised


@unspecialised
def _grouped(
    a: tl.tensor,
    b: tl.tensor,
    offs: tl.tensor,
    out: tl.tensor,
    descriptors: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    groups: tl.tensor,
    a_m: tl.tensor,
    a_k: tl.tensor,
    b_g: tl.tensor,
    b_k: tl.tensor,
    b_n: tl.tensor,
    offs_g: tl.tensor,
    TILE: tl.constexpr,
    SWITCH: tl.constexpr,
) -> None:
    tile, column_tiles = tl.program_id(0).to(tl.int64), (n - 1) // TILE + 1
    start = tile // column_tiles * TILE
    bottom = tl.minimum(start + TILE, m)
    rows, columns = start + tl.arange(0, TILE)[:, None], tile % column_tiles * TILE + tl.arange(0, TILE)[None, :]

    group, above = tl.full((), 0, tl.int64), groups.to(tl.int64)
    while group < above:  # the first group that ends after the tile's top
        middle = (group + above) // 2
        ended = tl.load(offs + middle * offs_g) <= start
        group, above = tl.where(ended, middle + 1, group), tl.where(ended, above, middle)

    while (start < bottom) & (group < groups):
        end = tl.minimum(tl.load(offs + group * offs_g, volatile=True).to(tl.int64), bottom)
        if end > start:
            own = (rows >= start) & (rows < end)
            a_rows, b_columns = a + rows * a_m, b + columns * b_n
            if descriptors is None:
                b_columns += (group & 0xFF if SWITCH == "byte" else group) * b_g
                b_last = (groups - group) * k if SWITCH == "stacked bound" else k
                total = product(a_rows, b_columns, own, columns < n, a_k, b_k, 0, k, b_last, TILE)
            else:  # the weights' place is kept in memory and looked up at each step, as TMA does
                descriptor = descriptors + (tile % column_tiles if SWITCH == "shared" else tile)
                tl.debug_barrier()
                tl.store(descriptor, group * b_g)
                tl.debug_barrier()
                total = tl.full((TILE, TILE), 0.0, tl.float32)
                for first in range(0, k, TILE):
                    weights, last = b_columns + tl.load(descriptor, volatile=True), tl.minimum(first + TILE, k)
                    total += product(a_rows, weights, own, columns < n, a_k, b_k, first, last, last, TILE)
            tl.store(out + rows * n + columns, total.to(out.dtype.element_ty), mask=own & (columns < n))
        group += (end > start).to(tl.int64) if SWITCH == "advance after work" else 1
        start = tl.maximum(start, end)


def _launch(a: Tensor, b: Tensor, offs: Tensor, switch: str = "", *, described: bool = False) -> Tensor:
    (m, k), (groups, _, n), out = a.shape, b.shape, output_for(a, b)
    if switch == "cleared":
        out.zero_()
    if tiles := tile_count(m, n):
        descriptors = a.new_empty(tiles, dtype=torch.int64) if described else None
        b_g = k * n if switch == "packed groups" else b.stride(0)
        strides = (*a.stride(), b_g, *b.stride()[1:], 1 if switch == "packed offsets" else offs.stride(0))
        with torch.cuda.device_of(a):
            _grouped[(tiles,)](a, b, offs, out, descriptors, m, n, k, groups, *strides, TILE, switch)
    return out


def right(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    return _launch(a, b, offs, "cleared")


def right_with_rest_unwritten(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    return _launch(a, b, offs)


def right_with_descriptors(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    return _launch(a, b, offs, described=True)


def group_stride_from_shape(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    """Takes the groups of `b` to lie K·N apart. Wrong when `b` is a slice, interleaved or broadcast."""
    return _launch(a, b, offs, "packed groups")


def offsets_stride_ignored(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    """Wrong when `offs` is stepped."""
    return _launch(a, b, offs, "packed offsets")


def tail_reads_next_group(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    """Bounds `b` as one `[G·K, N]` matrix and relies on zeros in `a`. Wrong when a K tail meets NaN or infinity."""
    return _launch(a, b, offs, "stacked bound")


def group_in_a_byte(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    """Keeps eight bits of the group's number. Wrong when a group after the first 256 has rows."""
    return _launch(a, b, offs, "byte")


def empty_group_hangs(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    """Moves to the next group only after some work. Hangs on an empty group that lies inside a tile."""
    return _launch(a, b, offs, "advance after work")


def shared_descriptor(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    """A column of tiles shares one descriptor. Wrong when its programs work on different groups at once (M > 64)."""
    return _launch(a, b, offs, "shared", described=True)
