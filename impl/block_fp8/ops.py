"""The entry point of `block_fp8_matmul`."""

import contextlib
import math
from collections.abc import Callable, Sequence

import torch

from ..frame.arguments import FLOATS, FP8, check_dense, check_tensors
from ..frame.call import run
from ..frame.config import Config
from ..frame.dispatch import Op
from ..frame.library import define, is_plain, schema_keywords
from ..frame.problem import VECTOR_BYTES, Operand, Problem, ceil_div
from ..frame.repeats import Call
from .kernel import launch_block_fp8

BLOCK_FP8_MATMUL = Op("block_fp8_matmul", paths=("pointer", "tma", "split_k", "wgmma"), capability=(8, 9))

_BLOCK_SIDES = tuple(2**power for power in range(5, 31))


def block_fp8_matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scale: torch.Tensor,
    b_scale: torch.Tensor,
    block_size: Sequence[int],
    out_dtype: torch.dtype,
    *,
    path: str | None = None,
    tuned: bool = False,
    config: Config | None = None,
    pdl: bool = True,
) -> torch.Tensor:
    """The product of `a [..., K]` and the transpose of `b [N, K]`, both scaled, as a new contiguous `[..., N]`.

    Each operand is e4m3fn or e5m2. With `block_size = (bn, bk)`, powers of two from 32, `a_scale [..., ⌈K/bk⌉]`
    scales runs of bk elements of `a`, and `b_scale [⌈N/bn⌉, ⌈K/bk⌉]` scales blocks of `b`. Scales are fp32. All
    four tensors may have any strides. `out_dtype` is bf16, fp16 or fp32.

    The tensor cores' narrow FP8 accumulator never holds more than one scale block; the rest is summed in fp32.
    A config's `block_k` is cut to bk where it is longer.

    `path` is "pointer", "tma", "split_k" or "wgmma". Otherwise keywords and errors are those of `mm`.
    It has no backward, and raises a RuntimeError if a tensor needs a gradient.
    """
    if is_plain(a, b, a_scale, b_scale):
        return _multiply(a, b, a_scale, b_scale, block_size, out_dtype, path, tuned, config, pdl)
    keywords = schema_keywords(BLOCK_FP8_MATMUL, path, tuned, config, pdl, a=a, b=b, a_scale=a_scale, b_scale=b_scale)
    _check_options(block_size, out_dtype)
    return _torch_op(a, b, a_scale, b_scale, block_size, out_dtype, **keywords)


def _multiply(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scale: torch.Tensor,
    b_scale: torch.Tensor,
    block_size: Sequence[int],
    out_dtype: torch.dtype,
    path: str | None,
    tuned: bool,
    config: Config | None,
    pdl: bool,
) -> torch.Tensor:
    op = BLOCK_FP8_MATMUL
    options = (*block_size, out_dtype) if _is_pair(block_size) and out_dtype in FLOATS else None
    call = Call((op.name, options), (a, b, a_scale, b_scale), path, tuned, config, pdl)
    if repeat := call.recall():
        return repeat(call.tensors)[0]
    out = _checked_product(a, b, a_scale, b_scale, block_size, out_dtype)
    block = block_size[0], block_size[1]
    m, (n, k) = math.prod(a.shape[:-1]), b.shape
    x, y = Operand.of(_as_matrix(a)), Operand.of(b.T)
    scales = a_scale.reshape(m, a_scale.shape[-1]).resolve_neg(), b_scale.resolve_neg()
    in_place = (x.tensor.data_ptr(), scales[0].data_ptr()) == (a.data_ptr(), a_scale.data_ptr())
    problem = Problem(a=x, b=y, count=1, m=m, n=n, k=k, scale_block=block, extras=scales)
    return run(
        op,
        problem,
        launch_block_fp8,
        out,
        path=path,
        tuned=tuned,
        config=config,
        pdl=pdl,
        call=call if in_place else None,
    )


def _checked_product(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scale: torch.Tensor,
    b_scale: torch.Tensor,
    block_size: Sequence[int],
    out_dtype: torch.dtype,
) -> torch.Tensor:
    name, fp32 = BLOCK_FP8_MATMUL.name, (torch.float32,)
    check_dense(name, "a", a)
    rows = [f"M{index}" for index in range(a.ndim - 1)] if a.ndim > 2 else ["M"] * (a.ndim - 1)
    check_tensors(
        name,
        a=(a, (*rows, "K"), FP8),
        b=(b, "NK", FP8),
        a_scale=(a_scale, (*rows, "⌈K/bk⌉"), fp32),
    )
    check_tensors(name, b=(b, "NK", FP8), b_scale=(b_scale, ("⌈N/bn⌉", "⌈K/bk⌉"), fp32))
    _check_options(block_size, out_dtype)
    blocks = [ceil_div(size, side) for size, side in zip(b.shape, block_size, strict=True)]
    if list(b_scale.shape) != blocks:
        raise ValueError(
            f"{name}: b_scale has shape {list(b_scale.shape)}, but should be {blocks}: one scale for each "
            f"{list(block_size)} block of b, which has shape {list(b.shape)}"
        )
    if a_scale.shape[-1] != blocks[1]:
        raise ValueError(
            f"{name}: a_scale has shape {list(a_scale.shape)}, but should be {[*a.shape[:-1], blocks[1]]}: one scale "
            f"for each {block_size[1]} elements in a row of a, which has shape {list(a.shape)}"
        )
    return a.new_empty(*a.shape[:-1], b.shape[0], dtype=out_dtype)


def _check_options(block_size: Sequence[int], out_dtype: torch.dtype) -> None:
    name = BLOCK_FP8_MATMUL.name
    if not _is_pair(block_size) or block_size[0] not in _BLOCK_SIDES or block_size[1] not in _BLOCK_SIDES:
        raise ValueError(
            f"{name}: block_size is {block_size!r}, but should be two powers of two from 32 to 2**30, as in (128, 128)"
        )
    if out_dtype not in FLOATS:
        raise ValueError(f"{name}: out_dtype is {out_dtype!r}, but should be {' or '.join(map(str, FLOATS))}")


def _is_pair(sides: object) -> bool:
    return isinstance(sides, (tuple, list)) and len(sides) == 2 and type(sides[0]) is type(sides[1]) is int


def _as_matrix(a: torch.Tensor) -> torch.Tensor:
    """`a` with its leading dims as one. Where that leaves no contiguous lines, a copy that every path can read."""
    m, k = math.prod(a.shape[:-1]), a.shape[-1]
    if a.ndim <= 2:
        return a.view(m, k)
    with contextlib.suppress(RuntimeError):  # the leading dims may have no common stride
        matrix = a.view(m, k)
        if Operand.of(matrix).strides[2] == 1:
            return matrix
    padded = a.new_empty((*a.shape[:-1], ceil_div(k, VECTOR_BYTES) * VECTOR_BYTES))
    return padded[..., :k].copy_(a).view(m, k)


_torch_op: Callable[..., torch.Tensor] = define(
    BLOCK_FP8_MATMUL,
    "(Tensor a, Tensor b, Tensor a_scale, Tensor b_scale, int[] block_size, ScalarType out_dtype, *, {keywords})"
    " -> Tensor",
    _multiply,
    _checked_product,
)
