"""A tile and a grid, each cached for a bucket of M, and a model-written fault in the bucketing."""

import triton
from torch import Tensor

from .dense import launch, output_for
from .tiles import TILE

_heights: dict[tuple[int, int, int], int] = {}
_row_tiles: dict[tuple[str, int, int, int], int] = {}


def _launch(a: Tensor, b: Tensor, grids_by: str) -> Tensor:
    (m, k), n = a.shape, b.shape[1]
    if not m:
        return output_for(a, b)
    most = triton.next_power_of_2(m)
    height = _heights.setdefault((most, n, k), 16 if most <= 32 else TILE)
    bucket = most if grids_by == "powers" else m // 48
    row_tiles = _row_tiles.setdefault((grids_by, bucket, n, k), triton.cdiv(most, height))
    return launch(a, b, output_for(a, b), "", (height, TILE, TILE), row_tiles)


def right(a: Tensor, b: Tensor) -> Tensor:
    return _launch(a, b, "powers")


def mismatched(a: Tensor, b: Tensor) -> Tensor:
    """Buckets tiles by powers of two and grids by steps of 48.

    Leaves rows unwritten after a call with the same N and K whose M is in the same step and needs fewer tiles:
    60 and then 70, say.
    """
    return _launch(a, b, "steps")
