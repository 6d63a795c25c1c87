"""Hold printed conditions against a rule, on cases that no run has seen. No kernel is called."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random
from typing import Any

from gemmcheck.properties.case import Case
from gemmcheck.properties.formula import Formula
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.ops import OPS, Role
from gemmcheck.properties.values.families import FAMILIES

from .kernel import Facts, View, facts_of, fails
from .points import LAYOUTS, anywhere, border, inside, outside
from .rules import Rule

_CASES = 4000


@dataclass(frozen=True)
class Score:
    covered: float  # the share of the failing cases that the conditions claim
    overclaimed: float  # the share of the claimed cases that pass
    unreadable: list[str]  # conditions that are no formula, and so claim nothing


def case_fails(rule: Rule, case: Case) -> bool:
    return fails(rule.clauses, facts_of_case(case))


def facts_of_case(case: Case) -> Facts:
    places = zip(case.operands, case.placements, strict=True)
    views = {x.name: View(at.shape, at.stride, at.offset * at.itemsize) for x, at in places if x.role is not Role.INDEX}
    return facts_of(case.op, views, case.index_values, case.alpha, case.beta)


def sample(rule: Rule, count: int = _CASES) -> list[Case]:
    """About a fifth each: anywhere; inside; outside by one fact; and on either side of the rule's very edge."""
    random = Random(f"sample {rule.op} {rule.dtype} {rule.formula}")
    points: list[Facts] = []
    while len(points) < count:
        if within := inside(random, rule.op, rule.clauses):
            points += [anywhere(random, rule.op), within]
            if without := outside(random, rule.op, rule.clauses, within):
                points += [without, *border(rule.op, rule.clauses, within, without)]
    return [_case(random, rule, point) for point in points[:count]]


def score(rule: Rule, conditions: Sequence[str], cases: Sequence[Case]) -> Score:
    formulas, unreadable = [], []
    for text in conditions:
        try:
            formulas.append(Formula(text, OPS[rule.op]))
        except ValueError:
            unreadable.append(text)
    failing = [case_fails(rule, case) for case in cases]
    claimed = [bad for case, bad in zip(cases, failing, strict=True) if any(x.holds(case) for x in formulas)]
    return Score(sum(claimed) / sum(failing), claimed.count(False) / max(len(claimed), 1), unreadable)


def _case(random: Random, rule: Rule, point: Facts) -> Case:
    """What no rule speaks of varies too, so that a leftover of one shrunk case costs coverage."""
    fields: dict[str, Any] = {name: point[name] for name in ("m", "n", "k", "batch") if name in point}
    operands = [x for x in OPS[rule.op].operands if x.role is not Role.INDEX]
    layouts = tuple((x.name, _layout(random, point, x.name, len(x.dims))) for x in operands)
    if rule.op == "addmm":
        fields["alpha"] = random.choice((-1.0, 0.5, 2.0, 3.0)) if point["alpha != 1"] else 1.0
        fields["beta"] = random.choice((1.0, 1.0, -1.0, 0.5, 2.0)) if point["beta != 0"] else 0.0
    elif rule.op == "grouped_mm":
        fields["groups"] = _groups(random, point)
    elif rule.op == "linear":
        least = 3 if point["batch"] > 1 else 2 if point["m"] > 1 or point["a.padded"] else 1
        fields["rank"] = random.randint(least, 3)
    case = Case(op=rule.op, dtype=rule.dtype, layouts=layouts, **fields)
    try:
        return case.changed(values=random.choice(list(FAMILIES)))
    except ValueError:  # not a family for this op
        return case


def _layout(random: Random, point: Facts, name: str, dims: int) -> Layout:
    """Only layouts whose names the strides bear out, so that every rule has an exact formula."""
    transposed, padded, misaligned = (bool(point[f"{name}.{layout}"]) for layout in LAYOUTS)
    return Layout(
        transposed=transposed,
        pad=random.choice((1, 3, 8, 16, 64)) * padded,
        offset=random.choice((1, 2, 3)) if misaligned else 8 * (random.random() < 0.1),
        step=1 + (random.random() < 0.05),
        broadcast=(dims - 2,) if not (transposed or padded) and random.random() < 0.05 else (),
    )


def _groups(random: Random, point: Facts) -> tuple[int, ...]:
    m, g = point["m"], point["g"]
    busy = random.randint(1, min(g - 1, m)) if point["group == 0"] else g
    used = random.randint(busy, m) if random.random() < 0.2 else m
    ends = [0, *sorted(random.sample(range(1, used), busy - 1)), used]
    groups = [end - start for start, end in pairwise(ends)] + [0] * (g - busy)
    return tuple(random.sample(groups, g))
