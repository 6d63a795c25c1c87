"""A second try, for what another process may have caused."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from ..process.handle import InProcess, KernelProcess
from ..process.outcome import Kind, Outcome
from ..process.scarcity import OUT_OF_MEMORY
from ..properties.case import Case
from .settle import settle

# Once so many cases have run out of memory even alone, the others are not held up for more.
_MOST_HOPELESS = 2


class Blame:
    def __init__(self, process: KernelProcess | InProcess, timeout: float) -> None:
        self._process, self._timeout = process, timeout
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

        def trial(other: Case, fresh: bool) -> Outcome | None:
            if fresh:
                process.stop()
            again = process.run(other, self._timeout)
            return again if again.is_fatal else None

        before, self.unsettled = self.unsettled, f"a {outcome.kind} with {case.describe_sizes()} was not followed up"
        if not process.was_disturbed:
            process.neighbours.wait_for_present_uses()
        # Another's crash is over in a moment, so one that recurs at will is the kernel's, and nobody need wait for
        # that. Another's hang lasts, and so may the next.
        disturbed = process.was_disturbed
        with process.neighbours.alone() if disturbed and outcome.kind is Kind.HANG else nullcontext():
            if not disturbed or settle(case, outcome, history, trial):
                self._own.add(outcome.cause)
                again = outcome
            else:
                again = process.run(case, self._timeout, measured=True)
        self.unsettled = before
        hazard = f"a {outcome.kind} while another process on the card had crashed or hung, and none after that"
        return replace(again, hazard=again.hazard or hazard) if again.is_pass else again
