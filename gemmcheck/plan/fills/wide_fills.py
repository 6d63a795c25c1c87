"""Fills that follow no drawn lead: shapes on plain layouts and, where nothing compiles for those, all layouts too."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import cycle
from random import Random

from ...properties.case import Case
from ...properties.moves.sizing import plainest
from ...settings import Effort
from ...targets.tables import Hint
from ..configs import Compilations
from ..rounds import Brief, Group, Traits
from .covering import Covering
from .factors import size_class
from .fill import Fill
from .picks import Elements, Pick, case_of, picked_dims
from .size_classes import shapes_of_each_class

_LONGEST_FILL, _LARGE_FILL = 192, 20
_UNNAMED = (3, 16, 33, 64, 100)  # beside thresholds


class WideFills:
    def __init__(self, brief: Brief, effort: Effort, traits: Traits, compilations: Compilations) -> None:
        self._brief, self._effort, self._traits, self._compilations = brief, effort, traits, compilations
        self._space, self._random = brief.space, Random(f"{brief.seed} {effort.cases} fills")
        scalars = {name: self._space.choices(name, brief.dtype)[0] for name in self._space.op.scalars}
        base = traits.bases[0].changed(
            aliased=False, sampled=False, values=self._space.family("ones"), config=None, **scalars
        )
        self._base = plainest(base, self._space)
        self.left: list[Hint] = []  # the thresholds that no batch has room for

    def of_shapes(self, thresholds: Sequence[Hint]) -> list[Group]:
        """One for each way in which Triton specialises their sizes, so each takes one compilation."""
        if not (self._effort.thresholds and self._traits.takes_any_size(self._brief)):
            self.left = [*thresholds]
            return []
        op, families = self._space.op, cycle(map(self._space.family, ("signs", "integers", "signs")))
        dims = picked_dims(op)
        others = {dim: self._space.least(dim) for dim in op.dims if dim not in dims or dim not in op.sides[:3]}
        shapes = [*shapes_of_each_class(self._space, others, self._effort.batched_elements, self._random)]
        shapes += self._at(thresholds, others)
        self._random.shuffle(shapes)
        by_class: dict[tuple[int, ...], list[Pick]] = {}
        for shape in shapes:
            sizes = tuple((dim, shape[dim]) for dim in dims)
            by_class.setdefault(tuple(size_class(x) for _, x in sizes), []).append(Pick(sizes, next(families)))
        return [group for picks in by_class.values() for group in self._groups(picks)]

    def of_any_kind(self) -> list[Group]:
        """Where a layout or a scalar costs no compilation."""
        if not (self._traits.takes_any_size(self._brief) and self._traits.compiles_nothing):
            return []
        space, effort, base = self._space, self._effort, self._base
        small = Covering(space, self._random, effort.batched_elements).of_any_kind(base, effort.varied)
        large = Covering(space, self._random, effort.large.elements, large=True).of_any_kind(base, effort.large.cases)
        return [*self._groups(small), *self._groups(large, effort.large.elements)]

    def _at(self, thresholds: Sequence[Hint], others: dict[str, int]) -> Iterator[dict[str, int]]:
        elements, room = Elements(self._space.op), self._effort.thresholds
        for hint in thresholds:
            options = (
                dict.fromkeys(self._space.op.sides, x) | others | hint for x in (self._random.choice(_UNNAMED), 2)
            )
            shape = next((x for x in options if elements(x) <= self._effort.batched_elements), None)
            if shape and room:
                room -= 1
                yield shape
            else:
                self.left.append(hint)

    def _groups(self, picks: Sequence[Pick], large: int = 0) -> Iterator[Group]:
        """`large` has the most elements in one, if they are so."""
        if lead := next(filter(None, map(self._lead, picks)), None):
            lead, parts = self._compilations.pinned(lead), -(-len(picks) // (_LARGE_FILL if large else _LONGEST_FILL))
            for part in range(parts):
                own, seed = tuple(picks[part::parts]), self._random.randrange(64)
                most, known = 2 * (large or self._effort.batched_elements), self._brief.known
                fill = Fill(lead.changed(seed=seed), (), self._space, len(own), avoided=known, picks=own, most=most)
                yield Group((), fill)

    def _lead(self, pick: Pick) -> Case | None:
        with suppress(ValueError):  # the op has no such case
            case = case_of(Pick(pick.sizes, "ones"), self._base, self._space, self._random)
            return case if case in self._space and not case.empty else None
        return None
