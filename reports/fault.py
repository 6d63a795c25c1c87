"""A fault as results hold it, and the one that speaks for its copies in several dtypes."""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

from .blocks import grouped
from .dtype_clauses import given_dtypes, tied_to_dtypes
from .files import as_text
from .harm import Harm, harm
from .measures import WrongMap
from .messages import row_of, with_row

NO_CONDITION = "no condition is known"


@dataclass
class Fault:
    name: str  # the files are case_NAME.json and repro_NAME.py
    kind: str
    signature: str  # equal for faults that are taken to be the same
    message: str
    case: dict[str, Any]
    first_case: dict[str, Any]
    shrunk: bool
    case_file: str
    script: str
    reproduced: bool | None  # by the script, in a fresh process; None if it was not run
    note: str
    condition: str = ""  # under which it shows, from varying each part of the shrunk case
    akin: list[dict[str, Any]] = field(default_factory=list)  # other shrunk cases that are taken for the same fault
    when: str = ""  # the condition as a formula, for a known fault
    map: WrongMap | None = None
    evidence: str = ""  # how the cases of its row stand to the condition
    advice: dict[str, Any] = field(default_factory=dict)  # a declaration that avoids it, under which a search passed
    provisional: bool = False  # it is still being followed up, and may turn out to be a side of another

    @property
    def harm(self) -> Harm:
        shrunk = self.shrunk or "2³¹" in self.condition
        return harm(self.kind, (self.case, *self.akin), shrunk=shrunk, rounds="precision" in self.advice)

    def may_be(self, explained: "Fault") -> bool:
        """Until a fault is explained, its signature has the traits of its case, and not yet those of its sizes."""
        has_its_traits = {*explained.signature.split("; ")} <= {*self.signature.split("; ")}
        return has_its_traits or (self.kind == explained.kind == "wrong value" and not self.when)


def without_what_is_free(condition: str) -> str:
    """Of "K > 64; any layout", the first part."""
    return re.sub(r"; any [^(]*?(?= \(|$)", "", condition)


def _with_each_condition(chosen: Fault, found: list[tuple[Fault, str]]) -> Fault:
    """Where the dtypes differ in their conditions, each has a line."""
    if len({without_what_is_free(fault.condition) for fault, _ in found}) == 1:
        return chosen
    alike = grouped(found, lambda x: given_dtypes(without_what_is_free(x[0].condition), [x[1]]) or NO_CONDITION)
    lines = "\n".join(f"in {', '.join(dict.fromkeys(x for _, x in own))}: {text}" for text, own in alike.items())
    message = with_row(chosen.message, "fails when", lines)
    if evidence := row_of(message, "evidence"):
        message = with_row(message, "evidence", f"in {next(x for fault, x in found if fault is chosen)}: {evidence}")
    return replace(chosen, condition=lines if len(alike) > 1 else next(iter(alike)), message=message)


def representative(found: list[tuple[Fault, str]]) -> Fault:
    """The clearest of those that do most harm, with a formula that covers each in the dtype that it comes with."""
    faults = [fault for fault, _ in found]
    chosen = _with_each_condition(min(faults, key=_clarity), found)
    when = tied_to_dtypes((fault.when, dtype) for fault, dtype in found)
    if not when:
        return chosen
    document = json.loads(chosen.case_file)
    document["found"]["when"] = when
    document["passed"] = [case for fault in faults for case in json.loads(fault.case_file).get("passed", ())]
    return replace(chosen, when=when, case_file=as_text(document))


def _clarity(fault: Fault) -> tuple[object, ...]:
    return fault.harm.rank, not fault.reproduced, not fault.shrunk, len(fault.script), fault.name
