"""What is shared by the groupings whose groups follow each other along one dimension, with their ends in `offs`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

from ..layout import round_up
from ..moves.sequences import repeated
from .base import Resize, Sizes
from .ragged import Ragged

if TYPE_CHECKING:
    from ..case import Case
    from ..space import Space


class Offsets(Ragged):
    index = ("offs", "g")
    index_names = "offs|(?:group_|expert_|m_)?offsets?"

    def reach(self, groups: Sequence[int]) -> int:
        return sum(groups)

    def extent_of(self, dim: str) -> str:
        return "group" if dim == self.group_dim else dim

    def index_values(self, case: Case) -> list[int]:
        return list(accumulate(case.groups))

    def group_starts(self, case: Case) -> list[int]:
        return [0, *case.index_values][:-1]

    def spans(self, case: Case) -> Iterator[tuple[int, slice]]:
        return enumerate(slice(*span) for span in pairwise([0, *case.index_values]))

    def recorded(self, sizes: list[dict[str, int]], index: list[int]) -> dict[str, Any]:
        return {**sizes[0], "groups": _between(index)}

    def resized(self, case: Case, sizes: Sizes, group_multiple: int) -> dict[str, Any]:
        """Groups keep their proportions, and leave nothing unused."""
        changes = super().resized(case, sizes, group_multiple)
        if "g" in sizes or self.group_dim in sizes:
            units = sizes.get(self.group_dim, getattr(case, self.group_dim)) // group_multiple
            shares = repeated(case.groups or (1,), sizes.get("g", max(len(case.groups), 1)))
            shares = shares if any(shares) else (1,) * len(shares)
            total = sum(shares)
            changes["groups"] = _between([end * units // total * group_multiple for end in accumulate(shares)])
        return changes

    def sized(self, case: Case, sizes: Sizes, resize: Resize) -> Case:
        sizes = {self.group_dim: getattr(case, self.group_dim), **sizes}
        return resize(self.with_groups(case, (*case.groups[:-1], max(case.groups, default=0))), sizes)

    def with_groups(self, case: Case, groups: Sequence[int]) -> Case:
        return case.changed(groups=groups, **{self.group_dim: case.unused + sum(groups)})

    def with_groups_inside(self, case: Case, space: Space, inside: Callable[[int], int]) -> Case:
        """The size that they share changes with them if it may. Otherwise they are made to fit it."""
        groups = list(map(inside, case.groups))
        if (changed := self.with_groups(case, groups)) in space:
            return changed
        whole, step = getattr(case, self.group_dim), space.multiple("group")
        least = round_up(space.limits("group")[0], step)
        while sum(groups) > whole:
            largest = groups.index(max(groups))
            groups[largest] = max(groups[largest] - round_up(sum(groups) - whole, step), least)
            if max(groups) <= least and sum(groups) > whole:
                groups.pop()
        return case.changed(groups=groups)

    def fewer_groups(self, case: Case) -> Iterator[Case]:
        """Or two made one."""
        yield from super().fewer_groups(case)
        groups = case.groups
        for i in range(min(len(groups) - 1, 32)):
            yield self.with_groups(case, (*groups[:i], groups[i] + groups[i + 1], *groups[i + 2 :]))

    def with_an_empty_group(self, case: Case) -> Case | None:
        return case.changed(groups=(0, sum(case.groups[:2]), *case.groups[2:])) if len(case.groups) > 1 else None

    def joined_source(self, join: str, product: str, bias: str) -> list[str]:
        """`product` is that of group `g`, from `start` to `end`."""
        each = f"{product} + {bias}[g]" if bias else product
        spans = "spans = enumerate(zip([0, *offs.tolist()], offs.tolist()))"
        return [spans, f"torch.{join}([{each} for g, (start, end) in spans])"]


def _between(ends: list[int]) -> tuple[int, ...]:
    return tuple([end - start for start, end in pairwise([0, *ends])])
