"""One program for each SM, walking the tiles in groups of rows, and model-written faults in it."""

import torch
import triton.language as tl
from torch import Tensor

from .dense import output_for
from .tiles import TILE, product, tile_count, unspecialised

_GROUP = 8
_H100_SMS = 132  # stands in under the interpreter


@unspecialised
def _persistent(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    a_m: tl.tensor,
    a_k: tl.tensor,
    b_k: tl.tensor,
    b_n: tl.tensor,
    TILE: tl.constexpr,
    GROUP: tl.constexpr,
    SWITCH: tl.constexpr,
) -> None:
    row_tiles, column_tiles = (m - 1) // TILE + 1, (n - 1) // TILE + 1
    lanes = tl.arange(0, TILE).to(tl.int64)
    total = tl.full((TILE, TILE), 0.0, tl.float32)
    for tile in range(tl.program_id(0), row_tiles * column_tiles, tl.num_programs(0)):
        top, within = tile // (GROUP * column_tiles) * GROUP, tile % (GROUP * column_tiles)
        height = tl.minimum(row_tiles if SWITCH == "one height" else row_tiles - top, GROUP)
        rows, columns = (top + within % height) * TILE + lanes[:, None], within // height * TILE + lanes[None, :]
        if SWITCH != "accumulator kept":
            total = tl.full((TILE, TILE), 0.0, tl.float32)
        total += product(a + rows * a_m, b + columns * b_n, rows < m, columns < n, a_k, b_k, 0, k, k, TILE)
        tl.store(out + rows * n + columns, total.to(out.dtype.element_ty), mask=(rows < m) & (columns < n))


def _launch(a: Tensor, b: Tensor, switch: str) -> Tensor:
    (m, k), n, out = a.shape, b.shape[1], output_for(a, b)
    sms = torch.cuda.get_device_properties(a.device).multi_processor_count if a.is_cuda else _H100_SMS
    if programs := min(tile_count(m, n), sms):
        with torch.cuda.device_of(a):
            _persistent[(programs,)](a, b, out, m, n, k, *a.stride(), *b.stride(), TILE, _GROUP, switch)
    return out


def right(a: Tensor, b: Tensor) -> Tensor:
    return _launch(a, b, "")


def accumulator_kept(a: Tensor, b: Tensor) -> Tensor:
    """Clears its accumulator once for each program. Wrong when there are more tiles than SMs."""
    return _launch(a, b, "accumulator kept")


def last_group_full(a: Tensor, b: Tensor) -> Tensor:
    """Takes the last group to be as tall as the first. Wrong when it is shorter (so M > 512) and N > 64."""
    return _launch(a, b, "one height")
