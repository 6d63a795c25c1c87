"""Ways to use a kernel other than by one call on fresh operands. Each changes a drawn case."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations, count
from random import Random

from ..outcome import Loaded
from ..properties.case import Case
from ..properties.moves.relatives import alone, rival_of
from ..properties.moves.sizing import sized
from ..properties.outputs.results import freezable
from ..properties.space import Space
from ..properties.ways import GPU_WAYS

Variant = Callable[[Case], Case]

REPEATS = 48
_WORK_OF_REPEATS = 96
_ALIASINGS = ("gram", "square", "overlap")
_MOST_FOR_EVERY_SET = 4  # arguments


def frozen_sets(case: Case) -> list[tuple[str, ...]]:
    """Each argument alone, and all but each. With few arguments, every set that leaves one a gradient."""
    names = freezable(case)
    counts = range(1, len(names))
    kept = (count for count in counts if len(names) <= _MOST_FOR_EVERY_SET or count in (1, len(names) - 1))
    return [each for count in kept for each in combinations(names, count)]


class CallVariants:
    def __init__(self, space: Space, random: Random) -> None:
        self._space, self._random = space, random
        self._aliasings, self._freezings = count(), count()

    def available(self, loaded: Loaded, *, interpreted: bool, contained: bool) -> dict[str, Variant]:
        """`contained` says that a crash or a failed capture costs only a kernel process."""
        found: dict[str, Variant] = {
            "refilled": self._refilled,
            "aliasing": self._aliased,
            "neighbour": self._neighbour,
        }
        found |= {"frozen": self._frozen} if self._space.op.backward else {}
        found["across an edge"] = self._across_an_edge
        found["repeated"] = self._repeated_slowly if interpreted else lambda x: replace(alone(x), repeats=REPEATS)
        if contained and not interpreted and not loaded.mps:  # the interpreter's accesses are checked exactly
            found["fenced"] = self._fenced
        for way in GPU_WAYS.values():
            if not loaded.why_not(way) and (contained or not way.refusal):
                found[way.name] = lambda case, way=way: replace(case, calls=way.name, repeats=way.repeats)  # type: ignore[misc]
        return {name: variant for name, variant in found.items() if name not in self._space.without}

    def _refilled(self, case: Case) -> Case:
        return replace(case, before=(rival_of(case, self._space),))

    def _frozen(self, case: Case) -> Case:
        sets = frozen_sets(case)
        return case.changed(frozen=sets[next(self._freezings) % len(sets)]) if sets else case

    def _repeated_slowly(self, case: Case) -> Case:
        """The interpreter has no races, but the host may have, and state can build up."""
        small = sized(
            alone(case), {dim: min(max(case.extents(dim)), 16) for dim in case.spec.sides if dim != "k"}, self._space
        )
        return replace(small, repeats=max(min(REPEATS, _WORK_OF_REPEATS // max(small.work, 1)), 1))

    def _neighbour(self, case: Case) -> Case:
        """After a call that differs in one thing, which a cache may have left out of its key."""
        random, space, earlier = self._random, self._space, rival_of(case, self._space)
        change = random.choice(("m", "m", "m", "n", "k", "count", "layout", "layout", "dtype"))
        dim = space.op.dims[0] if change == "count" and space.op.dims else space.op.grouping.playing(change)
        if change == "layout":
            operand = random.choice([x for x in case.operands if len(x.dims) > 1] or case.operands)
            layout = case.layout(operand.name)
            other = random.choice([{"transposed": not layout.transposed}, {"pad": 0 if layout.pad else 16}])
            earlier = earlier.with_layout(operand.name, replace(layout, **other))  # type: ignore[arg-type]
        elif change == "dtype":
            earlier = replace(earlier, dtype=random.choice(space.dtypes), b_dtype=None)
        elif dim in space.op.dims:
            size = max(case.extents(dim))
            near = (size // 2, size * 3 // 4, size - 16, size - 1, size + 1, size + min(size, 16), size * 4 // 3)
            earlier = sized(earlier, {dim: random.choice([x for x in near if 0 < x != size])}, space)
        # NaN is what shows best if it is left in a workspace.
        plain = space.family("integers")
        leaves = "nan_slices" if "nan_slices" in space.families else plain
        return replace(case, before=(replace(earlier, values=random.choice((plain, leaves))),))

    def _across_an_edge(self, case: Case) -> Case:
        """After a call whose size lies on the other side of a power of two, where the buckets of caches meet."""
        random, space = self._random, self._space
        grouping = space.op.grouping
        dim = grouping.playing(random.choice("mmmnk") if grouping.playing("m") in grouping.free_dims else "n")
        edge = random.choice((4, 8) if dim == "m" and space.op.most_rows else (16, 32, 64, 128))
        first, then = random.choice(((edge, edge + 1), (edge, edge + 1), (edge + 1, edge)))
        return replace(
            sized(case, {dim: then}, space), before=(sized(rival_of(case, self._space), {dim: first}, space),)
        )

    def _aliased(self, case: Case) -> Case:
        """As in `a @ a.T` or `a @ a`; or else with `b` as it was drawn, starting where `a` does."""
        if replace(case, b_dtype=None).b_dtype:  # pinned to another than that of `a`
            return case
        space, case = self._space, replace(case, aliased=True, b_dtype=None)
        # A short row has only a few, so they take turns, and the rows of a target start at different ones.
        form = _ALIASINGS[(space.dtypes.index(case.dtype) + next(self._aliasings)) % len(_ALIASINGS)]
        side = max(min(max(case.extents(dim)) for dim in "mn"), 2)
        made = sized(case, dict.fromkeys({"gram": "mn", "square": "mnk", "overlap": ""}[form], side), space)
        for a in (operand for operand in made.operands if operand.argument == "a"):
            name, layout = f"b{a.name[1:]}", replace(made.layout(a.name), broadcast=())
            if form == "overlap":
                made = made.with_layout(name, replace(made.layout(name), offset=layout.offset))
            else:
                turned = (form == "gram") == (space.op.b_dims == ("k", "n"))
                made = made.with_layout(a.name, layout)
                made = made.with_layout(name, replace(layout, transposed=layout.transposed != turned))
        return made if made in space else case

    def _fenced(self, case: Case) -> Case:
        fenced = replace(case, fence=self._random.choice(("close_after", "close_after", "close_after", "before")))
        return fenced if fenced in self._space else replace(case, fence="after")
