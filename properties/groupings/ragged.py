"""What is shared by the groupings whose cases list a size for each group, in `groups`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ..layout import round_up
from ..moves.sequences import lesser, repeated, subsets, with_item
from .base import Grouping, group_edges

if TYPE_CHECKING:
    from random import Random

    from ..case import Case
    from ..draws import Draws
    from ..moves.simpler import Move
    from ..space import Space


class Ragged(Grouping):
    fields, dims, bias_dims = ("m", "n", "k", "groups"), ("g", "m", "n", "k"), ("g", "n")
    group_dim = "m"

    def reach(self, groups: Sequence[int]) -> int:
        """How far groups of these sizes reach along `group_dim`."""
        raise NotImplementedError

    def check(self, case: Case) -> None:
        if (used := self.reach(case.groups)) > (whole := getattr(case, self.group_dim)):
            noun = "rows" if self.group_dim == "m" else "terms"
            raise ValueError(f"the groups hold {used} {noun}, but {self.group_dim} is {whole}")

    def sizes(self, case: Case, problem: int | None) -> dict[str, int]:
        return {"g": len(case.groups), "m": case.m, "n": case.n, "k": case.k}

    def extents(self, case: Case, dim: str) -> list[int]:
        return list(case.groups) if dim == "group" else [len(case.groups) if dim == "g" else getattr(case, dim)]

    def products(self, case: Case) -> list[tuple[int, int, int]]:
        return [(m, case.n, case.k) for m in case.groups]

    def used(self, case: Case) -> int:
        return self.reach(case.groups)

    def draw(self, draws: Draws) -> Case:
        dim, most = self.group_dim, draws.extent.size
        case, count, groups = draws.case("mnk".replace(dim, "")), draws.count("g"), []
        dominant = draws.integer(0, count - 1) if count > 1 and draws.chance(1, 5) else None
        for index in range(count):
            if index == dominant:
                size = most // 2 + draws.up_to(most)
            else:
                size = draws.up_to(most if dominant is None else 8)
                size = {"drawn": size, "one": 1, "empty": 0}[draws.weighted(drawn=5, one=1, empty=2)]
            groups.append(round_up(size, draws.space.multiple("group")))
        unused = draws.up_to(most // 2) if draws.chance(1, 4) else 0
        return case.changed(groups=groups, **{dim: draws.rounded(dim, self.reach(groups) + unused)})

    def edges(self, case: Case) -> dict[str, bool]:
        return group_edges(case.groups) | {"groups: unused rows": case.unused > 0}

    def mapped(self, case: Case, dim: str, change: Callable[[int], int]) -> Case | None:
        if self.extent_of(dim) == "group":
            return self.with_groups(case, tuple(map(change, case.groups)))
        return self.with_groups(case, repeated(case.groups, change(len(case.groups)))) if dim == "g" else None

    def moves(self, space: Space) -> tuple[list[Move], Sequence[str]]:
        smaller = partial(self._smaller_groups, multiple=space.multiple("group"), held=space.limited)
        return [self.fewer_groups, smaller], [dim for dim in "mnk" if self.extent_of(dim) == dim]

    def fewer_groups(self, case: Case) -> Iterator[Case]:
        return (self.with_groups(case, kept) for kept in subsets(case.groups))

    def _smaller_groups(self, case: Case, multiple: int, held: bool) -> Iterator[Case]:
        """`held` says that the domain may hold the whole size still."""
        for unused in (0, *lesser(case.unused, multiple)) if case.unused else ():
            yield case.with_unused(unused)
        if len(case.groups) > 2 and set(case.groups) != {multiple}:
            yield self.with_groups(case, (multiple,) * len(case.groups))
            yield self.with_groups(case, [min(size, multiple) for size in case.groups])
        for i, size in enumerate(case.groups):
            for groups in (with_item(case.groups, i, fewer) for fewer in lesser(size, multiple)):
                yield self.with_groups(case, groups)
                yield from [case.changed(groups=groups)] if held and sum(groups) <= case.used + case.unused else []

    def mostly_idle(self, case: Case, space: Space, random: Random, busy: int) -> Case:
        count, step = len(case.groups), space.multiple("group")
        chosen = {count - 1, *random.sample(range(count), min(count // 2, busy))}
        return self.with_groups(case, [step * random.randint(1, 5) * (group in chosen) for group in range(count)])

    def with_edge(self, case: Case, edge: str, step: int, random: Random) -> Case:
        return case.changed(groups=self._sizes_with(case, edge, step, random))

    def _sizes_with(self, case: Case, edge: str, step: int, random: Random) -> list[int]:
        """Ragged ones that fill the case's size, with that edge if there is room for it."""
        count = len(case.groups)
        units = case.sizes()[self.group_dim] // step
        if edge == "unused rows" and units > 1:
            units = random.randint(units // 2, units - 1)
        inner = random.randrange(1, count - 1) if count > 2 else 0
        places = {"first empty": 0, "last empty": count - 1, "middle empty": inner, "one row": random.randrange(count)}
        apart = edge in places and count > 1 and units > 1
        single, rest = int(apart and edge == "one row"), count - apart
        if self.extent_of(self.group_dim) != "group":  # each has the whole size to itself
            most = max(units // (8 * count), 1) if edge == "dominant" else units
            sizes = [units, *(random.choice((most, random.randint(1, max(most, 1)))) for _ in range(rest - 1))]
        else:
            units -= single
            shared = max(units // 6, min(rest, units)) if edge == "dominant" else units
            cuts = random.sample(range(1, shared), min(rest - 1, max(shared - 1, 0)))
            if edge == "plain" and units >= 32 * rest and random.random() < 0.25:  # groups of whole tiles
                cuts = [16 * cut for cut in random.sample(range(1, units // 16), rest - 1)]
            ends = [*sorted(cuts), *[units] * (rest - len(cuts))]
            sizes = [end - start for start, end in zip([0, *ends], ends, strict=False)]
        random.shuffle(sizes)
        if apart:
            sizes.insert(places[edge], single)
        return [size * step for size in sizes]

    def rotated(self, case: Case) -> dict[str, Any]:
        return {"groups": case.groups[1:] + case.groups[:1]}
