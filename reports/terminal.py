"""The progress of a run, and its closing summary, for a terminal."""

from collections.abc import Iterable
from pathlib import Path

from .blocks import Block, Code, Text, counted, printable, some
from .comparison import comparisons
from .notes import machines, notes
from .results import Conclusion, Fault, Job, Results, Status
from .rows import rows_table
from .text import as_terminal


def summary(results: Results, out: Path, *, with_faults: bool = True) -> str:
    """The closing report: the faults, the table, what the table cannot say, and the conclusion."""
    jobs, faults = results.jobs, Code(describe_faults(results, out) if with_faults else "")
    more: list[Block] = [*map(Code, comparisons(jobs)), *notes(jobs, out), *machines(jobs)]
    return as_terminal([faults, rows_table(jobs), *more, Text(conclude(results))])


def where_to_look(out: Path) -> str:
    return f"Accuracy and tolerances: {out / 'report.html'}, or gemmcheck report {out / 'results.json'}"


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


def conclude(results: Results) -> str:
    cases = sum(job.cases for job in results.jobs)
    short = results.shortfalls()
    rows = [f"{len(short)} of {len(results.jobs)} rows are not verified"] * bool(short)
    lacking = "; ".join([*rows, *results.gaps()])
    match results.conclusion():
        case Conclusion.FAULT:
            faults = counted(len(results.distinct_faults()), "fault")
            return f"FAULT: {faults} in {counted(cases, 'case')}{f'; {lacking}' if lacking else ''}."
        case Conclusion.COULD_NOT_VERIFY:
            return f"COULD NOT VERIFY: {lacking or 'no kernel was checked'}."
    passed = sum(job.status is Status.VERIFIED for job in results.jobs)
    if not passed:
        return "NOTHING TO CHECK in this shard: merge it with the others for a verdict."
    rest = len(results.jobs) - passed
    aside = f"; {counted(rest, 'row')} skipped or refused" if rest else ""
    if suspects := sum(len(job.suspects) for job in results.jobs):
        aside += f"; {counted(suspects, 'failure')} seen but not confirmed"
    known = sum(bool(saved.reason) for job in results.jobs for saved in job.saved)
    outside = f", outside {counted(known, 'known fault')}" if known else ""
    outside += ", inside a learned domain" * any(job.learned for job in results.jobs)
    outside += "".join(f", in shard {x.index} of {x.count}" for x in results.shards if not results.merged)
    return f"VERIFIED: no fault in {counted(cases, 'case')}{outside}{aside}."


def progress(jobs: Iterable[Job], seconds: float) -> str:
    results = Results(list(jobs))
    done = sum(job.finished for job in results.jobs)
    running = [f"{job.title} {job.cases}/{job.planned}" for job in results.jobs if job.status is Status.RUNNING]
    counts = (
        counted(sum(job.cases for job in results.jobs), "case"),
        counted(sum(job.compilations for job in results.jobs), "compilation"),
        counted(len(results.distinct_faults()), "fault"),
    )
    now = f"; running {some(running)}" if running else ""
    return printable(f"[{seconds:4.0f} s] {done}/{len(results.jobs)} done, {', '.join(counts)}{now}")
