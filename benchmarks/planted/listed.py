"""`grouped_gemm` as one launch for each problem, and model-written faults in it."""

import torch
import triton.language as tl
from torch import Tensor

from .tiles import TILE, product, tile_count, unspecialised

Tensors = list[Tensor]


@unspecialised
def _gemm(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    out: tl.tensor,
    alpha: tl.tensor,
    beta: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    a_m: tl.tensor,
    a_k: tl.tensor,
    b_k: tl.tensor,
    b_n: tl.tensor,
    c_m: tl.tensor,
    c_n: tl.tensor,
    TILE: tl.constexpr,
    READ_C: tl.constexpr,
) -> None:
    tile, column_tiles = tl.program_id(0).to(tl.int64), (n - 1) // TILE + 1
    rows = tile // column_tiles * TILE + tl.arange(0, TILE)[:, None]
    columns = tile % column_tiles * TILE + tl.arange(0, TILE)[None, :]
    mask = (rows < m) & (columns < n)
    total = product(a + rows * a_m, b + columns * b_n, rows < m, columns < n, a_k, b_k, 0, k, k, TILE) * alpha
    if READ_C:
        total += tl.load(c + rows * c_m + columns * c_n, mask=mask, other=0.0).to(tl.float32) * beta
    tl.store(out + rows * n + columns, total.to(out.dtype.element_ty), mask=mask)


def _outputs(c: Tensors, switch: str) -> Tensors:
    """Views of one allocation."""
    flat, start, outputs = c[0].new_empty(sum(x.numel() for x in c)), 0, []
    for x in c:
        corner = flat[start] if switch == "indexed" else flat[start:]
        outputs.append(corner.as_strided(x.shape, (x.shape[1], 1)))
        start += x.numel()
    return outputs


def _launch(a: Tensors, b: Tensors, c: Tensors, alpha: float, beta: float, switch: str) -> Tensors:
    outputs = _outputs(c, switch) if c else []
    if switch == "in place" and beta:
        outputs = [x if x.is_contiguous() else out for x, out in zip(c, outputs, strict=True)]
    read_c = beta != 0 or switch == "always c"
    for x, y, z, out in zip(a, b, c, outputs, strict=True):
        (m, k), n = x.shape, y.shape[1]
        if not (m * n * k if switch == "skip without work" else m * n):
            continue
        if switch == "by size" and x.itemsize == 2:
            x, y = x.view(torch.bfloat16), y.view(torch.bfloat16)
        strides = (*x.stride(), *y.stride(), *z.stride())
        with torch.cuda.device_of(x):
            _gemm[(tile_count(m, n),)](x, y, z, out, float(alpha), float(beta), m, n, k, *strides, TILE, read_c)
    return outputs


def right(a: Tensors, b: Tensors, c: Tensors, alpha: float, beta: float) -> Tensors:
    return _launch(a, b, c, alpha, beta, "")


def fp16_as_bf16(a: Tensors, b: Tensors, c: Tensors, alpha: float, beta: float) -> Tensors:
    """Chooses the operands' type by its size. Wrong for all fp16."""
    return _launch(a, b, c, alpha, beta, "by size")


def reads_c_at_beta_zero(a: Tensors, b: Tensors, c: Tensors, alpha: float, beta: float) -> Tensors:
    """Wrong when beta is 0 and `c` holds NaN or infinity."""
    return _launch(a, b, c, alpha, beta, "always c")


def overwrites_c(a: Tensors, b: Tensors, c: Tensors, alpha: float, beta: float) -> Tensors:
    """Gives its result in a contiguous `c`, as BLAS does, when beta is not 0."""
    return _launch(a, b, c, alpha, beta, "in place")


def last_problem_empty(a: Tensors, b: Tensors, c: Tensors, alpha: float, beta: float) -> Tensors:
    """Indexes each output's first element. Raises IndexError when the last problem has M = 0 or N = 0."""
    return _launch(a, b, c, alpha, beta, "indexed")


def empty_k_skipped(a: Tensors, b: Tensors, c: Tensors, alpha: float, beta: float) -> Tensors:
    """Skips a problem with nothing to multiply, so its output is unwritten when K = 0."""
    return _launch(a, b, c, alpha, beta, "skip without work")
