"""A report answers four questions in order: is it right, what was not checked, how accurate, and which tolerance."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from .accuracy import accuracy, of_one_row
from .advice import advice
from .baseline import Losses
from .blocks import Block, Code, Section, Table, Text, counted
from .comparison import comparisons
from .notes import COUNTS, machines, notes
from .results import Conclusion, Fault, Job, Results
from .rows import edges_table, label, names, result_of, rows_table
from .terminal import conclude
from .text import as_markdown
from .tolerances import Tolerance

_MOST_FAULTS = 10  # in a terminal or a job summary
_LONGEST_ISSUE = 65_000  # characters; GitHub takes 65,536


@dataclass(frozen=True)
class Report:
    results: Results
    losses: Losses | None = None  # against a baseline
    tolerance: Tolerance | None = None  # the user's present one
    std: float = 1.0  # of the operands in the user's tests

    @property
    def conclusion(self) -> Conclusion:
        own, lost = self.results.conclusion(), self.losses or Losses()
        if own is Conclusion.FAULT or lost.accuracy:
            return Conclusion.FAULT
        return Conclusion.COULD_NOT_VERIFY if lost.coverage else own

    def to_json(self) -> str:
        if not self.losses:
            return self.results.to_json()
        return self.results.to_json(conclusion=self.conclusion.words, baseline=vars(self.losses))

    @property
    def headline(self) -> str:
        lost = self.losses or Losses()
        kinds = " AND ".join(["ACCURACY"] * bool(lost.accuracy) + ["COVERAGE"] * bool(lost.coverage))
        own = conclude(self.results)
        if kinds and self.results.conclusion() is Conclusion.VERIFIED:
            own = own.removeprefix("VERIFIED: ").replace("no", "No", 1)
        if self.losses and not lost.measured:
            own += " Accuracy could not be compared with the baseline's."
        return f"LOST {kinds} since the baseline. {own}" if kinds else own

    @cached_property
    def sections(self) -> list[Section]:
        jobs = self.results.jobs
        unchecked: list[Block] = [*notes(jobs)] or [Text("No case was refused, skipped or left out.")]
        if declared := {f"{x.target} {x.path}".strip() + f": {_limits(x)}" for x in jobs if _limits(x)}:
            unchecked.append(Section("Declared domains", [Text("Nothing outside was tried.", sorted(declared))], True))
        unchecked.append(Section("Edges reached, in cases", [edges_table(jobs)]))
        return [
            Section("Is it right?", list(self._verdict())),
            Section("What was not checked?", unchecked),
            Section("How accurate is it?", list(accuracy(jobs))),
            Section("Which tolerances should your tests use?", list(advice(jobs, self.tolerance, self.std))),
            Section("Each row in full", list(_each_row(jobs)), page_only=True),
        ]

    def _verdict(self) -> Iterator[Block]:
        jobs, faults = self.results.jobs, self.results.distinct_faults()
        yield from machines(jobs)
        if lost := self.losses:
            yield from [Text("Lost accuracy:", lost.accuracy)] * bool(lost.accuracy)
            yield from [Text("Lost coverage:", lost.coverage)] * bool(lost.coverage)
            yield Text(f"Compared with {counted(lost.compared, 'row')} of the baseline; {lost.measured} for accuracy.")
        for number, (fault, dtypes) in enumerate(faults, 1):
            blocks = [*_about(fault, dtypes), Text(f"Files: {', '.join(files_of(fault))}")]
            blocks.append(Section("Reproducer", [Code(fault.script, "python")], folded=True, page_only=True))
            pasted = Code(self.issue(fault, dtypes), "markdown")
            blocks.append(Section("Markdown for a tracker", [pasted], folded=True, page_only=True))
            yield Section(f"Fault {number}: {_title(fault)}", blocks, page_only=number > _MOST_FAULTS)
        yield from [Text(f"There are {len(faults)} faults; report.html has them all.")] * (len(faults) > _MOST_FAULTS)
        about = Text("exact, weak and unjudged are shares of the elements of the passing cases.")
        yield Section("Rows", [rows_table(jobs, in_full=True), about])
        if compared := comparisons(jobs):
            yield Section("Against another kernel", [Code("\n\n".join(compared))])

    def issue(self, fault: Fault, dtypes: list[str]) -> str:
        """Markdown for a kernel's tracker. What does not fit is left out, and it says where that is."""
        found_in = [job for job in self.results.jobs if any(x.name == fault.name for x in job.faults)]
        script = Section("Reproducer", [Code(fault.script, "python")], folded=True)
        title, about = _title(fault), [*_about(fault, dtypes), *machines(found_in)]
        elsewhere = Text(f"The reproducer is left out, for length. Attach {files_of(fault)[1]}, which has it.")
        for last in (script, elsewhere):
            if len(text := as_markdown([Section(title, [*about, last])], whole=True)) <= _LONGEST_ISSUE:
                return text
        rest = Text("So is the rest of this report. Attach results.json, which has all of it.")
        return as_markdown([Section(title, [Code(fault.message.partition("\n")[2]), elsewhere, rest])])


def files_of(fault: Fault) -> tuple[str, str, str]:
    return f"case_{fault.name}.json", f"repro_{fault.name}.py", f"issue_{fault.name}.md"


def _title(fault: Fault) -> str:
    return fault.message.partition("\n")[0]


def _about(fault: Fault, dtypes: list[str]) -> list[Block]:
    blocks: list[Block] = [Text(f"Fails when: {fault.condition}")] if fault.condition else []
    blocks += [Code(fault.message.partition("\n")[2]), *([fault.map] if fault.map else [])]
    return [*blocks, Text(f"Seen in {', '.join(dict.fromkeys(dtypes))}. The reproducer: {fault.note}.")]


def _limits(job: Job) -> str:
    limits = "; ".join(f"{name} {value}" for name, value in job.domain.items() if name != "dtypes")
    return limits.replace("'", "")


def _each_row(jobs: list[Job]) -> Iterator[Section]:
    naming = names(jobs)
    for job in jobs:
        about = f"Profile {job.profile}, seed {job.seed}: {counted(job.cases, 'case')} in {job.seconds:g} s."
        blocks: list[Block] = [Text(f"{about} {job.reason}".strip()), *of_one_row(job)]
        counts = {name: of(job) for name, of in COUNTS.items()} | {"Not tried": job.untried, "Edge": job.edges}
        for heading, own in counts.items():
            blocks.append(Table.of(sorted(own.items()), {heading: lambda pair: pair[0], "cases": lambda pair: pair[1]}))
        launches = {"Launch": lambda x: f"{x.kernel} {x.config}", "exact cases": lambda x: x.exact_cases}
        title = f"{label(naming, job)}: {result_of(job)}"
        yield Section(title, [*blocks, Table.of(job.launches, launches)], folded=True)
