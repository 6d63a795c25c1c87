"""The kernels that are timed, each as a function that binds a row's arguments."""

import importlib
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from gemmcheck import impl
from gemmcheck.properties.groupings.row_indices import BLOCK_ROWS

from .results import DEEP_GEMM, FIXED, TORCH, TUNED
from .rows import Row

Call = Callable[[], Any]  # which returns the output, or a list of them
Bind = Callable[[Row, tuple[Any, ...]], Call]  # takes the op's arguments, in order


class UnsupportedError(Exception):
    """The contestant has no kernel for the row."""


def ours(**keywords: Any) -> Bind:
    """The built-in op, with keywords such as `path` and `config`."""

    def bind(row: Row, given: tuple[Any, ...]) -> Call:
        if row.op == "grouped_gemm":
            given = (*given[:2], None, *given[3:])  # with beta = 0, a user has no `c`
        return partial(getattr(impl, row.op), *given, **({"pdl": True} if row.pdl else {}) | keywords)

    return bind


def _torch(row: Row, given: tuple[Any, ...]) -> Call:
    match row.op, given:
        case "skinny_mm", (out, a, b):
            return partial(torch.mm, a, b, out=out)
        case "block_fp8_matmul", (a, b, a_scale, b_scale, _, out_dtype):
            return partial(torch._scaled_mm, a, b.T, a_scale, b_scale.T, out_dtype=out_dtype)
        case "grouped_mm", (a, b, _):
            return _torch_grouped(a, b, list(row.case.groups))
        case "m_grouped_mm", (a, b, _, _):
            owners = [owner for owner, _ in row.case.blocks]
            return _torch_grouped(a, b.mT, [BLOCK_ROWS * owners.count(group) for group in range(row.count)])
        case "grouped_gemm", (a, b, *_):
            return lambda: list(map(torch.mm, a, b))
    return partial(getattr(torch, row.op), *given)


def _torch_grouped(a: Tensor, b: Tensor, sizes: list[int]) -> Call:
    """torch has a grouped kernel for bf16 alone. For other dtypes it waits to read the offsets, so a user loops."""
    if a.dtype == torch.bfloat16:
        return partial(torch._grouped_mm, a, b, a.new_tensor(list(accumulate(sizes)), dtype=torch.int32))
    weights = b.unbind()

    def loop() -> Tensor:
        out = a.new_empty(len(a), b.shape[-1])
        for size, rows, weight, part in zip(sizes, a.split(sizes), weights, out.split(sizes), strict=True):
            if size:
                torch.mm(rows, weight, out=part)
        return out

    return loop


def _deep_gemm(row: Row, given: tuple[Any, ...]) -> Call:
    if row.op in ("bmm", "grouped_mm", "grouped_gemm"):
        raise UnsupportedError("it has no such op")
    if row.dtype not in ("bf16", "e4m3"):
        raise UnsupportedError("it has no such dtype")
    a, b = given[1:] if row.op == "skinny_mm" else given[:2]
    if row.n % 8 or any(x.data_ptr() % 16 or max(x.stride()[-2:]) * x.itemsize % 16 for x in (a, b)):
        raise UnsupportedError("it needs rows that are aligned to 16 bytes")
    try:
        library = importlib.import_module("deep_gemm")
    except Exception as error:  # it looks for a CUDA toolkit as it is imported
        raise UnsupportedError(f"it does not import: {error!r}") from error

    # Its `nt` kernels read each operand's order from the strides, and its other forms only transpose for them.
    match row.op, given:
        case "skinny_mm", (out, _, _):
            return partial(_into, out, library.bf16_gemm_nt, a, b.T)
        case "m_grouped_mm", (_, _, out, m_indices):
            return partial(_into, out, library.m_grouped_bf16_gemm_nt_contiguous, a, b, m_indices)
        case "block_fp8_matmul", (_, _, a_scale, b_scale, _, _):
            kernel, x, y = library.fp8_gemm_nt, (a, a_scale), (b, b_scale)
        case _:
            kernel, x, y = library.bf16_gemm_nt, a, b.T
    shape, device = (row.m, row.n), a.device
    return lambda: _into(torch.empty(shape, dtype=torch.bfloat16, device=device), kernel, x, y)


def _into(out: Tensor, kernel: Callable[..., None], a: object, b: object, *others: object) -> Tensor:
    kernel(a, b, out, *others)
    return out


# Those that take longest to compile come first.
CONTESTANTS: dict[str, Bind] = {DEEP_GEMM: _deep_gemm, TUNED: ours(tuned=True), FIXED: ours(), TORCH: _torch}


def precision_of(name: str, row: Row) -> tuple[str, ...]:
    """torch's defaults let cuBLAS add slices of K in 16 bits. Neither peer asks for fast FP8 sums, or for TF32."""
    return ("split_k_16bit",) if name == TORCH and row.dtype in ("bf16", "fp16") else ()
