"""Every clause that a condition may be made of."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...properties.case import Case
from ...properties.declaring import Claims
from ...properties.space import Space
from ...properties.specs.terms import term_for
from ..condition import Clause, listed
from .fitting import Candidate
from .layouts import LayoutClauses
from .sizes import SizeClauses
from .table import Table

NAMES = {"config": "the autotune config", "dtype": "the dtype"}


def choices_of(space: Space) -> tuple[str, ...]:
    """The fields of a case that have one of a few values."""
    return (*space.op.scalars, *space.op.grouping.options, "dtype", "config")


def among(name: str, options: Sequence[Any], *, denied: bool = False) -> str:
    texts = [str(option).removesuffix(".0") for option in options]
    if len(texts) == 1:
        return f"{name} {'!=' if denied else '=='} {texts[0]}"
    return f"{name} {'not in' if denied else 'in'} ({', '.join(texts)})"


class Candidates:
    """`case` is the shrunk one, and `failed` has the rows of those that fail."""

    def __init__(self, table: Table, case: Case, space: Space, failed: int) -> None:
        self._table, self._case, self._space, self._failed = table, case, space, failed
        self._anchor = table.rows_of[case]
        of_one = "problem" * (None not in space.op.grouping.list_indices(case))
        self._sizes = SizeClauses(table, case, space, of_one)
        self._layouts = LayoutClauses(table, case, space, of_one, self._sizes)

    def __iter__(self) -> Iterator[Candidate]:
        yield from self._sizes
        yield from self._groups()
        yield from self._layouts
        for name in choices_of(self._space):
            yield from self._choices(name)

    def _groups(self) -> Iterator[Candidate]:
        grouping, table = self._space.op.grouping, self._table
        facts: list[tuple[str, str, Claims]] = [(name, fact.text, {}) for name, fact in grouping.facts.items()]
        if grouping.group_dim:
            facts += [("group == 0", "a group is empty", {"ranges": {"group": (1, None)}})]
            facts += [("unused > 0", grouping.unused_text, {})]
        for formula, text, claims in facts:
            clause = partial(Clause, text, text, formula, need=True, claims=claims)
            cost = 7 if formula in grouping.facts and grouping.facts[formula].is_rare else 3.5
            yield Candidate(f"({formula})", table.whole_cases(table.where(formula)), cost, clause)
        if len(self._case.extents("group")) > 1:
            clause = partial(Clause, "g", "a group after the first is not empty", "later_group", trivial=True)
            yield Candidate("(later_group)", table.whole_cases(table.where("later_group")), 4.5, clause)
        if grouping.group_dim:
            text, claims = "a group's predecessor is empty", {"ranges": {"group": (1, None)}}
            clause = partial(Clause, "a group is empty", text, "after_empty", need=True, of_one="group", claims=claims)
            yield Candidate("after_empty", table.where("after_empty"), 5, clause)

    def _choices(self, field: str) -> Iterator[Candidate]:
        column, case = self._table.column(field), self._case
        own = next(value for value, rows in column.items() if rows & self._anchor)
        failing = sorted(value for value, rows in column.items() if rows & self._failed)
        name, others = NAMES.get(field, field), sorted(column.keys() - {own})
        needed = field not in NAMES and getattr(case, field) != self._space.choices(field, case.dtype)[0]
        plain = (
            {field: self._space.choices(field, case.dtype)[0]}
            if needed and field not in case.spec.grouping.options
            else {}
        )

        def candidate(values: Sequence[Any], cost: float, *, denied: bool = False) -> Candidate:
            rows, formula = sum(column[value] for value in values), among(field, values, denied=denied)
            good = [value for value in sorted(column) if (value in values) == denied]
            claims = {"spec": [term_for(field, good)]} if needed else {}
            text = f"{name} is {'not ' * denied}{listed(str(value).removesuffix('.0') for value in values)}"
            more: dict[str, Any] = {"need": needed, "claims": claims, "without": partial(replace, **plain)}
            clause = partial(Clause, field * (field != "dtype"), text, formula, **more)
            return Candidate(formula, self._table.all_rows - rows if denied else rows, cost, clause)

        if others:
            yield candidate([own], 5.5)
            yield from (candidate([other], 5 + 0.6 * (field in NAMES), denied=True) for other in others)
        if passing := [value for value in others if value not in failing]:
            yield candidate(failing, 5 + 0.25 * len(failing))
            yield candidate(passing, 5.1 + 0.5 * len(passing), denied=True)
        if field == "b_dtype":
            formula = "b_dtype != dtype"
            clause = partial(
                Clause, field, "b has another dtype than a", formula, True, without=partial(replace, b_dtype=None)
            )
            yield Candidate(formula, self._table.where(formula), 4, clause)
