"""Which sizes and groups a fault needs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ...properties.case import Case
from ...properties.confining import confined
from ...properties.declaring import Claims
from ...properties.relatives import followed
from ...properties.resizing import mapped
from ...properties.sizes import sizes_text
from ...properties.space import Space
from ...properties.values.families import SIMPLE
from ..condition import Clause, Probe, listed, need
from .fitting import Rule, fit

_NAMES = {"m": "M", "n": "N", "k": "K", "g": "G", "batch": "batch"}
_SEEDS = 6
_MOST_SHAPES = 12
_LEAST_LIMIT = 8  # no kernel is made for sizes under this alone


class Sizes:
    """`by_luck` says that an output of few elements may be right by chance."""

    def __init__(self, case: Case, space: Space, probe: Probe, by_luck: bool) -> None:
        self._case, self._space, self._probe, self._by_luck = case, space, probe, by_luck
        self._rules: dict[str, Rule] = {}
        self._unproven: set[str] = set()  # below their least, another fault or a refusal is in the way
        op = space.op
        # A size that is the sum of the groups' matters group by group.
        self._varied = {dim: op.grouping.extent_of(dim) for dim in op.dims}
        self._varied |= {name: name for name in op.extents if name not in (*op.dims, *self._varied.values())}

    def clauses(self) -> Iterator[Clause]:
        case, space = self._case, self._space
        listed_dims = {dim for shape in space.shapes_of(case) for dim in shape}
        # In case time runs out, the sizes that could not be made least come first.
        for dim in sorted(self._varied, key=lambda dim: self._size(dim) != self._least(dim))[::-1]:
            least, step = self._size(dim), self._step(dim)
            if not self._extents(case, dim) or (self._varied[dim] == "group" and least == 0) or dim in listed_dims:
                continue

            def fails(size: int, dim: str = dim, least: int = least, step: int = step) -> bool | None:
                # Counts and blocks of rows cost a program each, and have no tiles.
                grouping = space.op.grouping
                in_blocks = dim not in (*grouping.free_dims, "group") and step == grouping.multiple(space.op, dim)
                costly = dim in ("g", "batch") or in_blocks
                other = self._with_size(case, dim, size)
                return None if other == case or (costly and size > least + 4 * step) else self._ever_fails(other)

            rule = fit(least, step, fails)
            if rule == Rule(least) and least > self._least(dim) and fails(least - step) is None:
                self._unproven.add(dim)
            self._rules[dim] = Rule(least) if rule.only and case.values not in SIMPLE else rule
        if equal := self._equal_sizes():
            yield equal
        yield from filter(lambda clause: clause.text, map(self._of_size, self._rules))
        yield from self._shapes()
        yield from self._groups()

    def enlarged(self) -> Case:
        """A case of the condition with enough wrong elements to show a pattern."""
        case = self._case
        for dim in ("m", "n", "k", "group"):
            if rule := self._rules.get(dim):
                least, step = self._size(dim), self._step(dim)
                sizes = (size for size in range(least + 6 * step, least, -step) if rule.holds(size))
                allowed = (size for size in sizes if self._space.allows(self._varied[dim], size))
                case = followed(case, self._with_size(case, dim, next(allowed, least)))
        return replace(case, values="signs") if case.values == "ones" else case

    def _extents(self, case: Case, dim: str) -> list[int]:
        return case.extents(self._varied[dim])

    def _size(self, dim: str) -> int:
        return max(self._extents(self._case, dim), default=0)

    def _step(self, dim: str) -> int:
        return self._space.multiple(self._varied[dim])

    def _least(self, dim: str) -> int:
        return self._space.least(self._varied[dim])

    def _with_size(self, case: Case, dim: str, size: int) -> Case:
        """In each problem or group that has the largest."""
        largest = max(self._extents(case, dim), default=0)
        with suppress(ValueError):  # the op has no such size
            return mapped(case, self._varied[dim], lambda own: size if own == largest else own)
        return case

    def _ever_fails(self, case: Case) -> bool | None:
        """Wrong terms may cancel, or rounding hide them."""
        failed = self._probe(case)
        if failed is False and self._by_luck:
            values = "signs" if case.values == "ones" else case.values
            return any(self._probe(replace(case, values=values, seed=case.seed + 2 * i)) for i in range(1, _SEEDS))
        return failed

    def _equal_sizes(self) -> Clause | None:
        dims = [dim for dim in "mnk" if (rule := self._rules.get(dim)) and rule.low == rule.high]
        dims = [dim for dim in dims if self._size(dim) == max(map(self._size, dims))]
        other = self._case
        for dim in dims:
            other = self._with_size(other, dim, self._size(dim) + max(map(self._step, dims)))
        unchanged = any(self._extents(other, dim) == self._extents(self._case, dim) for dim in dims)
        if len(dims) < 2 or unchanged or not self._probe(other):
            return None
        for dim in dims:
            del self._rules[dim]
        step = self._step(dims[-1])
        return Clause(
            text := " = ".join(dims).upper(),
            text,
            " == ".join(self._varied[dim] for dim in dims),
            lambda case: len({max(self._extents(case, dim), default=0) for dim in dims}) == 1,
            lambda case: [mapped(case, dims[-1], lambda size: size + 16 * step)],
        )

    def _of_size(self, dim: str) -> Clause:
        rule, step, op, varied = self._rules[dim], self._step(dim), self._space.op, self._varied[dim]
        low, most = self._space.limits(varied)

        def outside(size: int) -> int:
            others = (other for other in rule.outside(size, step) if low <= other <= min(most, 2**24))
            return next(others, size) if rule.holds(size) else size

        name = op.grouping.group_name if varied == "group" else _NAMES[dim]
        return Clause(
            f"{dim} = {rule.low}" if rule.low == rule.high != 1 else dim,
            rule.describe(name, step, self._least(dim)),
            rule.formula(varied),
            lambda case: any(map(rule.holds, self._extents(case, dim))),
            lambda case: [mapped(case, varied, outside)],
            trivial=dim in self._unproven or rule == Rule(self._least(dim) + step),
            claims=self._claims(dim, rule),
        )

    def _claims(self, dim: str, rule: Rule) -> Claims:
        step, (low, most) = self._step(dim), self._space.limits(self._varied[dim])
        if rule.only is not None:
            return {}
        if rule.period > 1:
            steps = (step << shift for shift in range(1, rule.period.bit_length()))
            safe = next((x for x in steps if all(remainder % x for remainder in rule.remainders)), None)
            return {"multiples": {dim: safe}} if safe and dim != "group" else {}
        if rule.high is None:
            allowed = (low, rule.low - step) if rule.low > max(self._least(dim), _LEAST_LIMIT) else None
            return {"ranges": {self._varied[dim]: allowed}} if allowed else {}
        if rule.low > self._least(dim) or rule.high >= most:
            return {}
        return {"ranges": {self._varied[dim]: (rule.high + 1, most if most < 2**32 else None)}}

    def _shapes(self) -> Iterator[Clause]:
        case, space = self._case, self._space
        own = space.shapes_of(case)
        others = [shape for shape in space.shapes if shape not in own][:_MOST_SHAPES]
        tried = [(shape, self._ever_fails(confined(case, space, shape))) for shape in others]
        if passing := [shape for shape, failed in tried if failed is False]:
            failing = [*own, *(shape for shape, failed in tried if failed)]
            formulas = (" and ".join(f"{dim} == {size}" for dim, size in shape.items()) for shape in failing)
            yield Clause(
                "shape",
                f"the shape is {listed(map(sizes_text, failing))}",
                f"({' or '.join(formulas)})",
                lambda case: any(shape in failing for shape in space.shapes_of(case)),
                lambda case: (confined(case, space, shape) for shape in passing),
            )

    def _groups(self) -> Iterator[Clause]:
        for own in self._space.op.grouping.needs(self._case, self._space, self._probe):
            yield replace(need(own.text, own.formula, own.holds, *own.without), claims=own.claims or {})
