"""What the records add up to."""

import statistics
from collections.abc import Iterator, Sequence

from ..figure import Figure
from .running import Record

FOUND = {"cpu": 95, "cuda": 99}
_LEAST_COVERED, _MOST_OVERCLAIMED = 0.9, 0.02


def figures(records: Sequence[Record], device: str) -> Iterator[Figure]:
    """Of one record or more."""
    found = [x for x in records if x.conditions]
    about = f"{len(found)} of {len(records)} model-written rules"
    yield Figure("found", 100 * len(found) / len(records), "%", about, least=FOUND[device])
    if scores := [x.score for x in found if x.score]:
        covering = sum(x.covered >= _LEAST_COVERED for x in scores)
        about = f"{covering} of {len(scores)} conditions cover nine tenths of the failing cases"
        yield Figure("covering", 100 * covering / len(scores), "%", about, least=90)
        wide = sum(x.overclaimed > _MOST_OVERCLAIMED for x in scores)
        yield Figure("too wide", wide, "conditions", "over 2% of the cases that they claim pass", most=0)
        counts = [len(x.conditions) for x in found]
        yield Figure("faults", statistics.mean(counts), "for each rule found", f"at most {max(counts)}")
    if found:
        yield Figure("strays", sum(x.strays for x in found), "faults", "whose case lies outside the rule", most=0)
    seconds = [x.seconds for x in records]
    yield Figure("time", statistics.median(seconds), "s", f"the median run; the longest took {max(seconds):g} s")


def misses(records: Sequence[Record]) -> Iterator[str]:
    for x in sorted(records, key=lambda x: x.index):
        is_poor = x.score and (x.score.covered < _LEAST_COVERED or x.score.overclaimed > _MOST_OVERCLAIMED)
        if is_poor or x.strays or x.trouble:
            yield headline(x)
            yield f"    rule:    {x.rule}"
            yield from (f"    printed: {condition or '(no condition)'}" for condition in x.conditions)
            yield from (f"    cannot read: {formula}" for formula in (x.score.unreadable if x.score else ()))
            yield from [f"    no verdict, {x.trouble}"] if x.trouble else []


def headline(x: Record) -> str:
    scored = "found"
    if x.score:
        scored = f"covers {x.score.covered:.1%}, and {x.score.overclaimed:.1%} of what it claims passes"
    scored += f"; {x.strays} outside the rule" if x.strays else ""
    return f"Rule {x.index}, {x.op} in {x.dtype}, {x.seconds:g} s: {scored if x.conditions else 'not found'}"
