"""What shrinking has shown that a fault needs: a use, a scale or a kind of values. Every trial then keeps it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...properties.case import Case
from ...properties.declaring import Claims
from ...properties.domain import USES
from ...properties.ops import Op
from ...properties.outputs.results import freezable
from ...properties.values.choosing import NO, covered_by
from ...properties.values.families import BOUNDED, NON_FINITE
from ..condition import HISTORY, INTERMITTENT, VALUES, Clause, Condition, listed
from .candidates import among
from .tried import Tried

# The values that a kernel's author might mean to leave out.
_EXOTIC = ("nan", "infinity", "subnormals", "near_maximum", "wide_range", "tiny_scales", "huge_scales", "mixed_scales")
_FAR = "past_int32"
_HELD = {
    frozenset({"nan", "nan_slices"}): "NaN",
    frozenset({"infinity"}): "infinity",
    frozenset({"nan", "nan_slices", "infinity"}): "NaN or infinity",
}


def class_of(values: str) -> str:
    """Families that show the same faults."""
    if values in NON_FINITE:
        return "non-finite"
    return {"positive_integers": "integers", "tiny": "subnormals"}.get(values, "real" if values in BOUNDED else values)


def _need(subject: str, text: str, formula: str, **plain: Any) -> Clause:
    claims = {"without": [formula]} if formula in USES else {}
    return Clause(subject, text, formula, need=True, claims=claims, without=partial(replace, **plain))


def uses_needed(case: Case, configs: int) -> Iterator[Clause]:
    if case.reach >= 2**31:
        yield _need("offsets past 2³¹", "a tensor spans 2³¹ elements or more", _FAR)
    if case.aliased:
        yield _need("aliasing", "a and b share memory", "aliasing", aliased=False)
    if case.fence:
        yield _need("fence", "an unmapped page lies beside the operands", "fenced", fence="")
    for name in case.frozen:
        yield _need("frozen", f"{name} requires no gradient", f"{name}.frozen", frozen=())
    if case.positive_poison:
        text = "fresh memory holds positive bits"
        text = f"zeros lie around the ids and {text}" if any(map(case.lies_in_zeros, case.operands)) else text
        yield _need("poison", text, "positive_poison", positive_poison=False)
    if case.before:
        yield _need(HISTORY, "after the earlier call" + "s" * (len(case.before) > 1), "earlier_calls", before=())
    if case.way.on_gpu:
        yield _need(case.calls, f"called {case.way.phrase}", case.calls, calls="once")
    elif case.count > 1:
        often = "a second time" if case.count == 2 else f"repeatedly (it failed within {case.count:,} calls)"
        yield _need(INTERMITTENT, f"called {often}", "repeated", calls="once", repeats=1)
    if configs > 1 and case.config is None and not case.before:
        yield _need("autotuning", "the call autotunes", "autotunes", config=0)


def gradients_needed(case: Case, tried: Tried) -> list[Clause]:
    """Those without which it passes, as where one gradient alone is wrong."""
    live = [name for name in freezable(case) if name not in case.frozen]
    trials = {name: case.changed(frozen=(*case.frozen, name)) for name in live if live[1:]}
    failed = tried.verdicts(filter(tried.prober.may_try, trials.values()))
    needed = (name for name, trial in trials.items() if failed.get(trial) is False)
    return [Clause("", f"{name} requires a gradient", f"not {name}.frozen") for name in needed]


def naming_the_tensor(condition: Condition, failed: Sequence[Case], passed: Sequence[Case]) -> Condition:
    """That has to be huge, if the cases single one out. Such trials are too dear to make for it."""
    if not any(clause.formula == _FAR for clause in condition.clauses):
        return condition
    failed, passed = ([*filter(condition.holds, each)] for each in (failed, passed))
    options = [condition]
    for name in dict.fromkeys(("out", *(x.argument for case in failed for x in case.spec.operands))) if failed else ():
        text, formula = f"{'the output' if name == 'out' else name} spans over 2³¹ elements", f"{name}.{_FAR}"
        clauses = (replace(x, text=text, formula=formula) if x.formula == _FAR else x for x in condition.clauses)
        options.append(replace(condition, clauses=tuple(clauses)))
    return min((x for x in options if all(map(x.holds, failed))), key=lambda x: sum(map(x.holds, passed)))


def values_needed(op: Op, families: Sequence[str], passing: Collection[str] = ()) -> Clause:
    """The shrunk case's comes first. Those that are `passing` have done so on a larger case of the condition."""
    sure, unsure = [x for x in families if x not in passing], [x for x in families if x in passing]
    held = _HELD.get(frozenset(sure or unsure))
    text = f"the values hold {held}" if held else f"the values are {_some(sure or unsure)}"
    if unsure:
        text += f" (or {_some(unsure)}, at some sizes only)" if sure else " (at some sizes only)"
    clause = _need(f"{VALUES}: {class_of(families[0])}", text, among("values", families), values="signs")
    return replace(clause, claims=_leaving_out(op, families))


def _some(families: Sequence[str]) -> str:
    return listed(families) if len(families) < 5 else f"{', '.join(families[:3])} or {len(families) - 3} others"


def _leaving_out(op: Op, families: Sequence[str]) -> Claims:
    """Empty if everyday values show the fault too. Those that do so beside subnormals may hold some in passing."""
    words = {family: word for word in _EXOTIC for family in covered_by(op, word)}
    needed = [x for x in families if x in words or not (x in BOUNDED and words.get(families[0]) == "subnormals")]
    if any(family not in words for family in needed):
        return {}
    return {"values": [NO + word for word in _EXOTIC if word in map(words.get, needed)]}
