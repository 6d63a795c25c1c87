"""Run another kernel on the cases of a row, and say where the two differ and which is nearer the truth."""

import math
import time
from collections.abc import Callable

from ...elements import Elements
from ...outcome import Kind, Outcome
from ...properties.case import Case
from ...properties.edges import edges
from ...properties.space import Space
from ...reports.results import Comparison
from ...triage.message import describe_briefly
from ...triage.shrink import shrink

SAME, DIFFERENT = "the same bits", "other bits, both within the bound"
_MOST_FATAL = 8
# With fewer cases that differ, what they share is chance.
_FEWEST_FOR_A_PATTERN = 8


class Comparer:
    """`record` is kept up to date."""

    def __init__(self, record: Comparison) -> None:
        self._record = record
        self._smallest: dict[str, Case] = {}
        self._edges_of_differing: frozenset[str] | None = None
        self._edges_of_all: frozenset[str] | None = None
        self._log_ratios: list[float] = []
        self._fatal = 0

    def add(self, case: Case, ours: Outcome, theirs: Outcome) -> None:
        record = self._record
        if ours.kind is Kind.SKIP or record.note:
            return
        self._fatal += theirs.is_fatal
        if self._fatal >= _MOST_FATAL:
            record.note = f"the comparison stopped when the other kernel had crashed or hung {_MOST_FATAL} times"
        if not (relation := _relation(ours, theirs)):
            return
        record.cases[relation] = record.cases.get(relation, 0) + 1
        if relation != SAME and case.elements <= self._smallest.get(relation, case).elements:
            self._keep(relation, case, ours, theirs)
        if ours.elements and theirs.elements and not case.empty:
            self._edges_of_all = edges(case) & (edges(case) if self._edges_of_all is None else self._edges_of_all)
            if ours.elements.differing(theirs.elements).any():
                self._compare_errors(case, ours.elements, theirs.elements)

    def shrink(self, space: Space, seconds: float, run_both: Callable[[Case], tuple[Outcome, Outcome]]) -> None:
        """The example of each way to differ. Faults of the row's own kernel have reports of their own."""
        for relation in [name for name in self._smallest if name not in ("only this one is wrong", "both are wrong")]:
            deadline = time.monotonic() + seconds

            def still(case: Case, _: object, relation: str = relation, deadline: float = deadline) -> bool:
                if time.monotonic() > deadline or not case.fits:
                    return False
                ours, theirs = run_both(case)
                return _relation(ours, theirs) == relation and self._keep(relation, case, ours, theirs)

            for _ in shrink(self._smallest[relation], space, still):
                pass

    def _keep(self, relation: str, case: Case, ours: Outcome, theirs: Outcome) -> bool:
        self._smallest[relation] = case
        if relation == DIFFERENT and ours.elements and theirs.elements:
            at = int(ours.elements.differing(theirs.elements).argmax())
            mine, other, true = ours.elements.got[at], theirs.elements.got[at], ours.elements.reference[at]
            what = f"an element is {mine:.9g} here and {other:.9g} there; fp64 gives {true:.12g}"
        else:
            telling = ours if theirs.is_pass else theirs
            what = f"{telling.kind}: {' '.join(telling.detail.split(chr(10))[:2]).strip()}".removesuffix(": ")
        self._record.examples[relation] = {"case": case.to_dict(), "text": f"{describe_briefly(case)}: {what}"}
        return True

    def _compare_errors(self, case: Case, ours: Elements, theirs: Elements) -> None:
        record = self._record
        self._edges_of_differing = edges(case) & (
            edges(case) if self._edges_of_differing is None else self._edges_of_differing
        )
        record.families = sorted({*record.families, case.values})
        here, there = ours.errors_beside(theirs)
        record.nearer += here < there
        record.further += here > there
        if 0 < min(here, there) <= max(here, there) < math.inf:
            self._log_ratios.append(math.log(here) - math.log(there))
            record.error_ratio = math.exp(sum(self._log_ratios) / len(self._log_ratios))
        if record.nearer + record.further >= _FEWEST_FOR_A_PATTERN:
            record.only_with = sorted(self._edges_of_differing - (self._edges_of_all or set()) - {"calls: once"})


def _relation(ours: Outcome, theirs: Outcome) -> str:
    """Empty if the case says nothing of the two."""
    refused = [outcome.is_refusal for outcome in (ours, theirs)]
    if all(refused) or Kind.SKIP in (ours.kind, theirs.kind):
        return ""
    if any(refused):
        return f"only {'this one' if refused[0] else 'the other'} refuses"
    if ours.is_fault or theirs.is_fault:
        which = "both are" if ours.is_fault and theirs.is_fault else "only this one is" if ours.is_fault else ""
        return f"{which or 'only the other is'} wrong"
    if not (ours.elements and theirs.elements and len(ours.elements.got)):
        return ""
    return DIFFERENT if ours.elements.differing(theirs.elements).any() else SAME
