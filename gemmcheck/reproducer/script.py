"""Write a fault's reproducer, in each form that may show it."""

import re
from collections.abc import Iterator

from ..host import sanitizer
from ..outcome import Kind
from ..reports.blocks import printable
from ..reports.sections.notes import describe_machine
from ..triage.finding import Finding
from .full import full_script
from .short import short_scripts

_MOST_SAID = 200
_HEADING = re.compile(r"(#.*\n)*")


def scripts(finding: Finding) -> Iterator[str]:
    """Shortest first, from the first that has all that the case is known to need."""
    yield from (_heading(finding) + code for code in short_scripts(finding))
    yield _heading(finding) + full_script(finding)


def with_heading(script: str, finding: Finding) -> str:
    """The same code, under what is known of its fault by now."""
    return _HEADING.sub(lambda _: _heading(finding), script, count=1)


def _heading(finding: Finding) -> str:
    target, outcome = finding.target, finding.outcome
    subject = " ".join(filter(None, (target.kernel.label, target.path, target.mode)))
    when = f"Fails when: {finding.in_words}. " if finding.in_words else ""
    lines = [f"{outcome.kind.capitalize()} in {subject}: {_problem(finding)}".removesuffix(": ")]
    lines += [f"{when}Found by gemmcheck on {describe_machine(finding.machine)}."]
    if finding.sanitizer:
        variables = [f"{name}={value}" for name, value in sanitizer.ENVIRONMENT.items()]
        lines += [f"Run it as: {' '.join([*variables, *sanitizer.arguments(finding.sanitizer)])} python THIS_FILE"]
    # Python would take a "coding:" in the first two lines for the file's encoding.
    return "".join(f"# {re.sub('(?<=coding)(?=[:=])', ' ', printable(line, keep=''))}\n" for line in lines)


def _problem(finding: Finding) -> str:
    outcome = finding.outcome
    if outcome.kind is Kind.HANG:
        return f"the call had not returned after {finding.waited:g} s"
    if outcome.kind is Kind.WRONG_VALUE and outcome.verdict and outcome.verdict.mismatch:
        return outcome.verdict.mismatch.first[0].within(outcome.verdict.mismatch.name)
    said = outcome.detail.strip().partition("\n")[0]
    return said if len(said) <= _MOST_SAID else f"{said[:_MOST_SAID]}…"
