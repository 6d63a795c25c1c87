"""Results as text for a terminal."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from tabulate import tabulate

from .comparison import comparisons
from .results import Conclusion, Fault, Job, Replayed, Results, Status

_LISTED = 8
_HEADINGS = {Status.SKIPPED: "Skipped", Status.REFUSED: "Refused", Status.UNVERIFIED: "Not verified"}

_CPU_LIMITS = (
    "No GPU was used; Triton kernels ran under its interpreter. That leaves unchecked: the compiled code, "
    "tensor-core sums, the TMA hardware, alignment faults, shared-memory limits, "
    "races, streams, graphs and dependent launches."
)


def printable(text: str) -> str:
    """Text from a kernel or a user, with whatever could steer a terminal spelled out."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def summary(results: Results, out: Path, *, with_faults: bool = True) -> str:
    """The closing report: the faults, the table, what the table cannot say, and the conclusion."""
    parts = [describe_faults(results, out)] if with_faults else []
    parts += [table(results.jobs), *comparisons(results.jobs), *notes(results.jobs), conclude(results)]
    return printable("\n\n".join(filter(None, parts)))


def describe_faults(results: Results, out: Path) -> str:
    builtin = {fault.name for job in results.jobs for fault in job.faults if job.path}
    return "\n\n".join(_describe(x, dtypes, out, x.name in builtin) for x, dtypes in results.distinct_faults())


def _describe(fault: Fault, dtypes: list[str], out: Path, builtin: bool) -> str:
    others = [dtype for dtype in dict.fromkeys(dtypes) if dtype != fault.case["dtype"]]
    lines = [fault.message]
    lines += [f"  also in:     {', '.join(others)}"] if others else []
    lines += [f"  replay:      gemmcheck replay {out / f'case_{fault.name}.json'}"]
    lines += [f"  reproducer:  {out / f'repro_{fault.name}.py'} ({fault.note})"]
    if fault.when and not builtin:
        lines += [f"  to accept:   gemmcheck save {out / f'case_{fault.name}.json'} --known REASON --link URL"]
    return "\n".join(lines)


def table(jobs: list[Job]) -> str:
    columns: dict[str, Callable[[Job], object]] = {
        "target": lambda job: "" if job.target == job.op else printable(job.target),
        "op": lambda job: job.op.partition("+")[0],
        "path": lambda job: job.path,
        "mode": lambda job: job.mode,
        "dtype": lambda job: job.dtype,
        "to": lambda job: " ".join(sorted(edge.split()[1] for edge in job.edges if edge.startswith("output: "))),
        "result": lambda job: "FAULT" if job.faults else job.status if job.finished else "unfinished",
        "cases": lambda job: job.cases,
        "exact": lambda job: job.exact_cases,
        "failed": lambda job: job.failed or "",
        "refused": lambda job: job.refused or "",
        "weak": lambda job: _share(job, "weak"),
        "unjudged": lambda job: _share(job, "unjudged"),
        "bound used": lambda job: f"{job.bound_used:.2f}" if job.passed else "",
        "configs": lambda job: sum(launch.exact_cases > 0 for launch in job.launches) or "",
        "PTX": lambda job: " ".join(
            name for name in ("tma", "wgmma") if any(getattr(launch, name) for launch in job.launches)
        ),
    }
    cells = {name: [str(cell(job)) for job in jobs] for name, cell in columns.items()}
    shown = {name: column for name, column in cells.items() if any(column)}
    align = [
        "right" if all(set(cell) <= set("<0123456789.%") for cell in column) else "left" for column in shown.values()
    ]
    return tabulate(shown, headers="keys", disable_numparse=True, colalign=align)


def _share(job: Job, kind: str) -> str:
    count = job.elements.get(kind, 0)
    share = f"{count / sum(job.elements.values()):.1%}" if count else ""
    return "<0.1%" if share == "0.0%" else share


