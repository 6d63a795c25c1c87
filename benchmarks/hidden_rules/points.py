"""Draw the facts of non-empty calls: anywhere, inside a rule, or just outside it."""

import math
from collections.abc import Sequence
from random import Random

from .kernel import Clause, Condition, Facts, all_hold

SIZES = {
    "mm": ("m", "n", "k"),
    "bmm": ("m", "n", "k", "batch"),
    "addmm": ("m", "n", "k"),
    "linear": ("m", "n", "k", "batch"),
    "grouped_mm": ("m", "n", "k", "g"),
}
LAYOUTS = ("transposed", "padded", "misaligned")
OWN_FLAGS = {"addmm": ("alpha != 1", "beta != 0"), "grouped_mm": ("group == 0",)}
_USUAL_MOST = {"m": 8192, "n": 8192, "k": 8192, "batch": 64, "g": 64}
_MOST_ELEMENTS = 2**27
_TRIES = 40


def layout_flags(op: str) -> list[str]:
    return [f"{operand}.{layout}" for operand in ("abc" if op == "addmm" else "ab") for layout in LAYOUTS]


def log_uniform(random: Random, low: float, high: float) -> int:
    return int(low * ((high + 1) / low) ** random.random())


def anywhere(random: Random, op: str) -> Facts:
    while True:
        point = {name: _usual(random, name) for name in (*SIZES[op], *layout_flags(op), *OWN_FLAGS.get(op, ()))}
        if op == "linear" and random.random() < 0.5:
            point["batch"] = 1
        if _possible(op, point):
            return point


def inside(random: Random, op: str, clauses: Sequence[Clause]) -> Facts | None:
    """None if a short search meets no such call."""
    point = anywhere(random, op)
    for _ in range(_TRIES):
        if not (unmet := [clause for clause in clauses if not all_hold([clause], point)]):
            return point if _possible(op, point) else None
        condition = random.choice(random.choice(unmet))
        name = random.choice(_names(condition))
        point = {**point, name: _aimed(random, condition, name, point)}
    return None


def outside(random: Random, op: str, clauses: Sequence[Clause], point: Facts) -> Facts | None:
    """A call that differs in one fact from this one, which is inside."""
    name = random.choice(_names(random.choice(random.choice(clauses))))
    for _ in range(_TRIES):
        moved = {**point, name: _usual(random, name)}
        if not all_hold(clauses, moved) and _possible(op, moved):
            return moved
    return None


def border(op: str, clauses: Sequence[Clause], within: Facts, without: Facts) -> list[Facts]:
    """The two neighbours on either side of the rule's edge, between calls that differ in one fact."""
    (name,) = (name for name in within if within[name] != without[name])
    while abs(within[name] - without[name]) > 1:
        middle = {**within, name: (within[name] + without[name]) // 2}
        within, without = (middle, without) if all_hold(clauses, middle) else (within, middle)
    return [point for point in (within, without) if _possible(op, point)]


def _names(condition: Condition) -> list[str]:
    return [*condition.names, *filter(None, [condition.minus])]


def _usual(random: Random, name: str) -> int:
    if name not in _USUAL_MOST:
        return random.random() < (0.2 if "." in name else 0.5)
    step = random.choice((1, 1, 1, 1, 1, 8, 16, 64, 128)) if name in "mnk" else 1
    return -(-log_uniform(random, 1, _USUAL_MOST[name]) // step) * step


def _aimed(random: Random, condition: Condition, name: str, point: Facts) -> int:
    """A value with which the condition may hold."""
    usual, low, high = _usual(random, name), condition.low, condition.high
    if condition.modulus:
        return usual - usual % condition.modulus + random.randint(int(low), int(high)) or condition.modulus
    if condition.minus and low == high:
        return min(point[x] for x in _names(condition))
    if name not in _USUAL_MOST or len(_names(condition)) > 1:
        return usual
    return log_uniform(random, max(low, 1), min(high, max(_USUAL_MOST[name], 4 * low)))


def _possible(op: str, point: Facts) -> bool:
    m, n, k, g = point["m"], point["n"], point["k"], point.get("g", 1)
    rows = {"a": m, "b": n if op == "linear" else k, "c": m}
    if any(count == 1 and point.get(f"{operand}.transposed") for operand, count in rows.items()):
        return False  # the strides of one row do not show it
    if g == 1 if point.get("group == 0") else g > m:
        return False
    batch = point.get("batch", 1)
    shapes = [(batch, m, k), (batch if op == "bmm" else g, k, n), (2 if op == "addmm" else batch, m, n)]
    return sum(map(math.prod, shapes)) <= _MOST_ELEMENTS
