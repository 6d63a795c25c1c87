"""Make a failure happen at will: find what a case needs to fail in a fresh process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..outcome import Kind, Outcome
from ..properties.case import Case
from ..properties.limits import MAX_EARLIER_CALLS, MAX_REPEATS
from ..properties.moves.relatives import alone

# Runs a case, in a fresh process if asked to, and returns its outcome if it fails as the first did.
Trial = Callable[[Case, bool], Outcome | None]

# A fault that shows so many times running is taken for one that always does.
_STEADY_WARM, _STEADY_FRESH = 6, 3
_OF_A_WAY = 4
_SECONDS_TO_BE_SURE = 2.0
_SECONDS_OF_REPEATS = 10.0
_FIRST_REPEATS = 1000
# Of the calls that a rare fault takes on average, so many times over are made in each trial: e⁻⁶ is 0.25%.
_MARGIN = 6


@dataclass(frozen=True)
class Reproduction:
    case: Case
    fresh: bool = False  # it depends on the state of its process, so each trial needs a new one
    rare: bool = False


def reproduce(case: Case, outcome: Outcome, history: Callable[[], Sequence[Case]], trial: Trial) -> Reproduction | None:
    """None if it cannot be made to fail again. `history` gives what its process had run before."""
    # The first call on a new stream may stall the host for longer than the card is held up, so a way gets several.
    once = replace(case, repeats=_OF_A_WAY) if case.way.on_gpu else replace(case, calls="once", repeats=1)
    singles = [replace(once, before=()), once]
    if case.config is None and outcome.configs > 1:  # which config wins a timing is luck
        singles.insert(0, replace(singles[0], config=outcome.config))
    if case.way.on_gpu:  # most faults need no such way, and are far cheaper to shrink without it
        plain = replace(singles[0], calls="once", repeats=1)
        if outcome.kind is not Kind.UNREPEATABLE and (reproduction := _steady(plain, trial)):
            return reproduction
    by_chance = outcome.kind is Kind.UNREPEATABLE or case.way.by_chance
    for single in () if by_chance else dict.fromkeys(singles):
        if reproduction := _steady(single, trial):
            return reproduction

    earlier = _calls_of(history())
    if outcome.kind is not Kind.HANG and (reproduction := _after(case, earlier, (1, 8, 32), trial)):
        return reproduction
    if outcome.kind is not Kind.HANG or case.count > 1:
        each = outcome.seconds / (outcome.call + 1)
        most = max(min(int(_SECONDS_OF_REPEATS / max(each, 1e-6)), _FIRST_REPEATS), case.count, 8)
        if reproduction := _repeated(replace(singles[0] if not case.before else once, repeats=most), trial):
            return reproduction
    return _after(case, earlier, (MAX_EARLIER_CALLS,), trial)


def with_history(case: Case, history: Sequence[Case]) -> Case:
    """After as many of its process's calls as fit, for a failure whose needs are not known."""
    earlier = [] if _near(case) != case else _calls_of(history)
    lengths = range(min(len(earlier), MAX_EARLIER_CALLS - len(case.before)), 0, -1)
    return next((x for length in lengths if (x := replace(case, before=(*earlier[-length:], *case.before))).fits), case)


def _calls_of(history: Sequence[Case]) -> list[Case]:
    return [near for past in history for call in (*past.before, past) if not (near := _near(alone(call))).vast]


def _near(case: Case) -> Case:
    """Calls that share their memory cannot be spread far."""
    return replace(case, layouts=tuple((name, replace(layout, far=0)) for name, layout in case.layouts))


def _after(case: Case, earlier: list[Case], lengths: tuple[int, ...], trial: Trial) -> Reproduction | None:
    """With the last so many of the calls that its process had made. A rare fault would not show twice running."""
    for length in sorted({min(length, len(earlier), MAX_EARLIER_CALLS - len(case.before)) for length in lengths} - {0}):
        after = replace(_near(case), before=(*earlier[-length:], *case.before))
        if after.fits and trial(after, True) and trial(after, True):
            return Reproduction(after, fresh=True)
    return None


def _steady(case: Case, trial: Trial) -> Reproduction | None:
    if not (outcome := trial(case, True)):
        return None
    if outcome.is_fatal or outcome.spoils or case.vast:  # each trial costs a process, and a hang its timeout too
        return Reproduction(case) if outcome.kind is Kind.HANG or trial(case, True) else None
    times = max(int(_SECONDS_TO_BE_SURE / max(outcome.seconds, 1e-6)), 1)
    if not case.before and all(trial(case, False) for _ in range(min(_STEADY_WARM, times))):
        return Reproduction(case)
    return Reproduction(case, fresh=True) if all(trial(case, True) for _ in range(min(_STEADY_FRESH, times))) else None


def _repeated(case: Case, trial: Trial) -> Reproduction | None:
    outcomes = [trial(case, True)]
    outcomes += [trial(case, True) for _ in range(2)] if outcomes[0] else [trial(case, False)]
    calls = [outcome.call + 1 for outcome in outcomes if outcome]
    if not calls or not (outcomes[0] or trial(case, True)):
        return None
    if len(calls) == 3 and len(set(calls)) == 1 and calls[0] > 1:  # state, which builds up in the same way each time
        twice = calls[0] == 2 and not case.way.on_gpu
        exactly = replace(case, calls="twice", repeats=1) if twice else replace(case, repeats=calls[0])
        if reproduction := _steady(exactly, trial):
            return reproduction
    made = sum(calls) + case.repeats * (len(outcomes) - len(calls))
    fatal = any(outcome and outcome.is_fatal for outcome in outcomes)  # and so, at which call is not known
    repeats = case.repeats if fatal else max(_MARGIN * made // len(calls), 64)
    return Reproduction(replace(case, repeats=min(repeats, MAX_REPEATS)), rare=True)
