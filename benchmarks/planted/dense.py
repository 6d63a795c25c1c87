"""One program for each output tile, and model-written faults of `mm` and `bmm` on it."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_wait

from .tiles import TILE, product, unspecialised


@unspecialised
def _dense(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    row_tiles: tl.tensor,
    a_batch: tl.tensor,
    a_m: tl.tensor,
    a_k: tl.tensor,
    b_batch: tl.tensor,
    b_k: tl.tensor,
    b_n: tl.tensor,
    out_batch: tl.tensor,
    out_m: tl.tensor,
    out_n: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    SWITCH: tl.constexpr,
) -> None:
    if SWITCH == "pdl, waiting":
        gdc_wait()
    program, column_tiles = tl.program_id(0).to(tl.int64), (n - 1) // BLOCK_N + 1
    matrix = program // column_tiles // row_tiles + tl.program_id(1)
    top, left = program // column_tiles % row_tiles * BLOCK_M, program % column_tiles * BLOCK_N
    if SWITCH == "upper tiles":  # noqa: SIM102
        if top >= left + BLOCK_N:
            return
    rows, columns = top + tl.arange(0, BLOCK_M)[:, None], left + tl.arange(0, BLOCK_N)[None, :]

    a_rows = a + matrix * a_batch + (rows.to(tl.int32) * a_m.to(tl.int32) if SWITCH == "int32 a" else rows * a_m)
    row_mask = rows < (BLOCK_M if SWITCH == "all rows read" else m)
    column_mask = columns < (left + BLOCK_N if SWITCH == "all columns read" else n)
    last = k // BLOCK_K * BLOCK_K if SWITCH == "whole k tiles" else k
    b_columns = b + matrix * b_batch + columns * b_n
    total = product(a_rows, b_columns, row_mask, column_mask, a_k, b_k, 0, last, last, BLOCK_K)

    down = rows.to(tl.int32) * out_m.to(tl.int32) if SWITCH == "int32 out" else rows * out_m
    places = out + matrix * out_batch + down + columns * out_n
    mask = rows < m if SWITCH == "all columns stored" else (rows < m) & (columns < n)
    if SWITCH == "add":
        total += tl.load(places, mask=mask, other=0.0).to(tl.float32)
    tl.store(places, total.to(out.dtype.element_ty), mask=mask)


def launch(
    a: Tensor,
    b: Tensor,
    out: Tensor,
    switch: str = "",
    block: tuple[int, int, int] = (TILE, TILE, TILE),
    row_tiles: int | None = None,
) -> Tensor:
    """Multiply two matrices, or two batches of them, into `out`."""
    if not out.numel():
        return out
    tensors = [x if x.ndim == 3 else x[None] for x in (a, b, out)]
    (batch, m, n), k = tensors[2].shape, a.shape[-1]
    strides = [stride for x in tensors for stride in x.stride()]
    if switch == "dense rows" and a.stride(-1) == 1:
        strides[1] = k
    row_tiles = row_tiles or triton.cdiv(m, block[0])
    tiles = row_tiles * triton.cdiv(n, block[1])
    grid = (tiles, batch) if switch == "batch axis" else (tiles * batch,)
    options = {"launch_pdl": True} if switch.startswith("pdl") else {}
    with torch.cuda.device_of(a) if switch != "current device" else torch.cuda.device(-1):
        _dense[grid](a, b, out, m, n, k, row_tiles, *strides, *block, switch, **options)
    return out


def output_for(a: Tensor, b: Tensor) -> Tensor:
    return a.new_empty((*a.shape[:-1], b.shape[-1]))


def right_mm(a: Tensor, b: Tensor) -> Tensor:
    return launch(a, b, output_for(a, b))


def right_bmm(a: Tensor, b: Tensor) -> Tensor:
    return launch(a, b, output_for(a, b))


def stride_from_shape(a: Tensor, b: Tensor) -> Tensor:
    """Takes dense rows of `a` to lie K apart. Wrong when they are padded or broadcast."""
    return launch(a, b, output_for(a, b), "dense rows")


def store_unmasked(a: Tensor, b: Tensor) -> Tensor:
    """Stores whole tiles along N. Wrong when N is not a multiple of 64."""
    return launch(a, b, output_for(a, b), "all columns stored")


def load_unmasked(a: Tensor, b: Tensor) -> Tensor:
    """Reads whole tiles of `b` along N and drops the excess, when N is not a multiple of 64."""
    return launch(a, b, output_for(a, b), "all columns read")


def int32_rows(a: Tensor, b: Tensor) -> Tensor:
    """Finds rows of `a` in 32 bits. Wrong when one starts 2³¹ elements or more after the first."""
    return launch(a, b, output_for(a, b), "int32 a")


def batch_on_second_axis(a: Tensor, b: Tensor) -> Tensor:
    """Cannot launch a batch of more than 65,535, which is CUDA's limit on that axis."""
    return launch(a, b, output_for(a, b), "batch axis")


def current_device(a: Tensor, b: Tensor) -> Tensor:
    """Launches on the current device. Wrong when the operands are on another."""
    return launch(a, b, output_for(a, b), "current device")
