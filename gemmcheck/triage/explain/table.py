"""The cases that have been tried, as sets of bits, so that thousands of conditions can be held against them at once."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from ...properties.case import Case
from ...properties.facts import each_of, readers
from ...properties.formula import formula_of
from ...properties.ops import Op

_MOST_ROWS = 48  # of one case


class Table:
    """A case has a bit for each of its groups or problems that differs from the rest, and then one for itself."""

    def __init__(self, op: Op) -> None:
        self._op, self._names = op, list(readers(op))
        self._rows: list[tuple[int, dict[str, Any]]] = []
        self._columns: dict[str, tuple[int, dict[Any, int]]] = {}  # each with the number of rows that it has read
        self._ends = self._width = 0
        self.all_rows = 0
        self.rows_of: dict[Case, int] = {}

    def add(self, case: Case) -> None:
        every = each_of(case, self._names)
        distinct = list({tuple((row | {"group_start": 0}).values()): row for row in every}.values())
        rows = distinct[:: -(-len(distinct) // _MOST_ROWS)]
        # Nearly every group has a start of its own, which must not crowd out those that differ in more.
        rows += islice((row for row in every if "group_start" in row and row not in rows), _MOST_ROWS - len(rows))
        self._rows += [(1 << at, row) for at, row in enumerate(rows, self._width)]
        self.rows_of[case] = (1 << len(rows)) - 1 << self._width
        self.all_rows |= self.rows_of[case]
        self._ends |= 1 << self._width + len(rows)
        self._width += len(rows) + 1

    def cases_with(self, rows: int) -> int:
        """Any of a case's rows carries over into its own bit."""
        return rows + self.all_rows & self._ends

    def bits_of(self, cases: Iterable[Case]) -> int:
        return self.cases_with(sum(self.rows_of[case] for case in cases))

    def column(self, expression: str) -> dict[Any, int]:
        """The rows in which it has each of its values."""
        done, column = self._columns.get(expression) or (0, defaultdict(int))
        if done < len(self._rows):
            value = (
                (lambda row: row[expression]) if expression in self._names else formula_of(expression, self._op).value
            )
            for bit, row in self._rows[done:]:
                with suppress(KeyError, ZeroDivisionError):  # it has no group, say
                    column[value(row)] |= bit
            self._columns[expression] = len(self._rows), column
        return column

    def where(self, expression: str, holds: Callable[[Any], object] = bool) -> int:
        return sum(rows for value, rows in self.column(expression).items() if holds(value))

    def whole_cases(self, rows: int) -> int:
        """Every row of each case that has one of these."""
        return sum(own for own in self.rows_of.values() if own & rows)
