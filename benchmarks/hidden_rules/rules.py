"""Model-written rules, drawn from a seed. Their kinds and ranges follow what faults in real kernels have needed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from .kernel import Clause, Condition, all_hold
from .points import OWN_FLAGS, SIZES, inside, layout_flags, log_uniform

_DTYPES = ("bf16", "fp16", "fp32")
_OR_SHARE = 0.08  # of conditions
_FAR_SHARE = 0.05  # of lower limits, which are then a grid's
_WITNESS_TRIES = 300


@dataclass(frozen=True)
class Rule:
    op: str
    dtype: str
    clauses: tuple[Clause, ...]

    @property
    def formula(self) -> str:
        each = ((" or ".join(map(_written, clause)), len(clause)) for clause in self.clauses)
        return " and ".join(f"({text})" if count > 1 else text for text, count in each)


def draw_rule(seed: int, index: int) -> Rule:
    """Of two conditions if the index is even, and otherwise of three."""
    random = Random(f"rule {seed} {index}")
    op, dtype = random.choice(list(SIZES)), random.choice(_DTYPES)
    while True:
        widths = [1 + (random.random() < _OR_SHARE) for _ in range(2 + index % 2)]
        rule = Rule(op, dtype, tuple(tuple(_condition(random, op) for _ in range(width)) for width in widths))
        if _every_part_matters(random, rule):
            return rule


def _every_part_matters(random: Random, rule: Rule) -> bool:
    """Each condition decides some call, both ways. So the rule is satisfiable, not always true, and no shorter one."""

    def met(clauses: list[Clause], unmet: Clause) -> bool:
        points = (inside(random, rule.op, clauses) for _ in range(_WITNESS_TRIES))
        return any(point and not all_hold([unmet], point) for point in points)

    for i, clause in enumerate(rule.clauses):
        others = [*rule.clauses[:i], *rule.clauses[i + 1 :]]
        alone = (met([*others, [part]], [*clause[:j], *clause[j + 1 :]]) for j, part in enumerate(clause))
        if not (met(others, clause) and all(alone)):
            return False
    return True


def _condition(random: Random, op: str) -> Condition:
    kinds = _KINDS | ({_own_flag: 14} if op in OWN_FLAGS else {})
    return random.choices(list(kinds), list(kinds.values()))[0](random, op)


def _threshold(random: Random, low: int, high: int) -> int:
    """A power of two, or as often any number."""
    number = log_uniform(random, low, high)
    return 1 << round(math.log2(number)) if random.random() < 0.5 else number


def _above(random: Random, op: str) -> Condition:
    name = random.choice(SIZES[op])
    if name != "g" and random.random() < _FAR_SHARE:
        return Condition((name,), low=2**16)
    return Condition((name,), low=1 + (_threshold(random, 8, 4096) if name in "mnk" else _threshold(random, 1, 64)))


def _below(random: Random, op: str) -> Condition:
    name = random.choice(SIZES[op])
    return Condition((name,), high=_threshold(random, 4, 512) if name in "mnk" else _threshold(random, 2, 16))


def _one(random: Random, op: str) -> Condition:
    return Condition((random.choice(SIZES[op]),), 1, 1)


def _small_range(random: Random, op: str) -> Condition:
    """As one bucket of a table of configs."""
    low = 1 + _threshold(random, 2, 256)
    return Condition((random.choice("mnk"),), low, low + random.randint(max(low // 8, 1), low - 1))


def _remainder(random: Random, op: str) -> Condition:
    """A tail, whole tiles, or one length of tail."""
    modulus = random.choice((2, 4, 8, 16, 32, 64, 128))
    one = random.choice((1, modulus - 1, random.randrange(1, modulus)))
    low, high = random.choice(((1, modulus - 1), (1, modulus - 1), (0, 0), (one, one)))
    return Condition((random.choice("mnk"),), low, high, modulus=modulus)


def _remainders(random: Random, op: str) -> Condition:
    modulus = random.choice((16, 32, 64, 128, 256))
    low, high = sorted(random.sample(range(1, modulus), 2))
    low, high = random.choice(((low, high), (1, modulus // 2), (modulus // 2 + 1, modulus - 1)))
    return Condition((random.choice("mnk"),), low, high, modulus=modulus)


def _comparison(random: Random, op: str) -> Condition:
    first, second = random.sample("mnk", 2)
    low, high = (0, 0) if random.random() < 0.25 else (1, math.inf)
    return Condition((first,), low, high, minus=second)


def _product(random: Random, op: str) -> Condition:
    names = tuple(sorted(random.sample(SIZES[op], 2), key=SIZES[op].index))
    most = 2**20 if all(name in "mnk" for name in names) else 2**14
    return Condition(names, low=1 + _threshold(random, most >> 10, most))


def _tiles(random: Random, op: str) -> Condition:
    """More tiles of output than a group of programs, or than a card has multiprocessors."""
    count = random.choice((4, 8, 16, 32, 64, 108, 132))
    return Condition(("m", "n"), low=count + 1, tile=random.choice((16, 32, 64, 128)))


def _layout(random: Random, op: str) -> Condition:
    return Condition((random.choice(layout_flags(op)),), 1, 1)


def _own_flag(random: Random, op: str) -> Condition:
    name = random.choice(OWN_FLAGS[op])
    value = random.randint(0, 1) if name == "beta != 0" else 1
    return Condition((name,), value, value)


_KINDS: dict[Callable[[Random, str], Condition], int] = {
    _above: 18,
    _below: 10,
    _one: 6,
    _small_range: 6,
    _remainder: 16,
    _remainders: 7,
    _comparison: 6,
    _product: 5,
    _tiles: 5,
    _layout: 21,
}


def _written(condition: Condition) -> str:
    names, low, high, tile, minus, modulus = condition
    if not names[0].isalpha():
        name = names[0].replace(".padded", ".gaps")  # a kernel sees strides, and cannot tell why rows lie apart
        return name if low else f"not {name}"
    if minus:
        return f"{names[0]} {'>' if low else '=='} {minus}"
    value = " * ".join(f"(({name} + {tile - 1}) // {tile})" if tile > 1 else name for name in names)
    value += f" % {modulus}" if modulus else ""
    if low == high:
        return f"{value} == {low}"
    if high == math.inf:
        return f"{value} > {low - 1}"
    return f"{value} <= {high}" if low == -math.inf else f"{low} <= {value} <= {high}"
