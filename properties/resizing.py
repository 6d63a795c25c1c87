"""Change a case's sizes, whatever its grouping, and keep the rest of it as it was."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, cycle, islice, pairwise
from typing import Any

from .case import MAX_ELEMENTS, MAX_GROUPS, Case, too_large
from .ops import BLOCK_ROWS


def resized(case: Case, sizes: Mapping[str, int], group_multiple: int = 1) -> Case:
    """With some sizes set. Groups keep their proportions and fill what they cut; problems all take a size."""
    for dim, size in sizes.items():
        if size > (MAX_GROUPS if dim == "g" else 2**32 if case.sampled else MAX_ELEMENTS):
            raise too_large(f"{dim}={size}")
    spec = case.spec
    if spec.listed:
        if "g" in sizes:
            case = case if case.problems else replace(case, problems=((1, 1, 1),))
            case = with_problems(case, list(islice(cycle(range(len(case.problems))), sizes["g"])))
        problems = tuple((sizes.get("m", m), sizes.get("n", n), sizes.get("k", k)) for m, n, k in case.problems)
        return replace(case, problems=problems)

    changes: dict[str, Any] = {dim: size for dim, size in sizes.items() if dim in spec.fields}
    now = case.sizes() | dict(sizes)
    if spec.masked:  # a full group stays full, and none grows any emptier
        grown = (x and (x + now["m"] - case.m if now["m"] > case.m else x) for x in case.groups or (case.m,))
        rows = [min(x, now["m"]) if case.m else now["m"] for x in grown]
        changes["groups"] = tuple(islice(cycle(rows), now["g"]))
    elif spec.ragged and sizes.keys() & {"g", spec.cut}:
        changes["groups"] = _shared_out(now[spec.cut], case.groups, sizes.get("g"), group_multiple)
    elif spec.indexed:
        blocks = islice(cycle(case.blocks or ((0, BLOCK_ROWS),)), now["m"] // BLOCK_ROWS)
        changes["blocks"] = tuple((group % now["g"], live) if now["g"] else (0, 0) for group, live in blocks)
    elif "rank" in spec.fields:
        changes["rank"] = max(case.rank, 3 if now["batch"] != 1 else 2 if now["m"] != 1 else 1)
    return replace(case, **changes)


def _shared_out(rows: int, like: tuple[int, ...], count: int | None, multiple: int) -> tuple[int, ...]:
    shares = list(islice(cycle(like or (1,)), max(len(like), 1) if count is None else count))
    shares = shares if any(shares) else [1] * len(shares)
    ends = [end * (rows // multiple) // sum(shares) * multiple for end in accumulate(shares)]
    return tuple(end - start for start, end in pairwise([0, *ends]))


def mapped(case: Case, dim: str, change: Callable[[int], int]) -> Case:
    """With a size changed wherever it occurs: in each problem, or in each group's rows."""
    if case.spec.listed and dim != "g":
        problems: Any = (
            tuple(change(size) if name == dim else size for name, size in zip("mnk", problem, strict=True))
            for problem in case.problems
        )
        return replace(case, problems=tuple(problems))
    if dim == "group" or (dim == case.spec.cut and not case.spec.masked):
        return with_groups(case, tuple(map(change, case.groups)))
    if case.spec.ragged and dim == "g":
        return with_groups(case, tuple(islice(cycle(case.groups), change(len(case.groups)))))
    return resized(case, {dim: change(case.sizes()[dim])})


def with_groups(case: Case, groups: tuple[int, ...]) -> Case:
    """With other groups, and as much unused as before. Masked matrices keep their size, if that is enough."""
    size: Any = max((case.m, *groups)) if case.spec.masked else case.unused + sum(groups)
    return replace(case, groups=groups, **{case.spec.cut: size})


def with_problems(case: Case, chosen: Sequence[int]) -> Case:
    """With these of its problems, each in the layouts that it had."""
    arguments = [operand.argument for operand in case.spec.operands]
    layouts = ((f"{x}{new}", case.layout(f"{x}{old}")) for new, old in enumerate(chosen) for x in arguments)
    return replace(case, problems=tuple(case.problems[i] for i in chosen), layouts=tuple(layouts))
