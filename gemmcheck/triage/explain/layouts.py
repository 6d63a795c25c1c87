"""Which layouts a fault needs, and which hide it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...properties.case import Case
from ...properties.domain import LAYOUTS
from ...properties.ops import Operand
from ...properties.sizing import plainest, sized
from ...properties.space import Space
from ..condition import LAYOUT, Clause, Probe, listed


def layout_clauses(case: Case, space: Space, probe: Probe) -> tuple[list[Clause], bool]:
    """The clauses, and whether every other layout failed too."""
    clauses: list[Clause] = []
    verdicts: list[bool | None] = []
    plain = plainest(case, space)
    for operand in {operand.argument: operand for operand in case.operands[::-1]}.values():
        own = next((x for x in case.operands if x.argument == operand.argument and _differs(case, plain, x)), None)
        operand = own or operand
        tried = {kind: probe(other) for kind, other in laid_out(case, operand, space)}
        verdicts += [False] if own else tried.values()
        if own:
            clause = _needed(case, operand, space, [kind for kind, failed in tried.items() if failed])
            only = _is_only_to_be_accepted(case, operand, space, probe)
            clauses.append(replace(clause, subject="", need=False, claims={}) if only else clause)
        elif passing := [kind for kind, failed in tried.items() if failed is False]:
            clauses.append(_hidden_by(operand.argument, passing))
    return clauses, bool(verdicts) and all(verdicts)


def _is_only_to_be_accepted(case: Case, operand: Operand, space: Space, probe: Probe) -> bool:
    """A kernel may take no other order, or only aligned rows. The fault is then not about that layout."""
    kinds, plain, dim = case.layout_kinds(operand), space.plainest(case, operand), operand.dims[-1]
    if kinds not in (("transposed",), ("padded",)) or probe(plain) is not None:
        return False
    if kinds == ("transposed",):
        return True
    rows_apart = case.placement(operand).stride[-2:][0]
    aligned = sized(plain, {dim: rows_apart}, space) if dim in case.spec.dims and len(operand.dims) > 1 else plain
    # With no verdict, a known fault claims it; unless the time is up, which the last probe tells.
    return aligned != plain and probe(aligned) is not False and bool(probe(case))


def laid_out(case: Case, operand: Operand, space: Space) -> Iterator[tuple[str, Case]]:
    """The case with each kind of layout for one operand, one kind at a time."""
    base = space.plainest(case, operand).layout(operand.name)
    vector = max(space.align, 16) // case.itemsize(operand)
    kinds: dict[str, dict[str, Any]] = {
        "transposed": {"transposed": True},
        "padded": {"pad": vector, "gap": 1},
        "stepped": {"step": 2},
        "broadcast": {"broadcast": (0,)},
        "interleaved": {"interleaved": True},
        "misaligned": {"offset": 1},
    }
    for kind, fields in kinds.items():
        if kind in space.layouts(operand):
            other = case.with_layout(operand.name, replace(base, **fields))
            if other != case and other in space:
                yield kind, other


def _hidden_by(name: str, passing: list[str]) -> Clause:
    return Clause(
        "",
        f"{name} is not {listed(passing)}",
        " and ".join(f"not {name}.{kind}" for kind in passing),
        lambda case: any(present.isdisjoint(passing) for present in _kinds(case, name)),
    )


def _needed(case: Case, operand: Operand, space: Space, also: list[str]) -> Clause:
    name = operand.argument
    own = set(case.layout_kinds(operand))
    if space.align and not case.layout(operand.name).pad and len(own) > 1:
        own.discard("padded")
    options = [own, *({kind} for kind in also if {kind} != own)]
    options = [kinds for kinds in options if not any(other < kinds for other in options)]

    def escapes(case: Case) -> Iterator[Case]:
        for each in case.operands:
            case = space.plainest(case, each) if each.argument == name else case
        yield case

    # Of the kinds that fail together, the least usual is given up.
    given_up = {max(kinds, key=LAYOUTS.index, default="contiguous") for kinds in options}
    left = [kind for kind in LAYOUTS if kind in space.layouts(operand) - given_up]
    formulas = [" and ".join(f"{name}.{kind}" for kind in sorted(kinds) or ["contiguous"]) for kinds in options]
    return Clause(
        f"{LAYOUT} of {name}",
        f"{name} is {listed(' and '.join(sorted(kinds)) or 'contiguous' for kinds in options)}",
        f"({' or '.join(formulas)})" if len(formulas) > 1 else formulas[0],
        lambda case: any(kinds <= present for kinds in options for present in _kinds(case, name)),
        escapes,
        need=True,
        claims={"layouts": {name: left}} if {"contiguous", "transposed"} & set(left) else {},
    )


def _kinds(case: Case, argument: str) -> list[set[str]]:
    return [set(case.layout_kinds(operand)) for operand in case.operands if operand.argument == argument]


def _differs(case: Case, plain: Case, operand: Operand) -> bool:
    """Whether its layout is more than the domain asks for. Alignment that changes no stride is nothing."""
    changed = case.layout(operand.name) != plain.layout(operand.name)
    return changed and case.placement(operand) != plain.placement(operand)
