"""Judge the passes inside a condition: the values of a case may have hidden its fault."""

from ...outcome import Kind
from ...properties.case import Case
from ...properties.moves.sizing import with_a_product
from ...properties.values.families import NON_FINITE
from ..condition import Condition
from .luck import repeating, without_repeats
from .tried import Tried


class Hiding:
    """If the explainer `learns`, it tries each pass again with other values."""

    def __init__(self, tried: Tried, kind: Kind, *, learns: bool) -> None:
        self._tried, self._strays, self._learns = tried, kind is Kind.STRAY_WRITE, learns
        self._shown_again: set[Case] = set()

    def hid_it(self, passed: Case) -> bool:
        """Whether a case has failed with other values."""
        if not self.values_may_hide(passed):
            return False
        trial = self._retried(passed)
        return trial in self._shown_again or bool(self._tried.fails.get(trial)) or self.repeats_hid_it(trial)

    def is_in_doubt(self, passed: Case) -> bool:
        """Whether other values have yet to show what a pass is worth. Behind an activation, few show every fault."""
        if not (self._tried.by_luck and passed.spec.by_intervals and self._learns) or self.hid_it(passed):
            return False
        return self._tried.fails.get(self._retried(passed)) is None

    def values_may_hide(self, case: Case) -> bool:
        """A stray NaN may have the very bits of the poison that it lands on."""
        return self._tried.by_luck or (self._strays and case.values in NON_FINITE)

    def repeats_hid_it(self, case: Case) -> bool:
        """Unless no broadcast operand of that name has failed: then the kernel may well treat those apart."""
        own = repeating(case)
        return bool(
            self._tried.by_luck
            and own
            and own <= self._tried.failed_repeating
            and self._tried.fails.get(without_repeats(case))
        )

    def try_without_repeats(self, fitted: Condition) -> None:
        """Each pass that a broadcast operand may account for."""
        passed = (
            x for x, failed in self._tried.fails.items() if failed is False and self._tried.by_luck and repeating(x)
        )
        inside = (x for x in map(without_repeats, passed) if x not in self._tried.fails and fitted.holds(x))
        self._tried.note(self._tried.verdicts(x for x in inside if self._tried.prober.may_try(x)))

    def not_hidden(self, passed: list[Case], fitted: Condition) -> list[Case]:
        """Cases of the run that passed inside the condition are given other values, for as long as all then fail."""
        width = 2 * self._tried.thrift.width
        for at in range(0, len(passed), width):
            some = passed[at : at + width]
            trials = [self._retried(x) for x in some if self.values_may_hide(x) and not self.hid_it(x)]
            verdicts = self._tried.verdicts(x for x in trials if self._may_retry(x))
            # More failures inside the condition would only slow the fitting.
            self._shown_again |= {x for x, failed in verdicts.items() if failed and at}
            self._tried.note({x: failed for x, failed in verdicts.items() if not (failed and at)})
            self.try_without_repeats(fitted)
            if left := [x for x in some if not (self.hid_it(x) or self.is_in_doubt(x))]:
                return left
        return []

    def _may_retry(self, case: Case) -> bool:
        return self._tried.prober.may_try(case) if case.spec.by_intervals else self._tried.is_affordable(case, 16)

    def _retried(self, passed: Case) -> Case:
        return self._tried.as_a_trial(with_a_product(passed, self._tried.space))
