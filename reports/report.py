"""A report opens on the faults, then a grid of what ran, then tolerances to paste. The rest is folded away."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .baseline import Losses
from .blocks import Block, Code, Section, Text, counted
from .fault import Fault
from .results import Conclusion, Job, Results
from .sections.accuracy import accuracy
from .sections.advice import advice
from .sections.briefs import circumstances, example, subject_of
from .sections.comparison import comparisons
from .sections.declarations import declarations
from .sections.notes import machines, notes
from .sections.rows import edges_table, grid, rows_table
from .terminal import conclude
from .text import as_markdown
from .tolerances import Tolerance

_MOST_FAULTS = 10  # in a terminal or a job summary
_LONGEST_ISSUE = 65_000  # characters; GitHub takes 65,536
_COLUMNS = Text(
    "What the columns mean:",
    [
        "exact cases: passing cases in which some element had just one right value, other than zero.",
        "weak, unjudged: the shares of elements for which passing says little, and for which right kernels differ.",
        "error/limit: the largest error in a passing case, over the most that is allowed. Over 1 is a fault.",
    ],
)


@dataclass(frozen=True)
class Report:
    results: Results
    losses: Losses | None = None  # against a baseline
    tolerance: Tolerance | None = None  # the user's present one
    std: float = 1.0  # of the operands in the user's tests
    folder: Path | None = None  # that has the faults' files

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
        compared = comparisons(jobs)
        return [
            Section("Faults", list(self._faults())),
            Section("What was checked", [grid(jobs), *machines(jobs), *self._against_the_baseline()]),
            *[Section("Against another kernel", [Code("\n\n".join(compared))])] * bool(compared),
            Section("Tolerances for your own tests", list(advice(jobs, self.tolerance, self.std))),
            Section("What was not checked", unchecked, folded=True),
            Section("Accuracy", list(accuracy(jobs)), folded=True),
            Section("Each row", [rows_table(jobs, in_full=True), _COLUMNS], folded=True),
        ]

    def _against_the_baseline(self) -> Iterator[Block]:
        if lost := self.losses:
            yield from [Text("Lost accuracy:", lost.accuracy)] * bool(lost.accuracy)
            yield from [Text("Lost coverage:", lost.coverage)] * bool(lost.coverage)
            yield Text(f"Compared with {counted(lost.compared, 'row')} of the baseline; {lost.measured} for accuracy.")

    def _faults(self) -> Iterator[Block]:
        faults = self.results.distinct_faults()
        yield from [Text("None was found.")] * (not faults)
        for number, (fault, dtypes) in enumerate(faults, 1):
            blocks: list[Block] = [Text(f"{subject_of(fault)}, {circumstances(fault, dtypes)}."), Text(example(fault))]
            files = Text(f"Files: {', '.join(files_of(fault))}")
            blocks.append(Section("Details", [*_about(fault), files], folded=True))
            blocks.append(Section("Reproducer", [Code(fault.script, "python")], folded=True, page_only=True))
            pasted = Code(self.issue(fault, dtypes), "markdown")
            blocks.append(Section("Markdown for a tracker", [pasted], folded=True, page_only=True))
            yield Section(f"Fault {number}: {fault.harm.words}", blocks, page_only=number > _MOST_FAULTS)
        yield from [Text(f"There are {len(faults)} faults; report.html has them all.")] * (len(faults) > _MOST_FAULTS)
        if declared := [block for each in declarations(self.results) for block in each.blocks()]:
            yield Section("What to declare, for input that the kernel is not meant for", declared, folded=True)

    def issue(self, fault: Fault, dtypes: list[str]) -> str:
        """Markdown for a kernel's tracker. What does not fit is left out, and it says where that is."""
        found_in = [job for job in self.results.jobs if any(x.name == fault.name for x in job.faults)]
        script = Section("Reproducer", [Code(fault.script, "python")], folded=True)
        title = fault.message.partition("\n")[0]
        about = [Text(f"{fault.harm.words} {circumstances(fault, dtypes)}."), *_about(fault), *machines(found_in)]
        elsewhere = Text(f"The reproducer is left out, for length. Attach {files_of(fault)[1]}, which has it.")
        for last in (script, elsewhere):
            if len(text := as_markdown([Section(title, [*about, last])], whole=True)) <= _LONGEST_ISSUE:
                return text
        rest = Text("So is the rest of this report. Attach results.json, which has all of it.")
        return as_markdown([Section(title, [Code(fault.message.partition("\n")[2]), elsewhere, rest])])


def files_of(fault: Fault) -> tuple[str, str, str]:
    return f"case_{fault.name}.json", f"repro_{fault.name}.py", f"issue_{fault.name}.md"


def _about(fault: Fault) -> list[Block]:
    blocks: list[Block] = [Code(fault.message.partition("\n")[2]), *([fault.map] if fault.map else [])]
    return [*blocks, Text(f"The reproducer: {fault.note}.")]


def _limits(job: Job) -> str:
    limits = "; ".join(f"{name} {value}" for name, value in job.domain.items() if name != "dtypes")
    return limits.replace("'", "")
