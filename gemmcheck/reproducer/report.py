"""Put a fault's report together."""

import hashlib
import re

from ..properties.values.families import SIMPLE
from ..reports.fault import Fault
from ..reports.results import Suspect
from ..triage import casefile
from ..triage.finding import Finding
from ..triage.known import ONE_CAUSE
from ..triage.message import describe, describe_briefly
from .script import scripts


def report(finding: Finding) -> Fault:
    case, outcome = finding.case, finding.outcome
    message = describe(finding)
    case_file = casefile.to_text(finding)
    return Fault(
        name=_name(finding, case_file),
        kind=outcome.kind,
        signature="; ".join(
            filter(None, (outcome.kind, outcome.where, *([finding.news] if finding.news else _traits(finding))))
        ),
        message=message,
        case=case.to_dict(),
        first_case=finding.first_case.to_dict(),
        shrunk=finding.shrunk,
        case_file=case_file,
        script=next(scripts(finding)),
        reproduced=None,
        note="not tried: the run stopped first",
        condition=finding.in_words,
        akin=[other.case.to_dict() for other in finding.akin],
        when=finding.known_when,
        map=finding.map,
        evidence=str(finding.counts or ""),
        advice=dict(finding.advice),
    )


def suspect(finding: Finding, why_no_fault: str) -> Suspect:
    outcome, case_file = finding.outcome, casefile.to_text(finding)
    what = f"a {outcome.kind}{f' ({outcome.where})' * bool(outcome.where)} in {describe_briefly(finding.case)}"
    return Suspect(_name(finding, case_file), outcome.kind, f"{what}; {why_no_fault}", case_file)


def _name(finding: Finding, case_file: str) -> str:
    target = finding.target
    words = f"{target.kernel.label.rpartition(':')[2][:40]} {target.path} {target.mode} {finding.case.dtype}"
    digest = hashlib.sha256(
        f"{case_file}{finding.outcome.where}{target.kernel.source}".encode(errors="backslashreplace")
    )
    return "_".join([*re.findall(r"[a-z0-9]+", words.lower()), digest.hexdigest()[:6]])


def _traits(finding: Finding) -> list[str]:
    """What a fault has in common with itself in another dtype, where it may start at other sizes."""
    case, condition = finding.case, finding.condition
    if finding.outcome.kind in ONE_CAUSE:
        return []
    known = sorted({subject for each in finding.either for subject in each.needs | each.bounds})
    if condition and condition.complete:
        return known
    # What was not varied may matter.
    scalars = [f"{name}={getattr(case, name)}" for name in case.spec.scalars]
    layouts = sorted({f"{operand.argument} {kind}" for operand in case.operands for kind in case.layout_kinds(operand)})
    return [*known, "simple values" if case.values in SIMPLE else case.values, *layouts, *scalars]
