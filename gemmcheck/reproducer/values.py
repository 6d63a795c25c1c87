"""An operand's values in a short reproducer, with the very bits that the harness gave it.

Few are written out, which takes the commonest steps in plain Python: the driving process does not load torch.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

from ..properties.values.side import Recipe
from .building import as_keywords

Index = tuple[int, ...]

_MOST_WRITTEN, _MOST_CHARACTERS = 32, 90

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
    "in_int8": "{}.round().clamp(-128, 127)",
}


def _noise(at: int, seed: int) -> int:
    for salt in (seed * 7919 + 1, seed * 104729 + 2, 3):
        at = ((at ^ at >> 15) + salt % 2**31) * 0x2C1B3C6D % 2**32
    return at ^ at >> 16


# From an element's place in row-major order, and its index.
_FIRST: dict[str, Callable[..., float]] = {
    "ones": lambda at, index: 1,
    "signs": lambda at, index, seed: _noise(at, seed) % 2 * 2 - 1,
    "integers": lambda at, index, seed, limit: _noise(at, seed) % (2 * limit + 1) - limit,
    "normal": lambda at, index, seed: sum(_noise(3 * at + i, seed) for i in range(3)) / 2**31 - 3,
    "staircase": lambda at, index, seed, steps: (seed + sum(i * n for n, i in enumerate(index, 1))) % steps + 1,
    "powers": lambda at, index, seed: 1 << (seed + sum(i * (n % 2 + 1) for n, i in enumerate(index))) % 3,
}
_POINTWISE: dict[str, Callable[..., float]] = {
    "scaled": lambda x, by: float(x) * by,
    "shifted": lambda x, by: x + by,
    "positive": abs,
    "in_int8": lambda x: min(max(round(x), -128), 127),
}


def constant(recipe: Recipe) -> str | None:
    """The one value of every element, if there is one."""
    return _number(_element(recipe, 0, ())) if recipe[0][0] == "ones" and _is_plain(recipe) else None


def literal(recipe: Recipe, shape: Index) -> str | None:
    """Nested lists, if they are short."""
    if not _is_plain(recipe) or not 0 < math.prod(shape) <= _MOST_WRITTEN:
        return None
    items = [_number(_element(recipe, at, index)) for at, index in enumerate(product(*map(range, shape)))]
    for size in reversed(shape):
        items = [f"[{', '.join(items[at : at + size])}]" for at in range(0, len(items), size)]
    return items[0] if len(items[0]) <= _MOST_CHARACTERS else None


def computed(recipe: Recipe, shape: Index) -> str:
    """An expression for a tensor on the CPU, in fp64."""
    made = str(shape)
    for step, keywords in recipe:
        arguments = ", ".join(filter(None, (made, as_keywords(keywords))))
        made = _IN_LINE[step].format(made, **keywords) if step in _IN_LINE else f"{step}({arguments})"
    return made


def _is_plain(recipe: Recipe) -> bool:
    return recipe[0][0] in _FIRST and all(step in _POINTWISE for step, _ in recipe[1:])


def _element(recipe: Recipe, at: int, index: Index) -> float:
    (first, keywords), *rest = recipe
    value = _FIRST[first](at, index, **keywords)
    for step, more in rest:
        value = _POINTWISE[step](value, **more)
    return value


def _number(value: Any) -> str:
    return str(int(value)) if value % 1 == 0 and abs(value) < 1e10 and repr(value) != "-0.0" else repr(value)
