"""A list of problems: each argument is a list, and each problem has sizes and layouts of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ..moves.sequences import lesser, repeated, subsets, with_item
from .base import Grouping, Sizes, Spelling, group_edges

if TYPE_CHECKING:
    from ..case import Case
    from ..draws import Draws
    from ..moves.simpler import Move
    from ..space import Space


class ProblemList(Grouping):
    fields, dims = ("problems",), ("g", "m", "n", "k")
    most_groups = 300
    spelling = Spelling("[{}]", outputs="{}", output="out[{}]", copies="[y.clone() for y in out]", name="problem {}")

    def list_indices(self, case: Case) -> Sequence[int | None]:
        return range(len(case.problems))

    def sizes(self, case: Case, problem: int | None) -> dict[str, int]:
        if problem is None:
            return {"g": len(case.problems)}
        m, n, k = case.problems[problem]
        return {"g": len(case.problems), "m": m, "n": n, "k": k}

    def extents(self, case: Case, dim: str) -> list[int]:
        if dim in ("g", "group"):
            return [len(case.problems)] if dim == "g" else []
        axis = "mnk".index(dim)
        return [problem[axis] for problem in case.problems]

    def products(self, case: Case) -> list[tuple[int, int, int]]:
        return list(case.problems)

    def as_list(self, value: Any) -> Any:
        return value

    def recorded(self, sizes: list[dict[str, int]], index: list[int]) -> dict[str, Any]:
        return {"problems": [(each["m"], each["n"], each["k"]) for each in sizes]}

    def draw(self, draws: Draws) -> Case:
        each = [draws.other_layouts() if draws.chance(1, 4) else draws.layouts for _ in range(draws.count("g"))]
        problems = [[draws.size(dim, own) for dim in "mnk"] for own in each]
        named = [(f"{name}{i}", layout) for i, own in enumerate(each) for name, layout in own.items()]
        return draws.plain.changed(problems=problems, layouts=named)

    def edges(self, case: Case) -> dict[str, bool]:
        return group_edges(case.extents("m"))

    def resized(self, case: Case, sizes: Sizes, group_multiple: int) -> dict[str, Any]:
        """Every problem takes a size."""
        changes: dict[str, Any] = {"problems": case.problems}
        if "g" in sizes:
            case = case if case.problems else case.changed(problems=[(1, 1, 1)])
            changes = _keeping(case, repeated(range(len(case.problems)), sizes["g"]))
        each = changes["problems"]
        return changes | {"problems": [(sizes.get("m", m), sizes.get("n", n), sizes.get("k", k)) for m, n, k in each]}

    def mapped(self, case: Case, dim: str, change: Callable[[int], int]) -> Case | None:
        if dim == "g":
            return None
        axis = "mnk".index(dim)
        return case.changed(problems=[with_item(each, axis, change(each[axis])) for each in case.problems])

    def with_sizes_of(self, case: Case, donor: Case) -> dict[str, Any]:
        return _keeping(case, repeated(range(len(case.problems)), len(donor.problems))) | {"problems": donor.problems}

    def first_moves(self) -> list[Move]:
        return [_fewer_problems]

    def moves(self, space: Space) -> tuple[list[Move], Sequence[str]]:
        return [partial(_smaller_problems, axis=i, multiple=space.multiple(dim)) for i, dim in enumerate("mnk")], ()

    def describe_sizes(self, case: Case) -> str:
        shown, more = [f"m={m} n={n} k={k}" for m, n, k in case.problems[:4]], len(case.problems) - 4
        return "; ".join(shown + [f"and {more} more"] * (more > 0)) or super().describe_sizes(case)


def with_problems(case: Case, chosen: Sequence[int]) -> Case:
    """With these of its problems, each in the layouts that it had."""
    return case.changed(**_keeping(case, chosen))


def _keeping(case: Case, chosen: Sequence[int]) -> dict[str, Any]:
    arguments = [operand.argument for operand in case.spec.operands] if case.layouts else []
    layouts = [(f"{x}{new}", case.layout(f"{x}{old}")) for new, old in enumerate(chosen) for x in arguments]
    return {"problems": [case.problems[i] for i in chosen], "layouts": layouts}


def _fewer_problems(case: Case) -> Iterator[Case]:
    return (with_problems(case, kept) for kept in subsets(range(len(case.problems))))


def _smaller_problems(case: Case, axis: int, multiple: int) -> Iterator[Case]:
    if len(case.problems) > 2 and max(each[axis] for each in case.problems) > multiple:
        yield case.changed(problems=[with_item(each, axis, multiple) for each in case.problems])
    for i, problem in enumerate(case.problems):
        for size in lesser(problem[axis], multiple):
            yield case.changed(problems=with_item(case.problems, i, with_item(problem, axis, size)))