def notes(jobs: list[Job]) -> list[str]:
    found = []
    for heading, counts in (
        ("Refused by the kernel", lambda job: job.refusals),
        ("Hazards", lambda job: job.hazards),
        ("Cases skipped", lambda job: job.skips),
    ):
        total = sum((Counter(counts(job)) for job in jobs), Counter[str]())
        lines = [f"{count:>6} × {reason}" for reason, count in total.most_common()]
        found += _section(heading, lines)

    most: dict[str, int] = {}
    for job in jobs:
        most |= {reason: max(count, most.get(reason, 0)) for reason, count in job.untried.items()}
    found += _section("Not tried, at most in a row", [f"{count:>6} × {reason}" for reason, count in most.items()])
    found += _saved_cases(jobs)
    learned = defaultdict(list)
    for job in (job for job in jobs if job.learned):
        learned[job.learned].append(job.title)
    for flags, rows in learned.items():
        found.append(f"Searched inside what the kernel was seen to accept ({_some(rows)}). To declare it:\n  {flags}")
    if declared := sorted({name for job in jobs for name in job.precision}):
        found.append(f"Judged with less than the default precision, as declared: {', '.join(declared)}.")
    if tools := sorted({job.sanitizer for job in jobs} - {""}):
        found.append(f"Ran under compute-sanitizer's {', '.join(tools)}, and so with no graphs and no probes of scale.")

    titles = defaultdict(list)
    for job in jobs:
        if job.reason:
            titles[f"{_HEADINGS.get(job.status, 'Note')}: {job.reason}"].append(job.title)
    for reason, affected in titles.items():
        found.append(f"{reason}\n  ({_some(affected)})")

    machines = [job.machine for job in jobs if job.machine]
    if any(machine["device"] == "cpu" for machine in machines):
        found.append(_CPU_LIMITS)
    return found + [f"Ran on {text}." for text in dict.fromkeys(map(describe_machine, machines))]


def _saved_cases(jobs: list[Job]) -> list[str]:
    saved = [each for job in jobs for each in job.saved]
    states = {Replayed.KNOWN: "still fails", Replayed.GONE: "GONE", Replayed.SKIPPED: "not replayed"}
    known = [
        f"  {x.when}: {' '.join(filter(None, (x.reason, x.link)))}\n    {x.file} {states[x.state]} ({x.note})"
        for x in saved
        if x.reason
    ]
    found = ["\n".join(["Known faults, not searched:", *known])] if known else []
    if tests := [x for x in saved if not x.reason]:
        passed = sum(x.state is Replayed.PASSES for x in tests)
        lines = [f"  {x.file} {states.get(x.state, x.state)}: {x.note}" for x in tests if x.note]
        found.append("\n".join([f"Saved cases: {passed} of {len(tests)} pass.", *lines]))
    return found


def _section(heading: str, lines: list[str]) -> list[str]:
    more = [f"  and {len(lines) - _LISTED} more in results.json"] if len(lines) > _LISTED else []
    return ["\n".join([f"{heading}:", *lines[:_LISTED], *more])] if lines else []


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def describe_machine(machine: dict[str, str]) -> str:
    versions = [f"{name} {value}" for name, value in machine.items() if name not in ("device", "card")]
    return ", ".join([machine["card"], *versions])


def conclude(results: Results) -> str:
    cases = sum(job.cases for job in results.jobs)
    short = results.shortfalls()
    lacking = f"{len(short)} of {len(results.jobs)} rows are not verified"
    match results.conclusion():
        case Conclusion.FAULT:
            faults = counted(len(results.distinct_faults()), "fault")
            return f"FAULT: {faults} in {counted(cases, 'case')}{f'; {lacking}' if short else ''}."
        case Conclusion.COULD_NOT_VERIFY:
            return f"COULD NOT VERIFY: {lacking}."
    passed = sum(job.status is Status.VERIFIED for job in results.jobs)
    rest = len(results.jobs) - passed
    aside = f"; {counted(rest, 'row')} skipped or refused" if rest else ""
    known = sum(bool(saved.reason) for job in results.jobs for saved in job.saved)
    outside = f", outside {counted(known, 'known fault')}" if known else ""
    return f"VERIFIED: no fault in {counted(cases, 'case')}{outside}{aside}."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def progress(jobs: Iterable[Job], seconds: float) -> str:
    results = Results(list(jobs))
    done = sum(job.finished for job in results.jobs)
    running = [f"{job.title} {job.cases}/{job.planned}" for job in results.jobs if job.status is Status.RUNNING]
    counts = (
        counted(sum(job.cases for job in results.jobs), "case"),
        counted(sum(job.compilations for job in results.jobs), "compilation"),
        counted(len(results.distinct_faults()), "fault"),
    )
    now = f"; running {_some(running)}" if running else ""
    return printable(f"[{seconds:4.0f} s] {done}/{len(results.jobs)} done, {', '.join(counts)}{now}")
