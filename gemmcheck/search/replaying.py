"""Replay the known faults of a row, to see that each is still there."""

from collections.abc import Callable

from ..faults.casefile import Entry
from ..process.outcome import Kind, Outcome
from ..properties.case import Case
from ..properties.space import Space
from ..reports.results import Replayed, Saved
from .settings import Settings

# A fault that comes and goes has so many chances, each in a fresh process.
_CHANCES = 3


def why_not(entry: Entry, space: Space, settings: Settings) -> str:
    """Why this run can say nothing of a saved case, if it cannot."""
    if entry.case.op != space.op.name or entry.case not in space:
        return "it lies outside the domain"
    if entry.known and entry.device != settings.device:
        return f"it was found on {entry.device}"
    if entry.known and entry.sanitizer not in ("", settings.sanitize):
        return f"it shows under {entry.sanitizer}"
    if settings.in_process and entry.known and entry.kind in (Kind.CRASH, Kind.HANG):
        return f"a {entry.kind} would end this process"
    return ""


def record_of(entry: Entry, state: Replayed, note: str = "") -> Saved:
    known = entry.known
    about = (known.when, known.reason, known.link) if known else ()
    return Saved(entry.file, state, note, *about)


def replay_known(entry: Entry, case: Case, run: Callable[[Case], Outcome]) -> Saved:
    for _ in range(_CHANCES):
        outcome = run(case)
        # A wrong address may show in several ways by chance, but an exception is something else.
        if outcome.kind is Kind.EXCEPTION and entry.kind not in (Kind.EXCEPTION, Kind.CRASH):
            return record_of(entry, Replayed.CHANGED, outcome.where)
        if outcome.is_fault:
            return record_of(entry, Replayed.KNOWN, outcome.kind)
        if outcome.kind is Kind.SKIP:
            return record_of(entry, Replayed.SKIPPED, outcome.where)
    if declared := [name for name in case.precision if name not in entry.case.precision]:
        return record_of(entry, Replayed.SKIPPED, f"it was found without {', '.join(declared)}, and passes with it")
    return record_of(entry, Replayed.GONE, "the kernel refuses it" if outcome.kind is Kind.REFUSAL else "it passes")
