"""What the searches came to, from their folders alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

from gemmcheck.reports.fault import Fault
from gemmcheck.reports.results import Conclusion, Results
from gemmcheck.reports.sections.notes import machines

from ..figure import Figure
from .plan import Plan, Search


@dataclass(frozen=True)
class Ended:
    search: Search
    results: Results

    @classmethod
    def read(cls, search: Search, out: Path) -> "Ended":
        try:
            return cls(search, Results.read(out / search.name / "results.json"))
        except (OSError, ValueError) as error:
            return cls(search, Results([], unfinished=[str(error)]))

    @property
    def faults(self) -> list[Fault]:
        return [fault for job in self.results.jobs for fault in job.faults]

    def issue(self, fault: Fault) -> str:
        return f"{self.search.name}/issue_{fault.name}.md"


def figures(plan: Plan, ended: list[Ended]) -> list[Figure]:
    targets = {x.search.target: [y for y in ended if y.search.target == x.search.target] for x in ended}
    unsettled = [target for target, own in targets.items() if not _is_settled(own)]
    missed = [
        expected.name
        for expected in plan.expected
        if not any(expected.is_shown_by(fault) for x in targets[expected.target] for fault in x.faults)
    ]
    false = [x.issue(fault) for x in ended for fault in x.faults if fault.reproduced is False]
    count = sum(len(x.faults) for x in ended)
    return [
        _none("With neither a pass nor a confirmed fault", unsettled, f"of {len(targets)} targets"),
        _none("Not found", missed, f"of {len(plan.expected)} expected faults"),
        _none("With a reproducer that did not fail", false, f"of {count} faults"),
    ]


def _is_settled(own: list[Ended]) -> bool:
    confirmed = any(fault.reproduced for x in own for fault in x.faults)
    return confirmed or all(x.results.conclusion() is Conclusion.VERIFIED for x in own)


def _none(name: str, which: list[str], unit: str) -> Figure:
    return Figure(name, len(which), unit, "; ".join(which), most=0)


def describe(ended: list[Ended]) -> Iterator[str]:
    rows = []
    for x in ended:
        jobs = x.results.jobs
        counts = sum(job.cases for job in jobs), len(x.faults), sum(len(job.suspects) for job in jobs)
        rows.append((x.search.name, x.results.conclusion().words if jobs else "no results", *counts))
    yield tabulate(rows, ("search", "conclusion", "cases", "faults", "unconfirmed"))
    for x in ended:
        yield from (f"{x.issue(fault)}: {fault.kind}; {fault.condition or 'no condition'}" for fault in x.faults)
    yield from (line.text for line in machines([job for x in ended for job in x.results.jobs]))
