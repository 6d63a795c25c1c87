"""What a whole function may return: its PyTorch reference, run unchanged on intervals. See docs/oracle.md."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ..expectation import Expectation
from . import products, tensor
from .calls import replaced_calls
from .dispatch import OnIntervals
from .ends import Ends, fused, in_pieces
from .errors import NoRuleError, RandomStepError, UndecidedError
from .rounding import form_of, nearest

__all__ = ["NoRuleError", "RandomStepError", "Result", "UndecidedError", "expect_of"]


class Result(NamedTuple):
    dtype: torch.dtype
    expected: Expectation


def expect_of(
    function: Callable[..., Any],
    inputs: Sequence[Tensor],
    precision: tuple[str, ...] = (),
    incoming: Sequence[Tensor] | None = None,
    differentiable: Sequence[bool] = (),
) -> list[Result]:
    """One result for each tensor that `function(*inputs)` returns.

    `incoming` has a gradient for each floating output. With it, there follows a result for the gradient of each
    input that is marked in `differentiable`. Neither the inputs nor the function's floating buffers are changed.
    """
    run = partial(_results, function, inputs, precision, incoming, differentiable)
    results, has_wide_product = run(torch.float32)
    # Some declarations hold only for a 16-bit result, and the dtypes of the results are not known before a run.
    if has_wide_product and not products.IN_16_BITS.isdisjoint(precision):
        for dtype in {x.dtype for x in results}.intersection(products.SIXTEEN_BITS):
            results = [new if new.dtype == dtype else old for old, new in zip(results, run(dtype)[0], strict=True)]
    return results


def _results(
    function: Callable[..., Any],
    inputs: Sequence[Tensor],
    precision: tuple[str, ...],
    incoming: Sequence[Tensor] | None,
    differentiable: Sequence[bool],
    result: torch.dtype,
) -> tuple[list[Result], bool]:
    given = [_given(x) for x in inputs]
    marked = [x for x, mark in zip(given, differentiable, strict=False) if mark and incoming is not None]
    gradients = [_given(x) for x in incoming or ()]
    mode = OnIntervals(precision, result)
    with torch.set_grad_enabled(bool(marked)), torch.autograd.set_multithreading_enabled(False), mode:
        for x in marked:
            x.requires_grad_()
        with replaced_calls(mode):
            # Autograd forbids writing to a leaf, but a reference may write to its arguments.
            returned = function(*(x.clone() if x.requires_grad else x for x in given))
        outputs = [x for x in tree_leaves(returned) if isinstance(x, Tensor)]
        if marked:
            mode.backward = True
            outputs += _gradients(outputs, marked, gradients)
    with torch.no_grad():
        found = [Result(x.dtype, _expectation(tensor.ends(mode.lifted(x)), x.dtype, precision)) for x in outputs]
    return found, mode.has_wide_product


def _given(x: Tensor) -> Tensor:
    if isinstance(x, tensor.Interval):
        return x
    if not x.is_floating_point():
        return x.clone(memory_format=torch.contiguous_format)
    return tensor.interval(Ends.point(x.detach().contiguous()), x.dtype)


def _gradients(outputs: list[Tensor], inputs: list[Tensor], incoming: list[Tensor]) -> list[Tensor]:
    pairs = zip((x for x in outputs if x.is_floating_point()), incoming, strict=True)
    flowing = [pair for pair in pairs if pair[0].requires_grad]
    found: Sequence[Tensor | None] = [None] * len(inputs)
    if flowing:
        found = torch.autograd.grad([y for y, _ in flowing], inputs, [g for _, g in flowing], allow_unused=True)
    return [torch.zeros_like(x) if gradient is None else gradient for x, gradient in zip(inputs, found, strict=True)]


def _expectation(found: Ends, dtype: torch.dtype, precision: tuple[str, ...]) -> Expectation:
    parts = in_pieces(lambda x: _as_rounded(x, dtype, "flush_subnormals" in precision), [found])
    reference, slack, size, unknown, masked = (x.contiguous() for x in parts)
    return Expectation(reference, slack, size, unknown, torch.zeros_like(unknown), masked, torch.ones_like(unknown))


@fused
def _as_rounded(x: Ends, dtype: torch.dtype, flushes: bool) -> tuple[Tensor, ...]:
    lo, hi = x.lo, x.hi
    if dtype.is_floating_point and dtype != torch.float64:
        lo, hi = nearest(lo, dtype), nearest(hi, dtype)
        if flushes:
            flushed = lo.maximum(-hi) < form_of(dtype).smallest_normal
            lo, hi = lo.clamp(max=0).where(flushed, lo), hi.clamp(min=0).where(flushed, hi)
    masked = x.hi == -math.inf
    unknown = ~(hi - lo < math.inf) & ~masked
    middle = ((lo + hi) / 2).masked_fill(unknown, 0)
    # The factor covers fp64's own rounding, where one end is far smaller than the other.
    radius = ((hi - lo) * (0.5 + 2.0**-50)).nan_to_num(0.0, 0.0)
    return middle, radius, x.size().nan_to_num(0.0, 0.0), unknown, masked
