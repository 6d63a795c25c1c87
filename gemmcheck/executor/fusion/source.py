"""The CUDA C++ of a marked function, for one kind of arguments.

Every parameter of a kernel has 64 bits: the count of elements and the last two sizes; then each tensor's address and
three strides, or a number, in the order of the arguments; and last the address of each result.
"""

from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...oracles.formats import E4M3, format_of
from .symbols import C_TYPES, PRELUDE, Symbol

KERNEL = "gemmcheck_fused"

_DECODE = """\
__device__ inline double decode(i64 bits, int width, int places, bool has_infinity) {
  const i64 top = (1 << (width - 1 - places)) - 1, exponent = bits >> places & top, one = 1 << places;
  const i64 fraction = bits & (one - 1), power = (exponent ? exponent : 1) - top / 2 - places;
  double size = (exponent ? one + fraction : fraction) * NUMBER((power + 1023) << 52);
  if (exponent == top && (has_infinity || fraction == one - 1)) size = fraction ? QNAN : INF;
  return bits >> (width - 1) ? -size : size;
}
"""
_FRAME = """\
extern "C" __global__ void {name}({parameters}) {{
  const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x, rows = p1, columns = p2;
  {before}
  for (unsigned at = thread; at < p0; at += gridDim.x * blockDim.x) {{
    const i64 matrix = at / columns / rows, row = at / columns % rows, column = at % columns;
    {body}
  }}
  {after}
}}
"""
_STORED_AS = {torch.float32: "float", torch.int8: "signed char", torch.int32: "int", **C_TYPES}


class Source(NamedTuple):
    text: str
    dtypes: tuple[torch.dtype, ...] = ()  # of the results
    lone: bool = False  # the function returns a tensor, not a tuple
    sums: int = 0  # of a summary's results


def of_map(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Source:
    """Each result is contiguous."""
    trace = _Trace()
    returned = function(*map(trace.symbol, arguments))
    results = (returned,) if (lone := isinstance(returned, Symbol)) else returned
    trace.lines += [f"(({C_TYPES[x.dtype]}*){trace.parameter()})[at] = {x.name};" for x in results]
    return Source(trace.text(), tuple(x.dtype for x in results), lone)


def of_summary(summary: Callable[..., Any], arguments: tuple[Any, ...]) -> Source:
    """Each warp writes one row of fp64 figures. Their order of addition is fixed, and so are their bits."""
    trace = _Trace()
    summed, peaked = summary(*map(trace.symbol, arguments))
    joins = [*["{} + {}"] * len(summed), *["most({}, {})"] * len(peaked)]
    table, after = trace.parameter(), []
    for i, (join, x) in enumerate(zip(joins, (*summed, *peaked), strict=True)):
        trace.lines.append(f"r{i} = {join.format(f'r{i}', x.name)};")
        gathered = join.format(f"r{i}", f"__shfl_down_sync(~0u, r{i}, by)")
        after.append(f"for (int by = warpSize / 2; by; by /= 2) r{i} = {gathered};")
        after.append(f"if (thread % warpSize == 0) ((double*){table})[thread / warpSize * {len(joins)} + {i}] = r{i};")
    before = f"double {', '.join(f'r{i} = 0' for i in range(len(joins)))};"
    return Source(trace.text(before, "\n  ".join(after)), (torch.float64,) * len(joins), sums=len(summed))


class _Trace:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._parameters = count(3)

    def parameter(self) -> str:
        return f"p{next(self._parameters)}"

    def symbol(self, argument: Any) -> Any:
        if isinstance(argument, Tensor):
            return self._load(argument.dtype)
        if type(argument) is float:
            return Symbol(self.lines, torch.float64, f"NUMBER({self.parameter()})")
        if type(argument) is int:
            return Symbol(self.lines, torch.int64, self.parameter())
        if isinstance(argument, tuple):
            return tuple.__new__(type(argument), map(self.symbol, argument))
        return argument

    def _load(self, dtype: torch.dtype) -> Symbol:
        """Other dtypes than the three of `Symbol` arrive as fp64."""
        address, at = self.parameter(), " + ".join(f"{x} * {self.parameter()}" for x in ("matrix", "row", "column"))
        if dtype in _STORED_AS:
            held = dtype if dtype in C_TYPES else torch.float64
            return Symbol(self.lines, held, f"((const {_STORED_AS[dtype]}*){address})[{at}]")
        form = format_of(dtype)
        bits = f"((const unsigned {'char' if form.fp8 else 'short'}*){address})[{at}]"
        layout = f"{8 * form.itemsize}, {form.bits - 1}, {int(form is not E4M3)}"
        return Symbol(self.lines, torch.float64, f"decode({bits}, {layout})")

    def text(self, before: str = "", after: str = "") -> str:
        parameters = ", ".join(f"i64 p{i}" for i in range(next(self._parameters)))
        body = "\n    ".join(self.lines)
        return (
            PRELUDE + _DECODE + _FRAME.format(name=KERNEL, parameters=parameters, before=before, body=body, after=after)
        )
