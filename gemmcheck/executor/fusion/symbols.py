"""A stand-in for one element of a tensor. Each operation on it adds a line of C++ that does as torch would."""

import math
import sys
from collections.abc import Callable
from typing import Any

import torch

from ...oracles.floats import round_to
from ...oracles.formats import BF16, FP16

C_TYPES = {torch.bool: "bool", torch.int64: "i64", torch.float64: "double"}  # in the order of promotion

PRELUDE = """\
typedef long long i64;
#define BITS __double_as_longlong
#define NUMBER __longlong_as_double
#define INF NUMBER(0x7FF0000000000000LL)
#define QNAN NUMBER(0x7FF8000000000000LL)
__device__ inline double most(double x, double y) { return x > y || x != x ? x : y; }
__device__ inline double least(double x, double y) { return x < y || x != x ? x : y; }
__device__ inline i64 modulo(i64 x, i64 y) { i64 r = x % y; return r && (r ^ y) < 0 ? r + y : r; }
"""


def _operation(pattern: str, dtype: torch.dtype | None = None) -> Callable[..., "Symbol"]:
    """With no `dtype`, the result has the widest of its operands'."""
    return lambda *operands: operands[0].apply(pattern, operands, dtype)


class Symbol:
    def __init__(self, lines: list[str], dtype: torch.dtype, expression: str) -> None:
        self._lines, self.dtype, self.name = lines, dtype, f"v{len(lines)}"
        lines.append(f"const {C_TYPES[dtype]} {self.name} = {expression};")

    def apply(self, pattern: str, operands: tuple[Any, ...], dtype: torch.dtype | None = None) -> "Symbol":
        names, dtypes = zip(*map(_written, operands), strict=True)
        return Symbol(self._lines, dtype or max(dtypes, key=[*C_TYPES].index), pattern.format(*names))

    def __bool__(self) -> bool:
        raise TypeError("a fused function may not branch on a tensor or a number; pass it a bool")

    @classmethod
    def __torch_function__(cls, function: Any, types: object, args: tuple[Any, ...], kwargs: None = None) -> "Symbol":
        pattern = {torch.where: "{0} ? {1} : {2}", torch.zeros_like: "0", torch.ones_like: "1"}[function]
        return args[0].apply(pattern, args)  # type: ignore[no-any-return]

    __add__ = __radd__ = _operation("{0} + {1}")
    __mul__ = __rmul__ = _operation("{0} * {1}")
    __sub__ = _operation("{0} - {1}")
    __neg__ = _operation("-{0}")
    __rtruediv__ = _operation("1.0 / {0} * {1}", torch.float64)
    __truediv__ = _operation("(double){0} / {1}", torch.float64)
    __mod__ = _operation("modulo({0}, {1})", torch.int64)
    __rshift__ = _operation("{0} >> {1}")
    __and__ = _operation("{0} & {1}")
    __or__ = _operation("{0} | {1}")
    __xor__ = _operation("{0} ^ {1}")
    __invert__ = _operation("!{0}", torch.bool)
    __eq__ = _operation("{0} == {1}", torch.bool)  # type: ignore[assignment]
    __ne__ = _operation("{0} != {1}", torch.bool)  # type: ignore[assignment]
    __lt__ = _operation("{0} < {1}", torch.bool)
    __le__ = _operation("{0} <= {1}", torch.bool)
    __gt__ = _operation("{0} > {1}", torch.bool)
    __ge__ = _operation("{0} >= {1}", torch.bool)
    isnan = _operation("{0} != {0}", torch.bool)
    isinf = _operation("fabs({0}) == INF", torch.bool)
    isfinite = _operation("fabs({0}) < INF", torch.bool)
    double = _operation("{0}", torch.float64)
    abs = _operation("fabs({0})", torch.float64)
    ceil = _operation("ceil({0})", torch.float64)
    log2 = _operation("log2({0})", torch.float64)
    round = _operation("rint({0})", torch.float64)
    square = _operation("{0} * {0}")
    sign = _operation("({0} > 0) - ({0} < 0)")
    maximum = _operation("most({0}, {1})", torch.float64)
    minimum = _operation("least({0}, {1})", torch.float64)
    nextafter = _operation("nextafter({0}, {1})", torch.float64)
    where = _operation("{1} ? {0} : {2}")
    masked_fill = _operation("{1} ? {2} : {0}")

    def clamp(self, min: "Symbol | float" = -math.inf, max: "Symbol | float" = math.inf) -> "Symbol":
        return self.maximum(min).minimum(max)

    def nan_to_num(self, nan: float, posinf: float, neginf: float = -sys.float_info.max) -> "Symbol":
        return self.apply("{0} != {0} ? {1} : {0} == INF ? {2} : {0} == -INF ? {3} : {0}", (self, nan, posinf, neginf))

    def to(self, dtype: torch.dtype) -> Any:
        """The rounded value, still in fp64. As in torch, a cast to 16 bits goes through fp32."""
        single: Any = self.apply("(float){0}", (self,), torch.float64)
        form = {torch.float32: None, torch.float16: FP16, torch.bfloat16: BF16}[dtype]
        return round_to(single, form) if form else single

    def view(self, dtype: torch.dtype) -> "Symbol":
        return self.apply({torch.int64: "BITS({0})", torch.float64: "NUMBER({0})"}[dtype], (self,), dtype)

    def expand_as(self, other: "Symbol") -> "Symbol":
        return self


def _written(operand: Symbol | float) -> tuple[str, torch.dtype]:
    if isinstance(operand, Symbol):
        return operand.name, operand.dtype
    if isinstance(operand, float):
        return f"({operand!r})".replace("inf", "INF").replace("nan", "QNAN"), torch.float64
    return f"({operand:d}LL)", torch.int64
