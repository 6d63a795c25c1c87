"""Whether a shrunk case is minimal, decided by trying its neighbours and without the shrinker's moves.

It is minimal if no layout can be made plain, and no single size lowered to a value from 1 up, inside the domain and
with the same cause of failure. Every lower value is tried for a size up to `_EVERY_UP_TO`. For a larger one, so are
the 16 lowest, the 16 highest, and its half and each power of two with their neighbours. A size whose trials have
taken `_SECONDS`, or cost `_PROCESSES` processes by crashes and hangs of another cause, is left there; the values just
below it, its half and 1 come first.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gemmcheck.engine.workers.process import KernelProcess
from gemmcheck.engine.workers.program import Program
from gemmcheck.outcome import HarnessError, Kind, Outcome
from gemmcheck.properties.case import Case
from gemmcheck.properties.groupings.problem_list import with_problems
from gemmcheck.properties.layout import PLAIN
from gemmcheck.properties.space import Space
from gemmcheck.targets.target import Target

from .records import Minimality

_EVERY_UP_TO = 300
_SECONDS = 20.0
_PROCESSES = 6


@dataclass(frozen=True)
class _Size:
    name: str
    value: int
    set_to: Callable[[int], Case]


def measure(target: Target, case: Case, device: str, timeout: float) -> Minimality | None:
    """None if the case does not fail again."""
    with closing(KernelProcess(Program(target, device))) as process:

        def run(candidate: Case) -> Outcome:
            try:
                return process.run(candidate, timeout)
            except HarnessError as error:  # a faulty kernel may have damaged its process; the next is fresh
                return Outcome(Kind.SKIP, str(error))

        process.start()
        return minimality(case, target.space, run)


def minimality(case: Case, space: Space, run: Callable[[Case], Outcome]) -> Minimality | None:
    first = run(case)
    if not first.is_fault:
        return None
    sizes = list(_sizes(case))
    exhaustive = all(size.value <= _EVERY_UP_TO for size in sizes)
    tried = {case}
    for changes in (*([change] for change in _single_changes(case)), *map(_lowered, sizes)):
        started, processes = time.monotonic(), 0
        for change, candidate in changes:
            if candidate in tried or candidate not in space or not candidate.fits:
                continue
            if processes >= _PROCESSES or time.monotonic() - started > _SECONDS:
                exhaustive = False
                break
            tried.add(candidate)
            outcome = run(candidate)
            if outcome.cause == first.cause:
                return Minimality(simpler=change, tried=len(tried) - 1, exhaustive=exhaustive)
            processes += outcome.is_fatal
    return Minimality(simpler="", tried=len(tried) - 1, exhaustive=exhaustive)


def lower_values(size: int) -> list[int]:
    landmarks = (size // 2, *(2**power for power in range(size.bit_length())))
    values = [size - 1, size // 2, 1, *(mark + by for mark in landmarks for by in (-1, 0, 1))]
    values += range(size) if size <= _EVERY_UP_TO else [*range(17), *range(size - 16, size)]
    return [value for value in dict.fromkeys(values) if 1 <= value < size]


def _lowered(size: _Size) -> Iterator[tuple[str, Case]]:
    for value in lower_values(size.value):
        with suppress(ValueError):  # no such case exists, as with fewer rows than the groups hold
            yield f"{size.name} lowered from {size.value} to {value}", size.set_to(value)


def _single_changes(case: Case) -> Iterator[tuple[str, Case]]:
    """Each layout made plain; and each group, block or problem left out, if there are not too many."""
    for name, _ in case.layouts:
        with suppress(ValueError):
            yield f"{name} made plain", case.with_layout(name, PLAIN)
    count = _count_parts(case)
    for index in range(count if 1 < count <= _EVERY_UP_TO else 0):
        with suppress(ValueError):
            yield f"part {index} left out", _keeping(case, [i for i in range(count) if i != index])


def _sizes(case: Case) -> Iterator[_Size]:
    count = _count_parts(case)
    yield _Size("the number of first parts", count, lambda to: _keeping(case, list(range(to))))
    yield _Size("the number of last parts", count, lambda to: _keeping(case, list(range(count - to, count))))
    for name in ("batch", "g", "m", "n", "k"):
        if name in case.spec.fields:
            yield _Size(name, getattr(case, name), partial(_with_field, case, name))
    for index, rows in enumerate(case.groups):
        yield _Size(f"the rows of group {index}", rows, partial(_with_group, case, index))
    for index, (_, rows) in enumerate(case.blocks):
        yield _Size(f"the rows of block {index}", rows, partial(_with_entry, case, "blocks", index, 1))
    for index, problem in enumerate(case.problems):
        for at, name in enumerate("mnk"):
            yield _Size(f"{name} of problem {index}", problem[at], partial(_with_entry, case, "problems", index, at))


def _count_parts(case: Case) -> int:
    return len(case.groups or case.blocks or case.problems)


def _keeping(case: Case, parts: list[int]) -> Case:
    if case.problems:
        return with_problems(case, parts)
    if case.groups:
        return case.spec.grouping.with_groups(case, tuple(case.groups[i] for i in parts))
    return replace(case, blocks=tuple(case.blocks[i] for i in parts))


def _with_field(case: Case, name: str, value: Any) -> Case:
    return replace(case, **{name: value})


def _with_group(case: Case, index: int, rows: int) -> Case:
    return case.spec.grouping.with_groups(case, _put(case.groups, index, rows))


def _with_entry(case: Case, name: str, index: int, at: int, value: int) -> Case:
    table = getattr(case, name)
    return _with_field(case, name, _put(table, index, _put(table[index], at, value)))


def _put(items: tuple[Any, ...], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])
