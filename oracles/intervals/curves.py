"""Functions of one number: their range over an interval, and what a GPU's approximations may lose.

The figures are those of the CUDA and PTX manuals for the fast intrinsics, rounded up.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .arithmetic import absolute, elementwise, inverse, over, squared, times
from .ends import Ends, either, fused
from .rounding import STEP_ERROR, TINY, ULP, stored, widened
from .tensor import Step, promoted, rule

LOG_ERROR = 2.0**-21  # absolute, near 1
_TANH_ERROR = 2.0**-10.9  # of tanh.approx
_ERF_ERROR = 2.0**-20  # absolute, of the usual polynomial in fp32
_CUBIC, _SLOPE = 0.044715, math.sqrt(2 / math.pi)


@dataclass(frozen=True)
class Curve:
    function: Callable[[Tensor], Tensor]
    turns: tuple[float, ...] = ()  # where it has a minimum or a maximum
    error: Callable[[Tensor], Tensor | float] = lambda x: 0.0  # absolute, given the largest |x|
    saturates: float = math.inf  # beyond this |x|, that error is gone
    floor: float = -math.inf

    def __call__(self, x: Ends) -> Ends:
        """The argument and the result each have a relative error too."""
        least, most, lo, hi = _arguments(x)
        # A curve itself is left to torch: another library's may differ in its last bit.
        left, right = self.function(lo), self.function(hi)
        low, high = left.minimum(right), left.maximum(right)
        for turn in self.turns:
            value = self.function(lo.clamp(min=turn).minimum(hi))
            low, high = low.minimum(value), high.maximum(value)
        return Ends(*_results(low, high, least, most, self.error(most), float(self.saturates), float(self.floor)))


@fused
def _arguments(x: Ends) -> tuple[Tensor, ...]:
    """The least and the largest |x|, and the ends of what a curve may be given."""
    return *absolute(x)[:2], x.lo - STEP_ERROR * x.lo.abs(), x.hi + STEP_ERROR * x.hi.abs()


@fused
def _results(
    low: Tensor, high: Tensor, least: Tensor, most: Tensor, error: Tensor | float, saturates: float, floor: float
) -> tuple[Tensor, Tensor]:
    size = low.abs().maximum(high.abs())
    tail = size * (size < _ERF_ERROR)  # which such forms lose whole
    error = torch.where(least < saturates, error, tail) + 4 * TINY * (most + most.sign())
    low, high = low - 4 * ULP * low.abs() - error, high + 4 * ULP * high.abs() + error
    return Ends(low.clamp(min=floor), high).unknown_at(~(high - low < math.inf))[:2]


def _normal_cdf(x: Tensor) -> Tensor:
    return torch.erfc(-x * math.sqrt(0.5)) / 2


def _tanh_cdf(x: Tensor) -> Tensor:
    return torch.sigmoid(2 * _SLOPE * (x + _CUBIC * x**3))


def _tanh_gelu_slope(x: Tensor) -> Tensor:
    cdf = _tanh_cdf(x)
    return cdf + 2 * _SLOPE * x * cdf * (1 - cdf) * (1 + 3 * _CUBIC * x * x)


def _softplus(x: Tensor) -> Tensor:
    return x.clamp(min=0) + (-x.abs()).exp().log1p()


# The absolute errors come from forms such as 1 + erf(x), log(1 + exp(x)) and 2·sigmoid(2x) - 1.
_CURVES = {
    "expm1": Curve(torch.expm1, error=lambda x: 4 * ULP),
    "log": Curve(torch.log, error=lambda x: LOG_ERROR),
    "log2": Curve(torch.log2, error=lambda x: LOG_ERROR),
    "log10": Curve(torch.log10, error=lambda x: LOG_ERROR),
    "log1p": Curve(torch.log1p, error=lambda x: LOG_ERROR),
    "sqrt": Curve(torch.sqrt, floor=0),
    "rsqrt": Curve(torch.rsqrt),
    "atan": Curve(torch.atan),
    "tanh": Curve(torch.tanh, error=lambda x: _TANH_ERROR * x.tanh() + 4 * ULP, saturates=10),
    "erf": Curve(torch.erf, error=lambda x: _ERF_ERROR, saturates=6),
    "erfc": Curve(torch.erfc, error=lambda x: _ERF_ERROR, saturates=6),
    "sigmoid": Curve(torch.sigmoid, error=lambda x: ULP, saturates=20, floor=0),
    "silu": Curve(lambda x: x * x.sigmoid(), (-1.278464543,), lambda x: ULP * x, 20),
    "mish": Curve(lambda x: x * _softplus(x).tanh(), (-1.192431215,), lambda x: 2 * LOG_ERROR * x, 20),
}
_SOFTPLUS = Curve(_softplus, error=lambda x: LOG_ERROR, saturates=20, floor=0)
_GELUS = {
    "none": Curve(lambda x: x * _normal_cdf(x), (-0.751791525,), lambda x: _ERF_ERROR / 2 * x, 8),
    "tanh": Curve(lambda x: x * _tanh_cdf(x), (-0.752461422,), lambda x: (_TANH_ERROR * x.tanh() / 2 + 2 * ULP) * x, 8),
}
_SILU_SLOPE = Curve(
    lambda x: x.sigmoid() * (1 + x * (-x).sigmoid()), (-2.399357281, 2.399357281), lambda x: 4 * ULP * (1 + x), 24
)
_GELU_SLOPES = {
    "none": Curve(
        lambda x: _normal_cdf(x) + x * (-x * x / 2).exp() * _SLOPE / 2, (-(2**0.5), 2**0.5), lambda x: _ERF_ERROR, 8
    ),
    "tanh": Curve(
        _tanh_gelu_slope,
        (-1.418504009, 1.418504009),
        lambda x: (_TANH_ERROR * x.tanh() + 4 * ULP) * (0.5 + _SLOPE * x * (1 + 3 * _CUBIC * x * x)),
        8,
    ),
}
square_root = _CURVES["sqrt"]


@rule(*_CURVES)
def _curve(step: Step, x: Tensor) -> Tensor:
    curve = _CURVES[step.name]
    if step.name != "mish":
        return elementwise(curve, x, floating=True)

    def with_tanh_approx(x: Ends) -> Ends:
        found = curve(x)
        return widened(found, _TANH_ERROR * found.magnitude() * (x.lo < 10))

    return elementwise(with_tanh_approx, x)


@rule("exp", "exp2")
def _exp(step: Step, x: Tensor) -> Tensor:
    def work(x: Ends) -> Ends:
        # The terms of the argument may be multiplied by log₂e one by one.
        lo, hi, _ = widened(x, STEP_ERROR * x.size())
        low, high = step.op(lo) * (1 - 4 * ULP), step.op(hi) * (1 + 4 * ULP)
        return Ends(low.masked_fill(low < TINY, 0), (high + TINY).masked_fill(hi == -math.inf, 0))

    return elementwise(work, x, floating=True)


@rule("sin", "cos")
def _wave(step: Step, x: Tensor) -> Tensor:
    def work(x: Ends) -> Ends:
        middle, reach = step.op((x.lo + x.hi) / 2), (x.hi - x.lo) / 2 + STEP_ERROR * x.magnitude()
        return Ends((middle - reach).clamp(min=-1) - 2.0**-20, (middle + reach).clamp(max=1) + 2.0**-20)

    return elementwise(work, x, floating=True)


@rule("gelu")
def _gelu(step: Step, x: Tensor, approximate: str = "none") -> Tensor:
    return elementwise(_GELUS[approximate], x)


@rule("gelu_backward", "silu_backward")
def _slope(step: Step, gradient: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    slope = _SILU_SLOPE if step.name == "silu_backward" else _GELU_SLOPES[approximate]
    return elementwise(lambda gradient, x: times(gradient, slope(x)), gradient, x)


@rule("softplus")
def _softplus_step(step: Step, x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    def work(x: Ends, beta: Ends) -> Ends:
        scaled = times(x, beta)
        linear = scaled.hi > threshold
        return either(torch.zeros_like(linear), linear, x, over(_SOFTPLUS(scaled), beta))

    return elementwise(work, x, beta)


def power(x: Ends, exponent: float, dtype: torch.dtype) -> Ends:
    """To a small whole or half exponent, which kernels reach by multiplying."""
    if exponent == 0:
        return Ends.point(torch.ones_like(x.lo))
    if abs(exponent) == 0.5:
        return _CURVES["sqrt" if exponent > 0 else "rsqrt"](x)
    if exponent == 1:
        return x
    lower = -exponent if exponent < 0 else exponent - 1 if exponent % 2 else exponent / 2
    y = x if lower == 1 else stored(power(x, lower, dtype), dtype)
    return inverse(y) if exponent < 0 else times(y, x) if exponent % 2 else squared(y)


def any_power(x: Ends, y: Ends) -> Ends:
    """As exp(y·log x)."""
    corners = torch.stack([base**exponent for base in x[:2] for exponent in y[:2]])
    share = 4 * ULP * (1 + corners.log().abs().nan_to_num(posinf=0)) + LOG_ERROR * y.magnitude()
    low, high = (corners * (1 - share)).amin(0), (corners * (1 + share)).amax(0)
    return Ends(low.masked_fill(low < TINY, 0), high + TINY * high.sign()).unknown_at(~(x.lo >= 0) | y.lo.isnan())


@rule("pow")
def _pow(step: Step, x: Any, exponent: Any) -> Tensor:
    if isinstance(exponent, Tensor) or not (abs(exponent) == 0.5 or (exponent % 1 == 0 and abs(exponent) <= 16)):
        return elementwise(any_power, x, exponent)
    work = partial(power, exponent=exponent, dtype=promoted(x, exponent))
    return elementwise(work, x, floating=isinstance(exponent, float))
