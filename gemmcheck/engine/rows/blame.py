"""A second try, for what another process may have caused."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from ...executor.resource_errors import OUT_OF_MEMORY
from ...outcome import Kind, Outcome
from ...plan.fills.fill import History, calls_in
from ...properties.case import Case
from ...triage.investigate import Run
from ...triage.reproduce import reproduce
from ..scheduler import Slot
from ..workers.troubles import Disturbers
from .client import Client

T = TypeVar("T")

# Once so many cases have run out of memory even alone, the others are not held up for more.
_MOST_HOPELESS = 2
# Processes take turns at a card, so a call may take this many times as long for each worker that there is.
_SLOWING_BY_A_WORKER = 2

NOT_FOLLOWED_UP = "the search stopped before it could be confirmed"
SLOW = "a call so slow that its case timed out, and ended only when it was retried alone"


@dataclass(frozen=True)
class Sighting:
    """An outcome, with what it takes to follow it up."""

    case: Case
    outcome: Outcome
    history: History = ()  # of a failure
    disturbers: Disturbers = set  # the programs whose other processes have crashed or hung meanwhile
    theirs: Outcome | None = None  # of the kernel that it is compared with

    @property
    def is_in_doubt(self) -> bool:
        return self.outcome.is_fatal or self.outcome.cause == (Kind.SKIP, OUT_OF_MEMORY)


class Blame:
    """`suspect` is told of a crash or a hang that will not be reported as a fault, and why not."""

    def __init__(self, client: Client, suspect: Callable[[Sighting, str], None]) -> None:
        self._client, self._suspect = client, suspect
        self._own: set[tuple[Kind, str]] = set()  # causes that are the kernel's
        self._hopeless = 0
        self.doubt = ""  # why the row cannot be verified, if `fair` was cut short

    def fair(self, seen: Sighting) -> Outcome:
        """What to record."""
        case, outcome = seen.case, seen.outcome
        if outcome.cause == (Kind.SKIP, OUT_OF_MEMORY) and self._hopeless < _MOST_HOPELESS:
            outcome = self._alone(case)
            self._hopeless += outcome.cause == (Kind.SKIP, OUT_OF_MEMORY)
            return outcome
        if not outcome.is_fatal or outcome.cause in self._own:
            return outcome
        try:
            slow = self._retried_if_slow(case) if outcome.kind is Kind.HANG else None
            again = slow or (outcome if self._is_its_own(seen) else self._alone(case))
        except BaseException:
            self.give_up(seen)
            raise
        if slow and slow.kind is Kind.HANG:
            self._client.hung_alone[case] = slow
        if again.is_fatal:
            self._own.add(again.cause)
        elif not slow:
            self._suspect(seen, "another process had crashed or hung, and it did not recur")
        hazard = f"a {outcome.kind} while another process on the card had crashed or hung, and none after that"
        return replace(again, hazard=again.hazard or (SLOW if slow else hazard)) if again.is_pass else again

    def _retried_if_slow(self, case: Case) -> Outcome | None:
        """On a card, several calls share one wait, though each has a right to the whole timeout."""
        client, run = self._client, partial(_run, case)
        again, calls = self.alone_if_slow(run), min(case.count, case.at_once)
        has_hung_alone = again.kind is Kind.HANG if again else client.scheduler.width == 1
        if not (has_hung_alone and calls > 1 and client.program.device == "cuda"):
            return again
        once = self._by_itself(partial(_run_warm, replace(case, calls="once", repeats=1)), client.timeout)
        if not once.is_pass or (needed := 2 * calls * once.seconds) < client.timeout:
            return again
        longer = self._by_itself(run, client.timeout + needed)
        return longer if longer.is_fault or 2 * longer.seconds > client.timeout else again  # or it was not slowness

    def alone_if_slow(self, work: Callable[[Slot, float], T]) -> T | None:
        """What comes of work that has timed out, when nothing else runs. It is given its timeout.

        None if it is then too quick for the other workers to have slowed it so much. That may be a rare deadlock.
        """
        width, timeout = self._client.scheduler.width, self._client.timeout
        if width == 1:
            return None
        brief = self._by_itself(work, timeout / (_SLOWING_BY_A_WORKER * width))
        return self._by_itself(work, timeout) if isinstance(brief, Outcome) and brief.kind is Kind.HANG else None

    def give_up(self, seen: Sighting) -> None:
        self.doubt = f"a {seen.outcome.kind} with {seen.case.describe_sizes()} was not followed up"
        self._suspect(seen, NOT_FOLLOWED_UP)

    def _is_its_own(self, seen: Sighting) -> bool:
        """One that had trouble at the same moment may have yet to say so. It has once its present work has ended."""
        client = self._client
        is_tried_at_once = seen.outcome.kind is Kind.CRASH and client.program.slow_to_start
        if recurs := self._crashes_again(seen) if is_tried_at_once else None:
            return True
        for ticket in client.scheduler.at_work_on_cards():
            client.wait(ticket.future)
        if not seen.disturbers():
            return True
        return recurs is None and client.in_one_process(lambda run: _recurs(seen, run), alone=True)

    def _crashes_again(self, seen: Sighting) -> bool | None:
        """That holds up none of this kernel's work. None if another is on the cards, and could be to blame."""
        client = self._client

        def has_company() -> bool:
            return bool(
                ({x.program for x in client.scheduler.at_work_on_cards()} | seen.disturbers()) - {client.program}
            )

        def crashes(run: Run) -> bool:
            return run(seen.case, False).kind is Kind.CRASH or _recurs(seen, run)

        recurs = None if has_company() else client.in_one_process(crashes, [seen.case])
        return None if has_company() else recurs

    def _alone(self, case: Case) -> Outcome:
        return self._by_itself(partial(_run, case), self._client.timeout)

    def _by_itself(self, work: Callable[[Slot, float], T], timeout: float) -> T:
        def in_a_new_process(slot: Slot) -> T:
            slot.process.stop()
            return work(slot, timeout)

        return self._client.call(in_a_new_process, alone=True)


def _run(case: Case, slot: Slot, timeout: float) -> Outcome:
    return slot.process.run(case, timeout, measured=True)


def _run_warm(case: Case, slot: Slot, timeout: float) -> Outcome:
    """A process's first call also loads and tunes, which its repeats do not."""
    first = _run(case, slot, timeout)
    return _run(case, slot, timeout) if first.is_pass else first


def _recurs(seen: Sighting, run: Run) -> bool:
    """Whether any of the ways to make a failure happen at will brings it back, if only once."""
    recurred = False

    def trial(case: Case, fresh: bool) -> None:
        nonlocal recurred
        recurred = recurred or run(case, fresh).kind is seen.outcome.kind

    reproduce(seen.case, seen.outcome, lambda: calls_in(seen.history), trial)
    return recurred
