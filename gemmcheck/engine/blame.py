"""A second try, for what another process may have caused."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace

from ..executor.resource_errors import OUT_OF_MEMORY
from ..outcome import Kind, Outcome
from ..properties.case import Case
from ..triage.reproduce import settle
from .process import SPARES, InProcess, KernelProcess

# Once so many cases have run out of memory even alone, the others are not held up for more.
_MOST_HOPELESS = 2
# A process that was loaded ahead may have been harmed before the card was cleared.
_TRIES_ALONE = SPARES + 1

NOT_FOLLOWED_UP = "the search stopped before it could be confirmed"

# Told of a crash or a hang that will not be reported as a fault, the cases before it, and why not.
Suspicion = Callable[[Case, Outcome, Sequence[Case], str], None]


class Blame:
    def __init__(self, process: KernelProcess | InProcess, timeout: float, suspect: Suspicion) -> None:
        self._process, self._timeout, self._suspect = process, timeout, suspect
        self._own: set[tuple[Kind, str]] = set()  # causes that are the kernel's
        self._hopeless = 0
        self.unsettled = ""  # why the row cannot be verified, if `fair` was cut short

    def fair(self, case: Case, outcome: Outcome, history: Sequence[Case]) -> Outcome:
        """What to record for the case that the process has just run, after those of `history`."""
        process = self._process
        if outcome.cause == (Kind.SKIP, OUT_OF_MEMORY) and self._hopeless < _MOST_HOPELESS:
            process.stop()
            with process.neighbours.alone():
                outcome = process.run(case, self._timeout, measured=True)
            self._hopeless += outcome.cause == (Kind.SKIP, OUT_OF_MEMORY)
            return outcome
        if not outcome.is_fatal or outcome.cause in self._own:
            return outcome

        try:
            again = self._second_try(case, outcome, history) if self._was_disturbed() else outcome
        except BaseException:
            self.unsettled = f"a {outcome.kind} with {case.describe_sizes()} was not followed up"
            self._suspect(case, outcome, history, NOT_FOLLOWED_UP)
            raise
        if again.is_fatal:
            self._own.add(again.cause)
        else:
            self._suspect(case, outcome, history, "another process had crashed or hung, and it did not recur")
        hazard = f"a {outcome.kind} while another process on the card had crashed or hung, and none after that"
        return replace(again, hazard=again.hazard or hazard) if again.is_pass else again

    def _second_try(self, case: Case, outcome: Outcome, history: Sequence[Case]) -> Outcome:
        # To be alone stalls the card, so a crash is first tried among the others. A hang is too slow for that.
        with self._process.neighbours.alone() if outcome.kind is Kind.HANG else nullcontext():
            return outcome if self._recurs(case, outcome, history) else self._undisturbed(case, measured=True)

    def _recurs(self, case: Case, outcome: Outcome, history: Sequence[Case]) -> bool:
        """Whether any of the ways to make a failure happen at will brings it back, if only once."""
        seen = False

        def trial(other: Case, fresh: bool) -> None:
            nonlocal seen
            if fresh and not seen:
                self._process.stop()
            seen = seen or self._undisturbed(other).kind is outcome.kind

        settle(case, outcome, history, trial)
        return seen

    def _undisturbed(self, case: Case, measured: bool = False) -> Outcome:
        """A neighbour that is shrinking its own crash has one after another, so a retry may meet the next."""
        outcome = self._process.run(case, self._timeout, measured)
        with ExitStack() as held:
            for _ in range(_TRIES_ALONE):
                if not (outcome.is_fatal and self._was_disturbed()):
                    break
                held.enter_context(self._process.neighbours.alone())
                outcome = self._process.run(case, self._timeout, measured)
        return outcome

    def _was_disturbed(self) -> bool:
        """One that had trouble at the same moment may have yet to note it."""
        if not self._process.was_disturbed:
            self._process.neighbours.wait_for_present_uses()
        return self._process.was_disturbed
