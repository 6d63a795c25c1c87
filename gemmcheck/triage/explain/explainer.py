"""Vary each part of a shrunk case alone, and keep what matters."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...outcome import Kind, Outcome
from ...properties.case import Case
from ...properties.relatives import followed
from ...properties.space import Space
from ...properties.spec import term_for
from ...properties.values.families import BOUNDED, NON_FINITE, SIMPLE, families_of
from ..condition import HISTORY, INTERMITTENT, PAST_INT32, VALUES, Clause, Condition, Probe, listed, need
from .layouts import layout_clauses
from .sizes import Sizes

_MOST_CONFIGS = 32
# The plain value of each comes first.
_SCALARS: dict[str, tuple[Any, ...]] = {
    "alpha": (1.0, 2.0, 0.0),
    "beta": (0.0, 1.0, -2.0),
    "out_dtype": ("bf16", "fp16", "fp32"),
    "block_size": ((128, 128), (64, 128), (128, 64), (32, 32), (256, 256)),
}


def class_of(values: str) -> str:
    """Families that show the same faults."""
    if values in NON_FINITE:
        return "non-finite"
    return {"positive_integers": "integers", "tiny": "subnormals"}.get(values, "real" if values in BOUNDED else values)


class Explainer:
    def __init__(self, case: Case, space: Space, probe: Probe, outcome: Outcome) -> None:
        self._case, self._space, self._configs = case, space, outcome.configs
        self._probe = lambda other: probe(followed(case, other))
        self._free: list[str] = []
        self._sizes = Sizes(case, space, self._probe, by_luck=outcome.kind is Kind.WRONG_VALUE)
        self.enlarged = self._sizes.enlarged

    def condition(self) -> Condition:
        if self._case.reach >= 2**31:  # its sizes only serve to reach so far
            return Condition((self._past_int32(), *self._uses()))
        parts = (self._sizes.clauses, self._uses, self._values, self._scalars, self._dtypes, self._layouts)
        return Condition(tuple(clause for part in parts for clause in part()), tuple(self._free))

    def _past_int32(self) -> Clause:
        case = self._case
        wide = [x.name for x, place in zip(case.operands, case.placements, strict=True) if place.span >= 2**31]
        text = f"{listed(wide or ['the output'], 'and')} spans 2³¹ elements or more"
        return Clause(PAST_INT32, text, "past_int32", lambda case: case.reach >= 2**31, need=True)

    def _uses(self) -> Iterator[Clause]:
        case = self._case

        def use(subject: str, text: str, formula: str, **plain: Any) -> Clause:
            ((field, value),) = plain.items()
            clause = need(text, formula, lambda x: getattr(x, field) != value, lambda x: replace(x, **plain))
            return replace(clause, subject=subject)

        if case.aliased:
            yield use("aliasing", "a and b share memory", "aliasing", aliased=False)
        if case.fence:
            yield use("fence", "an unmapped page lies beside the operands", "fenced", fence="")
        if case.before:
            yield use(HISTORY, "after the earlier call" + "s" * (len(case.before) > 1), "earlier_calls", before=())
        if case.way.on_gpu:
            way = use(case.calls, f"called {case.way.phrase}", case.calls, calls="once")
            yield replace(way, holds=lambda x: x.calls == case.calls)
        elif case.count > 1:
            repeated = need(
                "called a second time" if case.count == 2 else f"called up to {case.count} times",
                "repeated",
                lambda x: x.count > 1 and not x.way.on_gpu,
                lambda x: replace(x, calls=x.calls if x.way.on_gpu else "once", repeats=1),
            )
            yield replace(repeated, subject=INTERMITTENT)
        if self._configs > 1 and case.config is None and not case.before:
            tunes = use("autotuning", "the call autotunes", "autotunes", config=0)
            yield replace(tunes, holds=lambda x: x.config is None)
        elif self._configs > 1 and case.reach < 2**31:
            yield from self._choice("config", range(min(self._configs, _MOST_CONFIGS)), "the autotune config")

    def _values(self) -> Iterator[Clause]:
        case = self._case
        if case.values not in SIMPLE:
            others = [name for name in families_of(case.spec) if name not in (*SIMPLE, case.values)]
            failing = [case.values, *(name for name in others if self._probe(replace(case, values=name)))]
            shown = listed(failing) if len(failing) < 5 else f"{', '.join(failing[:3])} or {len(failing) - 3} others"
            formula = _among("values", failing)
            clause = need(
                f"the values are {shown}", formula, lambda x: x.values in failing, lambda x: replace(x, values="signs")
            )
            yield replace(clause, subject=f"{VALUES}: {class_of(case.values)}")

    def _scalars(self) -> Iterator[Clause]:
        case = self._case
        for name, usual in (_SCALARS | case.spec.grouping.free_options(case) | {"b_dtype": (None,)}).items():
            options = self._space.choices(name, case.dtype) if name in case.spec.pinned else usual
            if name in case.spec.fields:
                yield from self._choice(name, options, name, needed=getattr(case, name) != options[0])

    def _choice(self, field: str, options: Any, name: str, *, needed: bool = False) -> Iterator[Clause]:
        case, own = self._case, getattr(self._case, field)
        tried = {own: True} | {x: self._probe(replace(case, **{field: x})) for x in options if x != own}
        passing = [option for option, failed in tried.items() if failed is False]
        if passing:
            failing = [option for option, failed in tried.items() if failed]
            mostly = len(failing) > len(passing)
            text = f"{name} is not {listed(passing)}" if mostly else f"{name} is {listed(failing)}"
            all_others = needed or (mostly and field != "config")  # also those that were not tried
            good = [case.dtype if x is None else x for x in passing]
            formula = _among(field, failing) if field == "config" else _among(field, good, denied=True)
            yield Clause(
                field,
                text,
                "b_dtype != dtype" if field == "b_dtype" and passing == [None] else formula,
                lambda x: getattr(x, field) in failing or (all_others and getattr(x, field) not in passing),
                lambda x: [replace(x, **{field: passing[0]})] if _is_free(x, field) else [],
                need=needed,
                claims={"spec": [term_for(field, good)]} if needed else {},
            )
        elif len(tried) > 1 and all(tried.values()):
            self._free.append(name.removeprefix("the "))

    def _dtypes(self) -> Iterator[Clause]:
        """A row has one dtype, so this clause holds of all its cases."""
        case = self._case
        others = (x for x in self._space.dtypes if not (case.aliased and "b_dtype" in case.spec.pinned))
        tried = {x: x == case.dtype or self._probe(replace(case, dtype=x)) for x in others}
        if passing := [x for x, failed in tried.items() if failed is False]:
            failing = [x for x, failed in tried.items() if failed]
            text = f"the dtype is {listed(failing)}"
            yield Clause("", text, _among("dtype", failing), lambda x: True, claims={"dtypes": passing})
        elif len(tried) > 1 and all(tried.values()):
            self._free.append("dtype")

    def _layouts(self) -> Iterator[Clause]:
        clauses, free = layout_clauses(self._case, self._space, self._probe)
        self._free += ["layout"] * free
        yield from clauses


def _is_free(case: Case, field: str) -> bool:
    grouping = case.spec.grouping
    return field not in grouping.options or field in grouping.free_options(case)


def _among(name: str, options: list[Any], *, denied: bool = False) -> str:
    texts = [str(option).removesuffix(".0") for option in options]
    if len(texts) == 1:
        return f"{name} {'!=' if denied else '=='} {texts[0]}"
    return f"{name} {'not in' if denied else 'in'} ({', '.join(texts)})"
