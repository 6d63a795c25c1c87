"""The oracle alone, on a user's own tensors."""

import warnings
from collections.abc import Iterable
from itertools import pairwise

import torch
from torch import Tensor

from .oracles.formats import FP32, INT8, INT32, format_of
from .oracles.precision import DECLARATIONS, parse_precision
from .oracles.product import Product
from .oracles.scrutiny import Operands, Scrutiny
from .oracles.verdict import Verdict
from .properties.outputs.lowering import by_offsets


def assert_matmul_close(
    out: Tensor, a: Tensor, b: Tensor, *, offs: Tensor | None = None, precision: str | Iterable[str] | None = None
) -> None:
    """Assert that `out` is `a @ b` as a right kernel could compute it. There is no tolerance to choose.

    `a [..., M, K]` and `b [..., K, N]` may be bf16, fp16, fp32, FP8 or int8, and their batch dimensions broadcast.
    An int32 `out`, of int8 operands, must be exact. With `offs`, the product is that of `grouped_mm`. `precision`
    names what the kernel may do beyond the default, such as "tf32", "split_k_16bit", "flush_subnormals" or
    "fast_fp8". Warns if the bound is too wide to say much of most elements: operands that are small integers are
    judged exactly.

    The kernel may sum in any order that does not look at the values. On a CUDA card, a 16-bit `out` may also show a
    little of cuBLAS's 16-bit split of K, unless torch's `allow_*_reduced_precision_reduction` flag for it is off.
    """
    __tracebackhide__ = True
    declared = parse_precision(precision)
    given = {"out": out, "a": a, "b": b} | ({} if offs is None else {"offs": offs})
    for name, tensor in given.items():
        if not isinstance(tensor, Tensor):
            raise ValueError(f"{name} is a {type(tensor).__name__}, but should be a torch.Tensor")
        if tensor.device != out.device:
            raise ValueError(f"{name} is on {tensor.device} and out on {out.device}; put them on one device")
    _check_dtypes(out, a, b)
    shape = _product_shape(a, b, offs)
    if out.shape != shape:
        raise AssertionError(f"the output's shape is {list(out.shape)}, but should be {list(shape)}")

    a, b = a.detach(), b.detach()
    parts = [(..., Product(a, b))] if offs is None else by_offsets(a, b, offs.tolist())
    operands = Operands(a, b, offs, parts)
    scrutiny = Scrutiny(out, operands, declared, _cublas_may_split(out))
    verdict, unexamined = scrutiny.verdict()
    if verdict.mismatch:
        del scrutiny  # each declaration that is tried takes as much memory
        lines = [verdict.explain()]
        if unexamined:
            lines.append(f"more may be wrong: {unexamined} others are far out, and were held only to a wider bound")
        raise AssertionError("\n".join(lines + _suggestion(out, operands, declared)))
    if out.numel() and not verdict.total:
        warnings.warn("assert_matmul_close judged nothing: every group is empty", stacklevel=2)
    if doubt := _doubt(scrutiny, verdict):
        advice = "small integers, most of them zero" if "split_k_16bit" in declared else "small integers"
        warnings.warn(f"assert_matmul_close could say little: {doubt}. Use a shorter K, or {advice}", stacklevel=2)


def _cublas_may_split(out: Tensor) -> bool:
    if not out.is_cuda or out.element_size() != 2:
        return False
    return bool(getattr(torch.backends.cuda.matmul, f"allow_{format_of(out.dtype).name}_reduced_precision_reduction"))


def _doubt(scrutiny: Scrutiny, verdict: Verdict) -> str | None:
    """Why a pass says little, if it does of most elements."""
    if 2 * (verdict.weak + verdict.unjudged) <= verdict.total:
        return None
    weak = round(verdict.weak * scrutiny.weak_share())
    if 2 * (weak + verdict.unjudged) <= verdict.total:
        return None
    return (
        f"of {verdict.total} elements, about {weak} would also pass as zero or double, "
        f"and {verdict.unjudged} may overflow"
    )


def _suggestion(out: Tensor, operands: Operands, declared: tuple[str, ...]) -> list[str]:
    """A line that names the first further declaration under which the output would pass, if there is one."""
    forms = format_of(operands.a.dtype), format_of(operands.b.dtype)
    applies = {
        "flush_subnormals": out.is_floating_point(),
        "tf32": FP32 in forms,
        "fast_fp8": all(form.fp8 for form in forms),
        "split_k_16bit": out.element_size() == 2,
    }
    for name in DECLARATIONS:
        if applies.get(name) and name not in declared:
            wider = parse_precision([*declared, name])
            scrutiny = Scrutiny(out, operands, wider, _cublas_may_split(out))
            verdict, _ = scrutiny.verdict()
            if not verdict.mismatch:
                caveat = "; but on these operands, so would most wrong outputs" if _doubt(scrutiny, verdict) else ""
                return [f'it would pass with precision="{",".join(wider)}" ({DECLARATIONS[name]}){caveat}']
    return []


def _check_dtypes(out: Tensor, a: Tensor, b: Tensor) -> None:
    result = format_of(out.dtype)
    if result.itemsize == 1:
        raise ValueError(f"out is {out.dtype}, but should be bf16, fp16, fp32 or int32")
    for name, operand in (("a", a), ("b", b)):
        if (form := format_of(operand.dtype)) is INT32:
            raise ValueError(f"{name} is {operand.dtype}, but should be bf16, fp16, fp32, FP8 or int8")
        if result is INT32 and form is not INT8:
            raise ValueError(f"out is {out.dtype} and {name} is {operand.dtype}, but only int8 operands give int32")


def _product_shape(a: Tensor, b: Tensor, offs: Tensor | None) -> tuple[int, ...]:
    shapes = f"a is {list(a.shape)} and b is {list(b.shape)}"
    if a.ndim < 2 or b.ndim < 2 or a.shape[-1] != b.shape[-2]:
        raise ValueError(f"{shapes}, but they should be [..., M, K] and [..., K, N]")
    if offs is None:
        try:
            return (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        except RuntimeError:
            raise ValueError(f"{shapes}: their batch dimensions do not broadcast") from None
    if (a.ndim, b.ndim) != (2, 3) or offs.shape != b.shape[:1] or offs.is_floating_point():
        raise ValueError(f"{shapes}, but with offs they should be [M, K] and [G, K, N], and offs G integers")
    if any(start > end for start, end in pairwise([0, *offs.tolist(), len(a)])):
        raise ValueError(f"offs is {offs.tolist()}, but should rise from 0 to at most M = {len(a)}")
    return len(a), b.shape[-1]
