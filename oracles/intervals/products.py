"""Matrix products: the oracle of one product at the midpoints, and what the radii may add."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from ..expectation import expect
from ..floats import aligned_size, finite_part
from ..formats import FP16, FP32, TF32, Format
from ..precision import FP8_RUN, most_slices, relative_bound
from ..product import Product
from .arithmetic import elementwise, plus, times
from .ends import PIECE, Ends, fused
from .errors import NoRuleError
from .rounding import TINY, form_of, stored
from .tensor import Step, composite, ends, interval, operands, rule

_PLAIN, _WITH_ADDEND = ("mm", "bmm", "mv", "dot", "vdot", "_int_mm"), ("addmm", "baddbmm")
NAMES = {*_PLAIN, *_WITH_ADDEND, "_scaled_mm"}
SIXTEEN_BITS = torch.float16, torch.bfloat16
IN_16_BITS = {"split_k_16bit", "bias_after_cast"}  # declarations that need an output of 16 bits

_aligned = fused(aligned_size)


def _centred(x: Ends, dtype: torch.dtype, precision: tuple[str, ...]) -> tuple[Tensor, Tensor | None]:
    """Midpoints that `expect` takes, and the radii, unless there are none."""
    if x.lo is x.hi and x.lo.is_floating_point() and x.lo.dtype != torch.float64:
        return x.lo, None
    lo, hi, _ = x.wide()
    fp8 = dtype.is_floating_point and dtype.itemsize == 1
    middle = ((lo + hi) / 2).to(dtype if fp8 else torch.float32)
    flushed = form_of(dtype).smallest_normal if "flush_subnormals" in precision and dtype.is_floating_point else None
    return middle, _radius(Ends(lo, hi), middle.double(), "tf32" in precision, flushed)


@fused
def _radius(x: Ends, middle: Tensor, tf32: bool, flushed_below: float | None) -> Tensor:
    radius = (x.hi - middle).maximum(middle - x.lo)
    # The midpoint may lose nothing where its neighbours do.
    if tf32:
        radius = radius + 2.0 ** (1 - TF32.bits) * x.magnitude() * (radius > 0)
    if flushed_below is not None:
        radius = radius.maximum(middle.abs() * (x.lo.maximum(-x.hi) < flushed_below))
    return finite_part(radius)


def _piece(
    a: Ends,
    b: Ends,
    c: Ends | None,
    given: torch.dtype,
    dtype: torch.dtype,
    how: tuple[float, float, tuple[str, ...], Format],
) -> Ends:
    alpha, beta, precision, out = how
    (x, x_radius), (y, y_radius) = _centred(a, given, precision), _centred(b, given, precision)
    z, z_radius = (None, None) if c is None else _centred(c, dtype, ())
    found = expect(Product(x, y, alpha=alpha, beta=beta, c=z), precision, out)
    slack, size = found.slack, found.size

    def scaled(sums: Tensor) -> Tensor:
        return sums if alpha == 1 else abs(alpha) * sums

    moves = []
    if x_radius is not None or y_radius is not None:
        x_size, y_size = finite_part(x.double()).abs(), finite_part(y.double()).abs()
        if x_radius is not None:
            moves.append(scaled(x_radius @ (y_size if y_radius is None else y_size + y_radius)))
        if y_radius is not None:
            moves.append(scaled(x_size @ y_radius))
        if given == torch.float16:  # whose subnormals an fp32 midpoint hides
            size = size.maximum(scaled(_aligned(x_size, FP16) @ _aligned(y_size, FP16)))
    if z_radius is not None:
        moves.append(abs(beta) * z_radius)
    if moves:
        k, unit = x.shape[-1], 2.0**-out.bits
        run = (k if "fast_fp8" in precision else min(k, FP8_RUN)) if x.itemsize == y.itemsize == 1 else 0
        share, split, casts = relative_bound(k + 2, run), None, None
        if out.itemsize == 2 and "split_k_16bit" in precision:
            split = share + (min(k, most_slices(k)) + 2) * unit
        if out.itemsize == 2 and "bias_after_cast" in precision and (z is not None or alpha != 1):
            addend = torch.zeros_like(size) if z is None else beta * z.double()
            casts = (found.reference - addend).abs() * (1 + (alpha != 1)) + addend.abs() * (beta != 1)
        slack, size = _with_moves(slack, size, sum(moves[1:], moves[0]), share, split, casts, unit)
    return stored(Ends(*_around(found.reference, slack, found.unjudged, found.any_non_finite), size), dtype)


@fused
def _with_moves(
    slack: Tensor, size: Tensor, moved: Tensor, share: float, split: float | None, casts: Tensor | None, unit: float
) -> tuple[Tensor, Tensor]:
    """A sum may lose `share` of its size, or `split` of it in 16 bits, and `unit` of all that is cast early."""
    size = size + moved
    loose = slack.maximum(share * size + TINY) + moved
    if split is not None:
        loose = loose.maximum(split * size + moved)
    if casts is not None:
        loose = loose.maximum(share * size + moved + unit * (casts + loose))
    return loose.where(moved > 0, slack), size


@fused
def _around(middle: Tensor, slack: Tensor, unjudged: Tensor, any_non_finite: Tensor) -> tuple[Tensor, Tensor]:
    return Ends(middle - slack, middle + slack).unknown_at(unjudged | any_non_finite | ~middle.isfinite())[:2]


def product(
    a: Ends,
    b: Ends,
    given: torch.dtype,
    dtype: torch.dtype,
    precision: tuple[str, ...],
    result: torch.dtype,
    c: Ends | None = None,
    alpha: float = 1,
    beta: float = 0,
) -> Ends:
    """Of two matrices or two batches, whose dtype is `given`. It leads to an output whose dtype is `result`."""
    if given.itemsize < 4:
        precision = tuple(name for name in precision if name != "tf32")
    # A reference often widens a product that the kernel adds up in its output.
    rounds_early = "split_k_16bit" in precision or ("bias_after_cast" in precision and (c is not None or alpha != 1))
    held_in = result if rounds_early and dtype.is_floating_point and dtype not in SIXTEEN_BITS else dtype
    how = alpha, beta, precision, form_of(held_in) if held_in in SIXTEEN_BITS else FP32
    shape, k = (*a.lo.shape[:-1], b.lo.shape[-1]), a.lo.shape[-1]
    c = c and c.map(lambda part: part.expand(shape))
    sides = _sides(shape, k)
    if sides == shape:
        return _piece(a, b, c, given, dtype, how)
    found = [a.lo.new_empty(shape, dtype=torch.float64) for _ in range(3 if dtype.is_floating_point else 2)]
    spans = ([slice(start, start + side) for start in range(0, n, side)] for n, side in zip(shape, sides, strict=True))
    for at in itertools.product(*spans):
        parts = _at(a, at[:-1]), _at(b, (*at[:-2], slice(None), at[-1])), c and _at(c, at)
        for whole, part in zip(found, _piece(*parts, given, dtype, how), strict=False):
            whole[at] = part  # type: ignore[assignment]
    return Ends(*found)


def _at(x: Ends, at: tuple[slice, ...]) -> Ends:
    return x.map(lambda part: part[at])


def _sides(shape: tuple[int, ...], k: int) -> tuple[int, ...]:
    """Of a piece of the output. K stays whole, so that exact sums are known as such."""
    *batch, m, n = shape

    def fits() -> bool:
        return math.prod(batch) * max(m * n, max(m, n) * k // 4) <= PIECE

    while math.prod(shape) and not fits() and max(*batch, m, n) > 1:
        if batch and batch[0] > 1:
            batch[0] = -(-batch[0] // 2)
        elif m > n:
            m = -(-m // 2)
        else:
            n = -(-n // 2)
    return (*batch, m, n)


def matrices(a: Tensor, b: Tensor) -> tuple[Ends, Ends]:
    if a.dtype != b.dtype and not a.itemsize == b.itemsize == 1:
        raise RuntimeError(f"the operands of a product should have one dtype, but have {a.dtype} and {b.dtype}")
    x = ends(a).map(lambda part: part[None] if a.ndim == 1 else part)
    y = ends(b).map(lambda part: part[:, None] if b.ndim == 1 else part)
    if x.lo.shape[-1] != y.lo.shape[-2] or x.lo.shape[:-2] != y.lo.shape[:-2]:
        raise RuntimeError(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    return x, y


@rule(*_PLAIN)
def _mm(step: Step, a: Tensor, b: Tensor, out_dtype: torch.dtype | None = None) -> Tensor:
    dtype = torch.int32 if step.name == "_int_mm" else out_dtype or a.dtype
    found = product(*matrices(a, b), a.dtype, dtype, step.precision, step.result)
    shape = *a.shape[:-1], *b.shape[-1:][: b.ndim - 1]
    return interval(found if found.lo.shape == shape else found.map(lambda part: part.reshape(shape)), dtype)


@rule(*_WITH_ADDEND)
def _addmm(
    step: Step, c: Tensor, a: Tensor, b: Tensor, out_dtype: torch.dtype | None = None, beta: float = 1, alpha: float = 1
) -> Tensor:
    dtype = out_dtype or a.dtype
    precision = tuple(sorted({*step.precision, "bias_after_cast"})) if dtype.itemsize == 2 else step.precision
    addend = ends(c) if beta else None
    found = product(*matrices(a, b), a.dtype, dtype, precision, step.result, addend, alpha, beta)
    if addend is not None and beta > 0 and dtype.is_floating_point and c.ndim > 1:  # it may be a mask
        masked = addend.wide().hi == -math.inf
        found = Ends(found.lo.masked_fill(masked, -math.inf), found.hi.masked_fill(masked, -math.inf), found.terms)
    return interval(found, dtype)


@rule("_scaled_mm")
def _scaled_mm(
    step: Step,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    by_line = a_scale.shape == (a.shape[0], 1) and b_scale.shape == (1, b.shape[1])
    if scale_result is not None or not (by_line or a_scale.numel() == b_scale.numel() == 1):
        raise NoRuleError("_scaled_mm, with block scales or a scaled result")
    precision = tuple(sorted({*step.precision, "fast_fp8"})) if use_fast_accum else step.precision
    dtype = out_dtype or a.dtype
    result = dtype if dtype in SIXTEEN_BITS else step.result
    found = interval(product(*matrices(a, b), a.dtype, torch.float32, precision, result), torch.float32)
    found = elementwise(lambda x, s, t: times(times(x, s), t), found, a_scale, b_scale)
    if bias is not None and "bias_after_cast" in precision and result in SIXTEEN_BITS:
        found, bias = (interval(operands(result, x)[0], torch.float32) for x in (found, bias))
    return interval(operands(dtype, found if bias is None else elementwise(plus, found, bias))[0], dtype)


@composite("_grouped_mm")
def _grouped_mm(
    step: Step, a: Tensor, b: Tensor, offs: Tensor | None = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    if bias is not None or out_dtype not in (None, a.dtype):
        return NotImplemented
    if offs is None:
        return torch.bmm(a, b)
    edges = [0, *(int(end) for end in offs.cpu())]
    groups = [slice(*span) for span in itertools.pairwise(edges)]
    if a.ndim == b.ndim:
        return torch.stack([torch.mm(a[:, group], b[group]) for group in groups])
    out = a.new_empty(a.shape[-2], b.shape[-1])  # what no group covers stays unknown
    for i, group in enumerate(groups):
        if a.ndim == 2:
            out[group] = torch.mm(a[group], b[i])
        else:
            out[:, group] = torch.mm(a[i], b[:, group])
    return out
