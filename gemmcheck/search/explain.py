"""Say why a shrunk case fails: vary each part of it alone, and keep what matters."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..faults.condition import HISTORY, INTERMITTENT, LAYOUT, PAST_INT32, VALUES, WAYS, Clause, Condition, listed
from ..process.outcome import Kind, Outcome
from ..properties.case import GPU_CALLS, Case
from ..properties.domain import Space
from ..properties.families import BOUNDED, NON_FINITE, SIMPLE, families_of
from ..properties.layout import Layout
from ..properties.ops import BLOCK_ROWS, Operand
from ..properties.relatives import followed
from ..properties.resizing import mapped, with_groups
from .fitting import Rule, fit
from .sizing import plainest

# Whether a case fails as the shrunk one does; None if it cannot be tried.
Probe = Callable[[Case], bool | None]

_NAMES = {"m": "M", "n": "N", "k": "K", "g": "G", "batch": "batch"}
_MOST_CONFIGS = 32
_SEEDS = 6
# The plain value of each comes first.
_SCALARS: dict[str, tuple[Any, ...]] = {
    "alpha": (1.0, 2.0, 0.0),
    "beta": (0.0, 1.0, -2.0),
    "out_dtype": ("bf16", "fp16", "fp32"),
    "block_size": ((128, 128), (64, 128), (128, 64), (32, 32), (256, 256)),
    "rank": (2, 3),
    "b_dtype": (None,),
}


def class_of(values: str) -> str:
    """Families that show the same faults."""
    if values in NON_FINITE:
        return "non-finite"
    return {"positive_integers": "integers", "tiny": "subnormals"}.get(values, "real" if values in BOUNDED else values)


class Explainer:
    def __init__(self, case: Case, space: Space, probe: Probe, outcome: Outcome) -> None:
        self._case, self._space, self._configs, self._kind = case, space, outcome.configs, outcome.kind
        self._probe = lambda other: probe(followed(case, other))
        self._free: list[str] = []
        self._rules: dict[str, Rule] = {}

    def condition(self) -> Condition:
        if self._case.reach >= 2**31:  # its sizes only serve to reach so far
            return Condition((self._past_int32(), *self._uses()))
        parts = (self._sizes, self._groups, self._uses, self._values, self._scalars, self._dtypes, self._layouts)
        return Condition(tuple(clause for part in parts for clause in part()), tuple(self._free))

    def enlarged(self) -> Case:
        """A case of the condition with enough wrong elements to show a pattern."""
        case = self._case
        for dim in "mnk":
            least, step = self._size(dim), self._space.multiple(dim)
            if rule := self._rules.get(dim):
                sizes = (size for size in range(least + 6 * step, least, -step) if rule.holds(size))
                case = followed(case, self._with_size(case, dim, next(sizes, least)))
        return replace(case, values="signs") if case.values == "ones" else case

    def _size(self, dim: str) -> int:
        return max(_extents(self._case, dim), default=0)

    def _with_size(self, case: Case, dim: str, size: int) -> Case:
        """In each problem or group that has the largest."""
        largest = max(_extents(case, dim), default=0)
        with suppress(ValueError):  # the op has no such size
            return mapped(case, dim, lambda own: size if own == largest else own)
        return case

    def _sizes(self) -> Iterator[Clause]:
        case, space = self._case, self._space
        # In case time runs out, the sizes that could not be made least come first.
        for dim in sorted(space.op.dims, key=lambda dim: self._size(dim) != space.multiple(dim))[::-1]:
            least, step = self._size(dim), space.multiple(dim)
            if not _extents(case, dim) or (dim == "m" and least == 0 and case.spec.ragged):
                continue

            def fails(size: int, dim: str = dim, least: int = least, step: int = step) -> bool | None:
                # Counts and blocks of rows cost a program each, and have no tiles.
                costly = dim in ("g", "batch") or step == BLOCK_ROWS
                other = self._with_size(case, dim, size)
                return None if other == case or (costly and size > least + 4 * step) else self._ever_fails(other)

            rule = fit(least, step, fails)
            self._rules[dim] = Rule(least) if rule.only and case.values not in SIMPLE else rule
        if equal := self._equal_sizes():
            yield equal
        yield from filter(lambda clause: clause.text, map(self._of_size, self._rules))

    def _ever_fails(self, case: Case) -> bool | None:
        """An output of few elements may be right by luck: wrong terms cancel, or rounding hides them."""
        failed = self._probe(case)
        if failed is False and self._kind is Kind.WRONG_VALUE:
            values = "signs" if case.values == "ones" else case.values
            return any(self._probe(replace(case, values=values, seed=case.seed + 2 * i)) for i in range(1, _SEEDS))
        return failed

    def _equal_sizes(self) -> Clause | None:
        dims = [dim for dim in "mnk" if (rule := self._rules.get(dim)) and rule.low == rule.high]
        dims = [dim for dim in dims if self._size(dim) == max(map(self._size, dims))]
        other = self._case
        for dim in dims:
            other = self._with_size(other, dim, self._size(dim) + max(map(self._space.multiple, dims)))
        if (
            len(dims) < 2
            or any(_extents(other, dim) == _extents(self._case, dim) for dim in dims)
            or not self._probe(other)
        ):
            return None
        for dim in dims:
            del self._rules[dim]
        step = self._space.multiple(dims[-1])
        return Clause(
            text := " = ".join(dims).upper(),
            text,
            lambda case: len({max(_extents(case, dim), default=0) for dim in dims}) == 1,
            lambda case: [mapped(case, dims[-1], lambda size: size + 16 * step)],
        )

    def _of_size(self, dim: str) -> Clause:
        rule, step, op = self._rules[dim], self._space.multiple(dim), self._space.op

        def escapes(case: Case) -> Iterator[Case]:
            if not (dim == "m" and op.most_rows and (rule.high or 0) >= op.most_rows):
                most = op.most_rows if dim == "m" and op.most_rows else 2**24
                yield mapped(
                    case,
                    dim,
                    lambda x: next((y for y in rule.outside(x, step) if y <= most), x) if rule.holds(x) else x,
                )

        exactly = rule.low == rule.high != 1
        return Clause(
            f"{dim} = {rule.low}" if exactly else dim,
            rule.describe("a group's M" if dim == "m" and op.ragged else _NAMES[dim], step),
            lambda case: any(map(rule.holds, _extents(case, dim))),
            escapes,
            trivial=rule == Rule(2 * step),
        )

    def _groups(self) -> Iterator[Clause]:
        """Shrinking has tried without each of these."""
        features: dict[str, tuple[Callable[[Case], bool], Callable[[Case], Case]]] = {
            "a group is empty": (
                lambda case: 0 in case.groups,
                lambda case: with_groups(case, tuple(rows or self._space.multiple("m") for rows in case.groups)),
            ),
            "rows lie past the last group": (
                lambda case: case.spec.ragged and sum(case.groups) < case.m,
                lambda case: replace(case, m=sum(case.groups)),
            ),
            "a block is all padding": (
                lambda case: any(live == 0 for _, live in case.blocks),
                lambda case: replace(case, blocks=tuple(block for block in case.blocks if block[1])),
            ),
            "blocks belong to different groups": (
                lambda case: len({group for group, live in case.blocks if live}) > 1,
                lambda case: replace(case, blocks=tuple((case.blocks[0][0], live) for _, live in case.blocks)),
            ),
        }
        yield from (_need(text, text, *pair) for text, pair in features.items() if pair[0](self._case))

    def _past_int32(self) -> Clause:
        case = self._case
        wide = [x.name for x, place in zip(case.operands, case.placements, strict=True) if place.span >= 2**31]
        text = f"{listed(wide or ['the output'], 'and')} spans 2³¹ elements or more"
        return Clause(PAST_INT32, text, lambda case: case.reach >= 2**31, need=True)

    def _uses(self) -> Iterator[Clause]:
        case = self._case
        if case.aliased:
            yield _need("aliasing", "a and b share memory", lambda x: x.aliased, lambda x: replace(x, aliased=False))
        if case.fence:
            text = "an unmapped page lies beside the operands"
            yield _need("fence", text, lambda x: bool(x.fence), lambda x: replace(x, fence=""))
        if case.before:
            text = "after the earlier call" + "s" * (len(case.before) > 1)
            yield _need(HISTORY, text, lambda x: bool(x.before), lambda x: replace(x, before=()))
        if case.calls in GPU_CALLS:
            text = f"called {WAYS[case.calls]}"
            yield _need(case.calls, text, lambda x: x.calls == case.calls, lambda x: replace(x, calls="once"))
        elif case.count > 1:
            text = "called a second time" if case.count == 2 else f"called up to {case.count} times"
            yield _need(
                INTERMITTENT,
                text,
                lambda x: x.count > 1 and x.calls not in GPU_CALLS,
                lambda x: replace(x, calls=x.calls if x.calls in GPU_CALLS else "once", repeats=1),
            )
        if self._configs > 1 and case.config is None and not case.before:
            text = "the call autotunes"
            yield _need("autotuning", text, lambda x: x.config is None, lambda x: replace(x, config=0))
        elif self._configs > 1 and case.reach < 2**31:
            yield from self._choice("config", range(min(self._configs, _MOST_CONFIGS)), "the autotune config")

    def _values(self) -> Iterator[Clause]:
        case = self._case
        if case.values not in SIMPLE:
            others = [name for name in families_of(case.spec) if name not in (*SIMPLE, case.values)]
            failing = [case.values, *(name for name in others if self._probe(replace(case, values=name)))]
            shown = listed(failing) if len(failing) < 5 else f"{', '.join(failing[:3])} or {len(failing) - 3} others"
            subject = f"{VALUES}: {class_of(case.values)}"
            yield _need(
                subject, f"the values are {shown}", lambda x: x.values in failing, lambda x: replace(x, values="signs")
            )

    def _scalars(self) -> Iterator[Clause]:
        for name, options in _SCALARS.items():
            if name in self._case.spec.fields and not (name == "rank" and self._case.batch != 1):
                yield from self._choice(name, options, name, need=getattr(self._case, name) != options[0])

    def _choice(self, field: str, options: Any, name: str, *, need: bool = False) -> Iterator[Clause]:
        own = getattr(self._case, field)
        tried = {own: True} | {x: self._probe(replace(self._case, **{field: x})) for x in options if x != own}
        passing = [option for option, failed in tried.items() if failed is False]
        if passing:
            failing = [option for option, failed in tried.items() if failed]
            text = f"{name} is {listed(failing)}"
            if len(failing) > len(passing):
                text = f"{name} is not {listed(passing)}"
            yield Clause(
                field,
                text,
                lambda x: getattr(x, field) in failing or (need and getattr(x, field) not in passing),
                lambda x: [replace(x, **{field: passing[0]})] if field != "rank" or x.batch == 1 else [],
                need=need,
            )
        elif len(tried) > 1 and all(tried.values()):
            self._free.append(name.removeprefix("the "))

    def _dtypes(self) -> Iterator[Clause]:
        """A row has one dtype, so this clause holds of all its cases."""
        case = self._case
        tried = {x: x == case.dtype or self._probe(replace(case, dtype=x)) for x in self._space.dtypes}
        if False in tried.values():
            yield Clause("", f"the dtype is {listed(x for x, failed in tried.items() if failed)}", lambda x: True)
        elif len(tried) > 1 and all(tried.values()):
            self._free.append("dtype")

    def _layouts(self) -> Iterator[Clause]:
        case = self._case
        verdicts: list[bool | None] = []
        plain = plainest(case, self._space)
        for operand in {operand.argument: operand for operand in case.operands[::-1]}.values():
            own = next((x for x in case.operands if x.argument == operand.argument and _differs(case, plain, x)), None)
            operand = own or operand
            tried = {kind: self._probe(other) for kind, other in self._laid_out(plain, operand)}
            verdicts += [False] if own else tried.values()
            if own:
                yield self._needed_layout(operand, [kind for kind, failed in tried.items() if failed])
            elif passing := [kind for kind, failed in tried.items() if failed is False]:
                yield Clause(
                    "",
                    f"{operand.argument} is not {listed(passing)}",
                    lambda x, of=operand.argument, kinds=set(passing): any(not kinds & y for y in _kinds(x, of)),  # type: ignore[misc]
                )
        if verdicts and all(verdicts):
            self._free.append("layout")

    def _laid_out(self, plain: Case, operand: Operand) -> Iterator[tuple[str, Case]]:
        """The shrunk case with each other kind of layout for one operand."""
        base, vector = plain.layout(operand.name), max(self._space.align, 16) // plain.itemsize(operand)
        kinds: dict[str, dict[str, Any]] = {
            "transposed": {"transposed": True},
            "padded": {"pad": vector, "gap": 1},
            "stepped": {"step": 2},
            "broadcast": {"broadcast": (0,)},
            "interleaved": {"interleaved": True},
            "misaligned": {"offset": 1},
        }
        for kind, fields in kinds.items():
            if kind in self._space.layouts(operand):
                other = self._case.with_layout(operand.name, replace(base, **fields))
                if other != self._case and other in self._space:
                    yield kind, other

    def _needed_layout(self, operand: Operand, also: list[str]) -> Clause:
        name, space = operand.argument, self._space
        own = set(self._case.layout_kinds(operand))
        if space.align and not self._case.layout(operand.name).pad and len(own) > 1:
            own.discard("padded")
        options = [own, *({kind} for kind in also if {kind} != own)]
        options = [kinds for kinds in options if not any(other < kinds for other in options)]

        def escapes(case: Case) -> Iterator[Case]:
            for each in case.operands:
                case = space.plainest(case, each) if each.argument == name else case
            yield case

        return Clause(
            f"{LAYOUT} of {name}",
            f"{name} is {listed(' and '.join(sorted(kinds)) or 'contiguous' for kinds in options)}",
            lambda case: any(kinds <= present for kinds in options for present in _kinds(case, name)),
            escapes,
            need=True,
        )


def _need(subject: str, text: str, holds: Callable[[Case], bool], without: Callable[[Case], Case]) -> Clause:
    return Clause(subject, text, holds, lambda case: [without(case)], need=True)


def _extents(case: Case, dim: str) -> list[int]:
    return list(case.groups) if dim == "m" and case.spec.ragged else case.extents(dim)


def _kinds(case: Case, argument: str) -> list[set[str]]:
    return [set(case.layout_kinds(operand)) for operand in case.operands if operand.argument == argument]


def _differs(case: Case, plain: Case, operand: Operand) -> bool:
    """Whether its layout is more than the domain asks for. Alignment that changes no stride is nothing."""
    own: Layout = case.layout(operand.name)
    return own != plain.layout(operand.name) and case.placement(operand) != plain.placement(operand)
