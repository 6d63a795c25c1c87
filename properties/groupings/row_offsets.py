"""Row offsets: the rows of `a` are shared out among groups, each with its own `b`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .base import rows_of_groups
from .offsets import Offsets

if TYPE_CHECKING:
    from ...oracles.product import Product
    from ..case import Case
    from ..outputs.lowering import Parts


class RowOffsets(Offsets):
    b_outer, stacked = ("g",), ("b",)
    group_name, unused_text = "a group's M", "rows lie past the last group"

    def lower(self, case: Case, whole: Product) -> Parts:
        return rows_of_groups(case, whole, self.spans(case))

    def row_starts(self, case: Case) -> list[int]:
        return [0, *case.index_values]

    def reference_source(self, a: str, b: str, bias: str) -> list[str]:
        return self.joined_source("cat", f"{a}[start:end] @ {b}[g]", bias)

    def slice_source(self, case: Case) -> str:
        return f":{case.used}"
