"""Keep a search away from the known faults that a project has recorded."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from random import Random

from ..properties.case import Case
from ..properties.formula import Formula
from ..properties.layout import round_up
from ..properties.moves.resizing import mapped, regroupings
from ..properties.space import Space

Change = Callable[[Case], Case]

_WALKS = 3


class Avoidance:
    def __init__(self, space: Space, conditions: Sequence[str]) -> None:
        self._space, self._random = space, Random(0)
        self._formulas = [Formula(text, space.op) for text in conditions]

    def covers(self, case: Case) -> bool:
        return any(formula.holds(call) for formula in self._formulas for call in (case, *case.before))

    def steer(self, case: Case) -> Case | None:
        """The case, or one like it, outside every condition: by one change if that is enough, or else by several."""
        if not self.covers(case):
            return case
        changes = list(self._changes(case))
        for walk in range(1 + _WALKS):
            current = case
            for change in self._random.sample(changes, len(changes)):
                with suppress(ValueError):  # the op has no such case
                    other = change(current)
                    if other == current or other.empty > case.empty or other.work > 4 * case.work + 8:
                        continue
                    outside = not self.covers(other)
                    if (outside or walk) and other in self._space and other.fits:
                        if outside:
                            return other
                        current = other
        return None

    def _changes(self, case: Case) -> Iterator[Change]:
        space = self._space
        fields: list[dict[str, object]] = [{"values": space.family("signs")}, {"before": ()}, {"aliased": False}]
        fields += [{"fence": ""}, {"frozen": ()}, {"positive_poison": False}, {"calls": "once", "repeats": 1}]
        fields += [] if case.config is None else [{"config": 0 if case.config else 1}]
        fields += [{name: x} for name in space.op.scalars for x in dict.fromkeys(space.choices(name, case.dtype))]
        yield from (partial(replace, **each) for each in fields)
        for argument in (operand.argument for operand in space.op.operands):
            yield from (partial(self._laid_out, argument=argument, turned=turned) for turned in (False, True))
        for dim in space.op.dims:
            step = space.multiple(dim)
            sizes: list[Callable[[int], int]] = [partial(max, step), partial(min, 8 * step), step.__add__]
            sizes += [partial(round_up, multiple=tile) for tile in (16, 128) if dim in space.op.sides]
            yield from (partial(mapped, dim=dim, change=size) for size in sizes)
        yield from regroupings(case, Random(0))
        if space.op.grouping.group_dim:
            yield lambda case: case.with_unused(0)
        if "group" in space.op.extents:
            yield partial(mapped, dim="group", change=partial(max, space.least("group")))

    def _laid_out(self, case: Case, argument: str, turned: bool) -> Case:
        for operand in (x for x in case.operands if x.argument == argument):
            case = self._space.plainest(case, operand)
            case = case.with_order(operand.name, transposed=True) if turned else case
        return case
