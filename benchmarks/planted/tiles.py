"""What the kernels share: how they are compiled, and the loop over K."""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

TILE = 64


def unspecialised(kernel: Callable[..., None]) -> Any:
    """`triton.jit`, but no size, stride or address causes another compilation. Constexprs have capital names."""
    names = [name for name in inspect.signature(kernel).parameters if not name.isupper()]
    return triton.jit(kernel, do_not_specialize=names)


def tile_count(m: int, n: int, height: int = TILE, width: int = TILE) -> int:
    return -(-m // height) * -(-n // width)


@triton.jit
def product(
    a_rows: tl.tensor,
    b_columns: tl.tensor,
    row_mask: tl.tensor,
    column_mask: tl.tensor,
    a_k: tl.tensor,
    b_k: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    b_last: tl.tensor,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """The fp32 sum of terms `first` to `last`, from pointers `[M,1]` and `[1,N]`. `b` is read up to `b_last`."""
    total = tl.full((a_rows.shape[0], b_columns.shape[1]), 0.0, tl.float32)
    lanes = tl.arange(0, BLOCK_K).to(tl.int64)
    for start in range(first, last, BLOCK_K):
        terms = lanes + start
        across, down = terms[None, :], terms[:, None]
        left = tl.load(a_rows + across * a_k, mask=row_mask & (across < last), other=0.0)
        right = tl.load(b_columns + down * b_k, mask=column_mask & (down < b_last), other=0.0)
        if left.dtype.primitive_bitwidth == 8:  # fp16 holds every FP8 number, and is summed in fp32
            left, right = left.to(tl.float16), right.to(tl.float16)
        total = tl.dot(left, right, total, input_precision="ieee")
    return total
