"""Masked rows: a matrix for each group, of which only the first `masked_m` rows count."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..moves.sequences import repeated
from .base import Resize, Sizes
from .ragged import Ragged

if TYPE_CHECKING:
    from ...oracles.product import Product
    from ..case import Case
    from ..outputs.lowering import Parts
    from ..space import Space


class MaskedRows(Ragged):
    a_dims, b_outer, out_dims = ("g", "m", "k"), ("g",), ("g", "m", "n")
    masks = True
    index, stacked = ("masked_m", "g"), ("a", "b")
    group_name, unused_text = "a group's live M", "rows are masked out"
    index_names = "masked_m|mask_m|valid_m"

    def reach(self, groups: Sequence[int]) -> int:
        return max(groups, default=0)

    def index_values(self, case: Case) -> list[int]:
        return list(case.groups)

    def lower(self, case: Case, whole: Product) -> Parts:
        regions = ((slice(g, g + 1), slice(0, live)) for g, live in enumerate(case.groups) if live)
        return [(at, whole.window(*at, slice(0, case.n))) for at in regions]

    def recorded(self, sizes: list[dict[str, int]], index: list[int]) -> dict[str, Any]:
        return {**sizes[0], "groups": index}

    def resized(self, case: Case, sizes: Sizes, group_multiple: int) -> dict[str, Any]:
        """A full group stays full, and none grows any emptier."""
        m = sizes.get("m", case.m)
        rows = [min(live and live + max(m - case.m, 0), m) if case.m else m for live in case.groups or (case.m,)]
        groups = repeated(rows, sizes.get("g", len(case.groups)))
        return super().resized(case, sizes, group_multiple) | {"groups": groups}

    def sized(self, case: Case, sizes: Sizes, resize: Resize) -> Case:
        return resize(self.with_live_rows(case), sizes)

    def with_groups(self, case: Case, groups: Sequence[int]) -> Case:
        """The matrices keep their size, if that is enough."""
        return case.changed(groups=groups, m=max((case.m, *groups)))

    def with_groups_inside(self, case: Case, space: Space, inside: Callable[[int], int]) -> Case:
        changed = self.with_groups(case, list(map(inside, case.groups)))
        return changed if changed in space else case.changed(groups=[min(live, case.m) for live in changed.groups])

    def with_live_rows(self, case: Case) -> Case:
        return case.changed(groups=(*case.groups[:-1], case.m))

    def with_an_empty_group(self, case: Case) -> Case | None:
        return case.changed(groups=(0, *case.groups[1:])) if len(case.groups) > 1 else None

    def mask_source(self, case: Case) -> str:
        return f"torch.arange({case.m}, device=DEVICE) < masked_m[:, None]"
