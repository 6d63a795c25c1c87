"""An operand's values in a short reproducer, with the very bits that the harness gave it."""

import math
import struct
import textwrap
from ctypes import c_float
from itertools import product

from ..properties.values.side import Recipe
from .building import as_keywords
from .elements import POINTWISE, Index, element

_WIDTH = 90  # of a line of numbers

# Briefer than the harness's own, which are written to be fused.
BRIEF_STEPS = {
    "mix": "def mix(x, s, *more): x = ((x ^ x >> 15) + s % 2**31) * 0x2C1B3C6D % 2**32; "
    "return mix(x, *more) if more else x ^ x >> 16",
    "noise": "def noise(shape, seed): "
    "return mix(torch.arange(torch.Size(shape).numel()), seed * 7919 + 1, seed * 104729 + 2, 3).view(shape)",
    "signs": "def signs(shape, seed): return noise(shape, seed).double() % 2 * 2 - 1",
    "integers": "def integers(shape, seed, limit): return noise(shape, seed).double() % (2 * limit + 1) - limit",
    "normal": "def normal(shape, seed): return noise((*shape, 3), seed).sum(-1).double() / 2**31 - 3",
}
_IN_LINE = {
    "ones": "torch.ones({}).double()",
    "scaled": "{}.mul({by!r})",
    "shifted": "{}.add({by!r})",
    "positive": "{}.abs()",
    "remainder": "{}.remainder({of}).add({plus})",
    "in_int8": "{}.round().clamp(-128, 127)",
}


def constant(recipe: Recipe) -> str | None:
    """The one value of every element, if there is one."""
    same = recipe[0][0] == "ones" and all(step in POINTWISE for step, _ in recipe[1:])
    return _number(element(recipe, (), ())) if same else None


def literal(recipe: Recipe, shape: Index, most_lines: int) -> str | None:
    """Nested lists, if they fit."""
    if not 0 < math.prod(shape) <= most_lines * _WIDTH // len("0, "):
        return None
    items = [_number(element(recipe, shape, index)) for index in product(*map(range, shape))]
    for size in reversed(shape):
        items = [f"[{', '.join(items[at : at + size])}]" for at in range(0, len(items), size)]
    lines = textwrap.wrap(items[0], _WIDTH, break_on_hyphens=False)
    return "\n    ".join(lines) if len(lines) <= most_lines else None


def computed(recipe: Recipe, shape: Index) -> str:
    """An expression for a tensor on the CPU, in fp64."""
    made = str(shape)
    for step, keywords in recipe:
        arguments = ", ".join(filter(None, (made, as_keywords(keywords))))
        made = _IN_LINE[step].format(made, **keywords) if step in _IN_LINE else f"{step}({arguments})"
    return made


def _number(value: float) -> str:
    """With no more digits than fp32 needs, since the harness's values pass through that."""
    if value % 1 == 0 and abs(value) < 1e10 and repr(value) != "-0.0":
        return str(int(value))
    if not math.isfinite(value := _in_fp32(value)):
        return repr(value).replace("nan", "torch.nan").replace("inf", "torch.inf")
    if struct.unpack("I", struct.pack("f", value))[0] % 2**12 == 0:  # it may be a tie in a narrower dtype
        return repr(value)
    return next(repr(x) for digits in range(1, 10) if _in_fp32(x := float(f"{value:.{digits}g}")) == value)


def _in_fp32(value: float) -> float:
    return c_float(value).value
