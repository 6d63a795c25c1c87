"""Routed rows: each token has `topk` slots, and each slot names an expert or is absent.

A case holds how many tokens each expert gets, in `groups`. Those that have weights here come first, and then those of
any other ranks. The slots that are left over are absent. The seed deals them out to the tokens.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from random import Random
from typing import TYPE_CHECKING, Any

from ..moves.sequences import repeated, subsets, with_item
from ..values.side import Recipe
from .base import Fact, Sizes, group_edges
from .preset_sizes import PresetSizes

if TYPE_CHECKING:
    from ..case import Case
    from ..draws import Draws
    from ..moves.simpler import Move
    from ..space import Space

_LARGEST = {"topk": 10, "e": 1024, "l": 1024, "ep": 8, "r": 512}
_BLOCK_EDGES = tuple(block + more for block in (16, 32, 64, 128, 256) for more in (0, 1, -1))
_EDGES = {"plain": 4, "block": 3, "few": 2, "dominant": 2, "unused rows": 3}
_EDGES |= dict.fromkeys(("first empty", "middle empty", "last empty", "one row"), 1)


@dataclass(frozen=True)
class Routed(PresetSizes):
    counts: tuple[str, ...] = ("e", "topk")  # its sizes that are no side: the experts here first, and `ep` for ranks
    absent: bool = False  # a slot may be

    most_groups = 1024

    @cached_property
    def dims(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.sides[0], *self.counts, *self.sides[1:])

    @cached_property
    def fields(self) -> tuple[str, ...]:  # type: ignore[override]
        ranks = ("ep_rank", "round_robin") * ("ep" in self.counts)
        return ("dims", "groups", *["zero_weights"] * ("topk" in self.counts), *ranks)

    @property
    def noun(self) -> str:  # type: ignore[override]
        return "expert" if "topk" in self.counts else "adapter"

    @property
    def group_name(self) -> str:  # type: ignore[override]
        return f"an {self.noun}'s token count"

    @cached_property
    def facts(self) -> Mapping[str, Fact]:  # type: ignore[override]
        found = {"idle": Fact(f"an {self.noun} gets no token", self._has_idle)}
        for least in (128, 256):  # which a byte does not hold, with a sign and without
            holds = partial(self._has_id_from, least)
            found[f"ids_from_{least}"] = Fact(f"an id is {least} or more", holds, is_rare=True)
        found |= {"absent": Fact("an id is -1", self._has_absent)} if self.absent else {}
        if "ep" in self.counts:
            found["remote"] = Fact("an id is of another rank's expert", self._has_remote)
            found["last_rank"] = Fact("this rank has the last expert", _is_last_rank)
            found["renumbered"] = Fact("expert_map changes some id that is used", self._is_renumbered)
            found["round_robin"] = Fact("the ranks take turns at the experts", _takes_turns)
        return found | ({"zero_weights": Fact("a routing weight is 0", _has_zeros)} if "topk" in self.counts else {})

    def _has_idle(self, case: Case) -> bool:
        return 0 in self._local(case)

    def _has_id_from(self, least: int, case: Case) -> bool:
        return any(count and own >= least for own, count in zip(self._ids(case), case.groups, strict=True))

    def _has_absent(self, case: Case) -> bool:
        return _absent(case) > 0

    def _has_remote(self, case: Case) -> bool:
        return sum(case.groups) > sum(self._local(case))

    def _is_renumbered(self, case: Case) -> bool:
        pairs = enumerate(zip(self._ids(case), case.groups, strict=True))
        return self._has_remote(case) or any(count and own != at for at, (own, count) in pairs)

    def _ids(self, case: Case) -> list[int]:
        """Of each expert in `groups`."""
        here, ranks = len(self._local(case)), dict(case.dims).get("ep", 1)
        step, run = (ranks, 1) if case.round_robin else (1, here)
        return [at % here * step + (at // here + case.ep_rank) % ranks * run for at in range(len(case.groups))]

    @property
    def _rows(self) -> tuple[str, ...]:
        return ("t", *["topk"] * ("topk" in self.counts))

    def limits(self, dim: str) -> tuple[int, int | None]:
        return int(dim != "group"), _LARGEST.get(dim)

    def _local(self, case: Case) -> tuple[int, ...]:
        return case.groups[: dict(case.dims)[self.counts[0]]]

    def _experts(self, sizes: Sizes) -> int:
        """Of all ranks."""
        return sizes[self.counts[0]] * sizes.get("ep", 1)

    def extents(self, case: Case, dim: str) -> list[int]:
        return list(self._local(case)) if dim == "group" else super().extents(case, dim)

    def check(self, case: Case) -> None:
        super().check(case)
        sizes, groups = dict(case.dims), case.groups
        if len(groups) != (experts := self._experts(sizes)):
            raise ValueError(f"groups should give the tokens of each of {experts} {self.noun}s, not of {len(groups)}")
        if max(groups, default=0) > sizes["t"] or sizes.get("topk", 0) > experts:
            raise ValueError("a token's ids should differ from each other")
        if case.ep_rank >= max(sizes.get("ep", 1), 1):
            raise ValueError(f"ep_rank is {case.ep_rank}, but should be under ep")
        if (absent := _absent(case)) < 0:
            raise ValueError(f"the groups hold {sum(groups)} tokens, but there are only {sum(groups) + absent} slots")
        if absent and not self.absent:
            raise ValueError(f"{absent} slots have no expert, but {case.op} has no term absent")

    def check_space(self, space: Space) -> None:
        for shape in space.shapes or ({},) if "topk" in self.counts else ():
            topk = shape.get("topk", space.least("topk"))
            if topk > (experts := self._experts({dim: shape.get(dim, space.limits(dim)[1]) for dim in self.counts})):
                raise ValueError(
                    f"topk is {topk} or more, but a token's ids differ and there are at most {experts} experts"
                )

    # The tensors.

    def index_recipe(self, case: Case, name: str) -> Recipe:
        ids, here, tokens, seed = self._ids(case), len(self._local(case)), dict(case.dims)["t"], case.seed
        if name == "expert_map":
            return [("local_places", {"first": ids[0], "step": ids[1] - ids[0] if here > 1 else 1, "count": here})]
        stride = next(x for x in range(int(tokens * 0.618 * seed) % tokens + 1, tokens + 2) if math.gcd(x, tokens) == 1)
        counts = {expert: count for expert, count in sorted(zip(ids, case.groups, strict=True)) if count}
        return [("dealt", {"counts": counts, "stride": stride, "turn": seed})]

    def busy(self, case: Case) -> tuple[int, ...] | None:
        local = self._local(case)
        return tuple(at for at, count in enumerate(local) if count) if 0 in local else None

    def recorded_routing(self, sizes: Sizes, ids: Sequence[int], places: Sequence[int] | None) -> dict[str, Any]:
        experts = self._experts(sizes)
        if not all(-1 <= x < experts for x in ids):
            raise ValueError(f"an id is neither -1 nor that of one of the {experts} {self.noun}s")
        counts = [0] * (experts + 1)
        for each in ids:
            counts[each] += 1
        if places is None:
            return {"groups": counts[:-1]}
        order, here = sorted(range(experts), key=lambda x: places[x] % (experts + 1)), sizes[self.counts[0]]
        turns = here > 1 and order[1] != order[0] + 1
        rank = order[0] % sizes["ep"] if turns else order[0] // here
        return {"groups": [counts[x] for x in order], "ep_rank": rank, "round_robin": turns}

    # Drawing, resizing and shrinking.

    def draw(self, draws: Draws) -> Case:
        sizes = {dim: self._drawn(draws, dim) or draws.step(dim) for dim in self.sides}
        sizes |= {dim: draws.rounded(dim, max(draws.count(dim), 1)) for dim in self.counts}
        if draws.chance(1, 4):
            sizes[self.counts[0]] = draws.rounded(self.counts[0], max(draws.up_to(8 * draws.extent.count), 1))
            sizes |= {"topk": draws.integer(1, _LARGEST["topk"])} if "topk" in sizes else {}
        sizes = {dim: min(size, draws.space.limits(dim)[1]) for dim, size in sizes.items()}
        case = draws.plain.changed(**self.resized(draws.plain, sizes, 1), layouts=tuple(draws.layouts.items()))
        if self.absent and draws.chance(1, 30):
            return case.changed(groups=[0] * len(case.groups))
        return self.with_edge(case, draws.weighted(**_EDGES), 1, Random(draws.integer(0, 2**16)))

    def edges(self, case: Case) -> dict[str, bool]:
        local, topk = self._local(case), dict(case.dims).get("topk")
        found = group_edges(local) | {f"routing: {x.text}": x.holds(case) for x in self.facts.values() if not x.is_rare}
        found |= {"groups: unused rows": self._has_absent(case), "routing: topk over 8": bool(topk and topk > 8)}
        ends = {"at": 0, "one past": 1}.items()
        return found | {
            f"routing: a count {x} a block's end": any(n > 1 and n % 16 == at for n in local) for x, at in ends
        }

    def resized(self, case: Case, sizes: Sizes, group_multiple: int) -> dict[str, Any]:
        """The experts keep their shares, and so do absent slots. `topk` is at most the number of experts."""
        old = dict(case.dims)
        new = {dim: max(sizes.get(dim, size), 1) for dim, size in old.items()}
        here = self.counts[0]
        if new.get("topk", 1) > self._experts(new):
            lowers = "topk" not in sizes or here in sizes
            new |= {"topk": self._experts(new)} if lowers else {here: -(-new["topk"] // new.get("ep", 1))}
        if all(new[dim] == old[dim] for dim in ("t", *self.counts)):
            return {"dims": tuple(new.items())}
        local, slots = self._local(case), _slots(new)
        shares = [*repeated(local or (1,), new[here])]
        shares[-1] = shares[-1] if any(shares) else max(local)
        shares += repeated(case.groups[len(local) :] or shares, self._experts(new) - new[here])
        absent = -(-_absent(case) * slots // max(_slots(old), 1))
        absent = min(absent, slots - any(shares))
        last = new.get("ep", 1) - 1
        rank = last if _is_last_rank(case) else min(case.ep_rank, last)
        counts = _with_work_here(_shared_out(shares, new["t"], slots - absent), new[here])
        return {"dims": tuple(new.items()), "groups": counts, "ep_rank": rank}

    def mapped(self, case: Case, dim: str, change: Callable[[int], int]) -> Case | None:
        return self.with_groups(case, [*map(change, self._local(case))]) if dim == "group" else None

    def with_groups(self, case: Case, groups: Sequence[int]) -> Case:
        """With as few tokens as have room for these. Where no slot may be absent, some experts get more."""
        sizes, absent = dict(case.dims) | {self.counts[0]: len(groups)}, _absent(case)
        counts = [*groups, *repeated(case.groups[len(self._local(case)) :], self._experts(sizes) - len(groups))]
        if "topk" in sizes:
            sizes["topk"] = min(sizes["topk"], len(counts), max(sum(map(bool, counts)) + bool(absent), 1))
        sizes["t"] = max(*counts, -(-(sum(counts) + absent) // sizes.get("topk", 1)), 1)
        counts = counts if absent else _shared_out(counts, sizes["t"], _slots(sizes))
        return case.changed(dims=tuple(sizes.items()), groups=counts)

    def with_groups_inside(self, case: Case, space: Space, inside: Callable[[int], int]) -> Case:
        return self.with_groups(case, [*map(inside, self._local(case))])

    def _with_shares(self, case: Case, shares: Sequence[float], absent: int = 0) -> Case:
        sizes = dict(case.dims)
        return case.changed(groups=_shared_out(shares, sizes["t"], _slots(sizes) - absent))

    def with_edge(self, case: Case, edge: str, step: int, random: Random) -> Case:
        sizes, count = dict(case.dims), len(case.groups)
        here, slots = sizes[self.counts[0]], _slots(sizes)
        edge = random.choice(("plain", "block", "block", "few")) if edge == "plain" else edge
        shares = [random.uniform(0.2, 1) for _ in range(count)]
        absent = random.choice((1, slots // 4, slots // 2, slots - 1)) if edge == "unused rows" and self.absent else 0
        at = {"first empty": 0, "last empty": here - 1, "middle empty": here // 2}.get(edge, random.randrange(here))
        if edge == "few":
            busy = {here - 1, *random.sample(range(count), min(count, sizes.get("topk", 1)))}
            shares = [share * (place in busy) for place, share in enumerate(shares)]
        shares[at] = 0 if edge.endswith("empty") and here > 1 else shares[at] + 8 * count * (edge == "dominant")
        counts = _shared_out(shares, sizes["t"], slots - min(absent, slots - 1))
        # The others must have room for the rest.
        wanted = [x for x in {"block": _BLOCK_EDGES, "one row": (1,)}.get(edge, ()) if x <= sizes["t"]]
        if wanted := [x for x in wanted if slots - x <= (count - 1) * sizes["t"]]:
            own = random.choice(wanted)
            counts = _shared_out(shares[:at] + shares[at + 1 :], sizes["t"], slots - own)
            counts.insert(at, own)
        counts = _with_work_here(counts, here)
        if ranks := sizes.get("ep"):
            case = case.changed(ep_rank=random.randrange(ranks), round_robin=random.random() < 0.25)
        return case.changed(groups=counts, zero_weights="topk" in sizes and random.random() < 0.25)

    def regrouped(self, case: Case, random: Random) -> Iterator[Case]:
        yield from self._plainer(case)
        yield from [case.changed(zero_weights=True)] if "zero_weights" in self.fields else []
        yield from (case.changed(ep_rank=rank) for rank in range(dict(case.dims).get("ep", 0)))
        yield from (self.with_edge(case, edge, 1, random) for edge in _EDGES)

    def mostly_idle(self, case: Case, space: Space, random: Random, busy: int) -> Case:
        return self.with_edge(case, "few", 1, random)

    def with_an_empty_group(self, case: Case) -> Case | None:
        emptied = self._with_shares(case, with_item(case.groups, 0, 0))
        return None if emptied.groups[0] or emptied.empty else emptied

    def rotated(self, case: Case) -> dict[str, Any]:
        return {"groups": case.groups[1:] + case.groups[:1]}

    def moves(self, space: Space) -> tuple[list[Move], Sequence[str]]:
        return [self._plainer, self._fewer], (*self.counts[::-1], *self.sides)

    def _plainer(self, case: Case) -> Iterator[Case]:
        local = self._local(case)
        yield from [case.changed(zero_weights=False)] if case.zero_weights else []
        yield from [case.changed(round_robin=False)] if case.round_robin else []
        yield from [case.changed(ep_rank=0)] if case.ep_rank else []
        yield from [self._with_shares(case, case.groups)] if _absent(case) else []
        if self._has_remote(case) and _slots(sizes := dict(case.dims)) <= len(local) * sizes["t"] + _absent(case):
            here = _shared_out(local, sizes["t"], sum(case.groups))
            yield case.changed(groups=[*here, *[0] * (len(case.groups) - len(local))])

    def _fewer(self, case: Case) -> Iterator[Case]:
        """Some experts go, with their tokens; or the tokens of all but one."""
        local, sizes = self._local(case), [size for _, size in case.dims]
        busy = [at for at, count in enumerate(local) if count]
        alone = (with_item((0,) * len(local), at, local[at]) for at in (*busy[-1:], *busy[:8]))
        for other in (self.with_groups(case, kept) for kept in (*subsets(local), *alone) if any(kept)):
            now = [size for _, size in other.dims]
            if now != sizes and all(x <= y for x, y in zip(now, sizes, strict=True)):
                yield other

    def describe_index(self, case: Case, some: Callable[[list[str]], str]) -> str:
        busy = [f"{count} for {self.noun} {at}" for at, count in enumerate(self._local(case)) if count]
        remote, absent = sum(case.groups) - sum(self._local(case)), _absent(case)
        return some([*busy, *[f"{remote} for other ranks"] * bool(remote), *[f"{absent} absent"] * bool(absent)])


def _slots(sizes: Sizes) -> int:
    return sizes["t"] * sizes.get("topk", 1)


def _absent(case: Case) -> int:
    return _slots(dict(case.dims)) - sum(case.groups)


def _is_last_rank(case: Case) -> bool:
    return case.ep_rank + 1 == dict(case.dims).get("ep", 1)


def _takes_turns(case: Case) -> bool:
    sizes = dict(case.dims)
    return case.round_robin and min(sizes["e"], sizes["ep"]) > 1


def _has_zeros(case: Case) -> bool:
    return case.zero_weights


def _with_work_here(counts: list[int], here: int) -> list[int]:
    """If only other ranks have any, the last expert here takes that of their busiest."""
    if any(counts[:here]):
        return counts
    busiest = counts.index(max(counts))
    return [counts[busiest] if at == here - 1 else count * (at != busiest) for at, count in enumerate(counts)]


def _shared_out(shares: Sequence[float], most: int, total: int) -> list[int]:
    """Counts in proportion, of `most` at the most. As far as there is room, the idle stay idle and the busy busy."""
    order = sorted(range(len(shares)), key=lambda at: (shares[at], at), reverse=True)
    chosen = order[: min(max(sum(map(bool, shares)), -(-total // most)), total)]
    counts, weight = [0] * len(shares), sum(shares[at] for at in chosen)
    for others, at in zip(range(len(chosen) - 1, -1, -1), chosen, strict=True):
        wanted = round(total * shares[at] / weight) if weight > 0 else 1
        counts[at] = max(min(wanted, most, total - others), total - others * most, 1)
        total, weight = total - counts[at], weight - shares[at]
    return counts
