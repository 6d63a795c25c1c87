"""A failing case, with all that a report of it needs."""

import re
from dataclasses import dataclass, field

from ..outcome import Kind, ModuleUse, Outcome, patience
from ..patches.interpreter import mend_scalars
from ..properties.case import Case
from ..properties.declaring import Claims
from ..properties.limits import MANY_CALLS
from ..properties.space import uses
from ..reports.measures import WrongMap
from ..targets.target import Target
from .condition import Condition, Counts, in_words

# A reproducer's own checks fail with the first, and it ends with the second if none does.
MARK = "REPRODUCED"
PASSED = "The kernel passed."


@dataclass(frozen=True)
class Finding:
    target: Target
    case: Case
    outcome: Outcome
    first_case: Case  # as the search found it
    machine: dict[str, str]
    timeout: float
    sanitizer: str = ""  # the tool that it ran under
    shrunk: bool = False  # until no move gave a simpler case
    condition: Condition | None = None
    place: str = ""  # of the wrong elements in a larger case, with its sizes
    map: WrongMap | None = None  # of the first case, since a shrunk one has too few elements to show a pattern
    akin: tuple["Finding", ...] = ()  # other shrunk cases that are taken for the same fault
    news: str = ""  # what a saved case says of it, where that is why it is reported
    needless: frozenset[Case] = frozenset()  # shrunk cases whose conditions the others cover
    counts: Counts | None = None  # once the conditions have been held against the whole row
    advice: Claims = field(default_factory=dict)  # a declaration that avoids it, under which a search has passed
    crash_names: frozenset[str] = frozenset()  # where one case has crashed under several
    has_crashed: bool = False  # though it is mostly silent
    held: frozenset[str] = frozenset()  # the sides for each value of which the kernel compiles anew
    module: ModuleUse | None = None  # if the kernel is one

    @property
    def causes(self) -> set[tuple[Kind, str]]:
        """Those that it has shown as."""
        return {self.outcome.cause, *((Kind.CRASH, name) for name in self.crash_names)}

    @property
    def is_bad_address(self) -> bool:
        return any(Outcome(*cause).is_bad_address for cause in self.causes)

    @property
    def may_have_strayed(self) -> bool:
        """Such a crash may be a silent fault's, unless 32 bits account for it."""
        return self.outcome.may_have_strayed and "past_int32" not in uses(self.case)

    @property
    def crashes_by_chance(self) -> bool:
        """At a bad address on a card, in one of many calls. Whether a like case does so too says next to nothing."""
        is_crash = self.outcome.kind is Kind.CRASH and self.is_bad_address
        return is_crash and self.machine["device"] == "cuda" and self.case.count > MANY_CALLS

    @property
    def may_stall_a_card(self) -> bool:
        """Its driver has been seen to, after a number of such crashes."""
        return self.machine["device"] == "cuda" and self.outcome.is_misaligned

    @property
    def either(self) -> list[Condition]:
        """It shows where any of these holds."""
        return [x.condition for x in (self, *self.akin) if x.condition and x.case not in self.needless]

    @property
    def in_words(self) -> str:
        return in_words(self.either, self.counts) if self.either else ""

    @property
    def formula(self) -> str:
        """For its condition and those akin to it; empty if it has none. It covers no dtype that was not tried."""
        space = self.target.space
        limit = f" and dtype in ({', '.join(space.dtypes)})" * (set(space.dtypes) < set(space.op.dtypes))
        formulas = (condition.formula for condition in self.either)
        return " or ".join(dict.fromkeys(x if re.search(r"\bdtype\b", x) else x + limit for x in formulas))

    @property
    def known_when(self) -> str:
        """What would set it aside as a known fault: its formula, unless it has failed outside that too."""
        return "" if self.counts and self.counts.failed_outside else self.formula

    @property
    def waited(self) -> float:
        """The seconds after which this case counts as hanging."""
        return patience(self.case, self.timeout, self.machine["device"], bool(self.sanitizer))

    @property
    def interpreted(self) -> bool:
        """Whether Triton's interpreter ran it. After a crash, only the repairs that it had used can tell."""
        return self.machine["device"] == "cpu" and mend_scalars.__name__ in self.outcome.repairs
