"""The kernels that are scored: a seeded sample of the mutants, the planted faults, and their controls."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from itertools import islice

from gemmcheck import Domain
from gemmcheck.targets.builtin import builtin_target
from gemmcheck.targets.code import Code
from gemmcheck.targets.reference import Reference
from gemmcheck.targets.target import Target

from .install import install
from .labels import GPU_ONLY, INVALID, labels
from .mutants import Mutant, all_mutants
from .reach import Route, routes_for

MUTANTS, HELD_OUT = 180, 120
MECHANICAL, PLANTED, CONTROL = "mechanical", "planted", "control"
SETS = ("all", MECHANICAL, PLANTED, "gpu", "held-out")


@dataclass(frozen=True, kw_only=True)
class Subject:
    id: str
    origin: str
    description: str
    target: Target
    original: Target | None = None  # of a mutant
    label: str = ""
    needs: str = ""  # "gpu" or "two gpus", if it cannot run without


def rank(text: str) -> int:
    """A place in a shuffled order that is the same everywhere."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest())


def route_of(mutant: Mutant) -> Route:
    """Of the routes that can show it, the first in an order shuffled by its id."""
    return min(routes_for(mutant.function.name, mutant.site), key=lambda route: rank(f"{mutant.id} {route}"))


def in_turns(mutants: Iterable[Mutant]) -> list[Mutant]:
    """Shuffled by id, with the operators taking turns, so that those with many sites do not crowd out the rest."""
    taken: Counter[str] = Counter()
    turns = {}
    shuffled = sorted(mutants, key=lambda mutant: rank(mutant.id))
    for mutant in shuffled:
        turns[mutant.id] = taken[mutant.operator]
        taken[mutant.operator] += 1
    return sorted(shuffled, key=lambda mutant: turns[mutant.id])


def subject_of(mutant: Mutant) -> Subject:
    original = builtin_target(*route_of(mutant), "fixed")
    keywords = {"module": mutant.module, "name": mutant.function.name, "source": mutant.source}
    label = labels().get(mutant.id)
    return Subject(
        id=mutant.id,
        origin=MECHANICAL,
        description=mutant.change,
        target=replace(original, setup=Code(mutant.id, Reference(install.__module__, install.__name__, keywords))),
        original=original,
        label=label.kind if label else "",
    )


def mechanical() -> tuple[Subject, ...]:
    return _mutants(0, MUTANTS)


def held_out() -> tuple[Subject, ...]:
    """The next in the same order. Once the search has been changed for one of them, they no longer measure it."""
    return _mutants(MUTANTS, MUTANTS + HELD_OUT)


@cache
def _mutants(start: int, stop: int) -> tuple[Subject, ...]:
    invalid = {name for name, label in labels().items() if label.kind == INVALID}
    valid = in_turns(mutant for mutant in all_mutants() if mutant.id not in invalid)
    chosen = islice((mutant for mutant in valid if routes_for(mutant.function.name, mutant.site)), start, stop)
    return tuple(subject_of(mutant) for mutant in sorted(chosen, key=lambda mutant: mutant.id))


def planted() -> list[Subject]:
    from ..planted import CONTROLS, FAULTS

    return [
        Subject(
            id=f"{origin}/{each.name}",
            origin=origin,
            description=each.kind,
            target=Target(
                kernel=Code.of(each.kernel),
                op=each.op,
                domain=Domain(dtypes=each.dtypes, **each.domain),
                strict=each.strict,
            ),
            needs=each.needs,
        )
        for origin, kernels in ((PLANTED, FAULTS), (CONTROL, CONTROLS))
        for each in kernels
    ]


def select(name: str, patterns: Sequence[str] = (), sample: int | None = None, seed: int = 0) -> list[Subject]:
    """The subjects of a set whose ids match a pattern. Raises ValueError for a pattern that matches none."""
    alone = {MECHANICAL: mechanical, PLANTED: planted, "held-out": held_out}
    subjects = list(alone[name]()) if name in alone else [*mechanical(), *planted()]
    if name == "gpu":
        subjects = [subject for subject in subjects if subject.needs or subject.label == GPU_ONLY]
    for pattern in patterns:
        if not any(fnmatchcase(subject.id, pattern) for subject in subjects):
            raise ValueError(f"no id in the set {name} matches {pattern!r}; --list shows them")
    if patterns:
        subjects = [subject for subject in subjects if any(fnmatchcase(subject.id, each) for each in patterns)]
    return subjects if sample is None else sorted(subjects, key=lambda subject: rank(f"{seed} {subject.id}"))[:sample]
