"""Every clause that a condition may be made of."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations
from operator import or_
from typing import Any

from ...properties.case import Case
from ...properties.declaring import Claims
from ...properties.domain import LAYOUTS
from ...properties.ops import Operand
from ...properties.space import Space
from ...properties.terms import term_for
from ..condition import LAYOUT, Clause, listed
from .fitting import Candidate
from .sizes import Quantity, SizeClauses, cost_of
from .table import Table

NAMES = {"config": "the autotune config", "dtype": "the dtype"}
_MOST_KINDS = 3  # of layout, of which any one will do
# Each as a plain operand has it, and otherwise; and the layouts that a kernel may take if it needs the first.
_OF_A_PLACE = {
    "{0}.dense": ("{}.is_contiguous()", "not {}.is_contiguous()", ("contiguous", "offset", "misaligned")),
    "{0}.aligned": ("{} is 16-byte aligned", "{} is not 16-byte aligned", ()),
    "not {0}.gaps": ("{} has no gaps", "{} has gaps", {*LAYOUTS} - {"padded"}),
    "not {0}.column_major": ("{} is not column-major", "{} is column-major", {*LAYOUTS} - {"transposed"}),
}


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
        self._of_one = "problem" * (None not in space.op.grouping.list_indices(case))
        self._sizes = SizeClauses(table, case, space, self._of_one)

    def __iter__(self) -> Iterator[Candidate]:
        yield from self._sizes
        yield from self._groups()
        for operand in self._space.op.operands:
            yield from self._layouts(operand)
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
            yield Candidate(f"({formula})", table.whole_cases(table.where(formula)), 3.5, clause)

    def _layouts(self, operand: Operand) -> Iterator[Candidate]:
        name, table, space, everywhere = operand.argument, self._table, self._space, self._table.all_rows
        allowed = [kind for kind in LAYOUTS if kind in space.layouts(operand)]
        rows = {kind: table.where(f"{name}.{kind}") for kind in allowed}

        def plain(case: Case) -> Case:
            return reduce(space.plainest, (x for x in case.operands if x.argument == name), case)

        def needed(formula: str, text: str, rows: int, cost: float, claims: Claims) -> Candidate:
            more: dict[str, Any] = {"need": True, "of_one": self._of_one, "claims": claims, "without": plain}
            return Candidate(formula, rows, cost, partial(Clause, f"{LAYOUT} of {name}", text, formula, **more))

        def hidden_by(formula: str, text: str, rows: int, cost: float) -> Candidate:
            return Candidate(formula, rows, cost, partial(Clause, "", text, formula, of_one=self._of_one))

        def only(kinds: Collection[str]) -> Claims:
            left = [kind for kind in allowed if kind in kinds]
            return {"layouts": {name: left}} if {"contiguous", "transposed"} & {*left} else {}

        others = [kind for kind in allowed if kind != "contiguous"]
        for kinds in (x for count in range(_MOST_KINDS) for x in combinations(others, count + 1)):
            formula = " or ".join(f"{name}.{kind}" for kind in kinds)
            formula, own = f"({formula})" if kinds[1:] else formula, reduce(or_, map(rows.__getitem__, kinds))
            yield needed(
                formula,
                f"{name} is {listed(kinds)}",
                own,
                1 + 4 * len(kinds),
                only([x for x in allowed if x not in kinds]),
            )
        for kind in others:
            yield hidden_by(f"not {name}.{kind}", f"{name} is not {kind}", everywhere - rows[kind], 6)
        for fact, (usual, otherwise, taken) in _OF_A_PLACE.items():
            own, denial = table.where(formula := fact.format(name)), f"not {formula}".removeprefix("not not ")
            claims = only(taken) if taken else {"align": 16} if name in ("a", "b") else {}
            yield hidden_by(formula, usual.format(name), own, 6.5)
            yield needed(denial, otherwise.format(name), everywhere - own, 6.5, claims)
        for stride in ("row", "column"):
            quantity = Quantity(
                f"{name}.{stride}_stride", f"the {stride} stride of {name}", 8, f"stride of {name}", self._of_one
            )
            unit = table.column(formula := quantity.formula).get(1, 0)
            yield hidden_by(f"{formula} == 1", f"{quantity.text} is 1", unit, 7)
            claims = (
                only([x for x in allowed if x not in ("transposed", "stepped", "broadcast")])
                if stride == "column"
                else {}
            )
            yield needed(f"{formula} != 1", f"{quantity.text} is not 1", everywhere - unit, 7, claims)
            wider = table.where(formula, lambda stride: stride > 1)
            yield needed(f"{formula} > 1", f"{quantity.text} is over 1", wider, 7, claims)
            for value, own in table.column(formula).items():
                if value > 1 and own & self._anchor:
                    yield needed(f"{formula} == {value}", f"{quantity.text} is {value}", own, 11 + cost_of(value), {})
            for period in (2, 4, 8, 16):
                yield from self._sizes.remainders(quantity, period)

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
