"""A run's closing summary, for a terminal."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from statistics import mean

from .blocks import Block, Code, counted
from .fault import Fault
from .messages import as_rows
from .results import Conclusion, Job, Results, Status
from .screen import last_screen
from .sections.comparison import comparisons
from .sections.notes import machines, notes
from .sections.rows import rows_table
from .text import as_terminal


def summary(results: Results, out: Path, *, with_faults: bool = True) -> str:
    """The closing report: each fault in full, the table, what the table cannot say, and the last screen."""
    jobs = results.jobs
    faults = enumerate(results.distinct_faults() if with_faults else (), 1)
    details = [Code(f"Fault {number}: {_describe(results, *fault, out)}") for number, fault in faults]
    more: list[Block] = [*map(Code, comparisons(jobs)), *notes(jobs, out), *machines(jobs)]
    return as_terminal([*details, rows_table(jobs), *more, Code(last_screen(results, conclude(results), out))])


def where_to_look(results: Results, out: Path) -> str:
    advises = not results.jobs or any(job.is_one_product for job in results.jobs)
    return f"The full report{', with tolerances for your own tests' * advises}: {out / 'report.html'}"


def _describe(results: Results, fault: Fault, dtypes: list[str], out: Path) -> str:
    case_file = out / f"case_{fault.name}.json"
    rows = {
        "also in": ", ".join(dtype for dtype in dict.fromkeys(dtypes) if dtype != fault.case["dtype"]),
        "replay": f"gemmcheck replay {case_file}",
        "reproducer": f"{out / f'repro_{fault.name}.py'} ({fault.note})",
        "to accept": f"gemmcheck save {case_file} --known REASON --link URL" * results.can_accept(fault),
    }
    return f"{fault.message}\n{as_rows(rows.items())}"


def conclude(results: Results) -> str:
    jobs, short = results.jobs, results.shortfalls()
    cases = counted(sum(job.cases for job in jobs), "case")
    rows = [f"{len(short)} of {len(jobs)} rows are not verified"] * bool(short)
    lacking = [*rows, *results.gaps()]
    needed = max((job.budget_needed for job in short), default=0)
    plan = [*_share_of_the_plan(results), *[f"the whole needs a budget of about {needed:.0f} s"] * bool(needed)]
    match results.conclusion():
        case Conclusion.FAULT:
            faults = counted(len(results.distinct_faults()), "fault")
            return f"FAULT: {'; '.join([f'{faults} in {cases}', *lacking, *plan])}."
        case Conclusion.COULD_NOT_VERIFY:
            return f"COULD NOT VERIFY: {'; '.join([*(lacking or ['no kernel was checked']), *plan])}."
    if not any(job.status is Status.VERIFIED for job in jobs):
        return "NOTHING TO CHECK in this shard: merge it with the others for a verdict."
    known = sum(bool(saved.reason) for job in jobs for saved in job.saved)
    outside = f", outside {counted(known, 'known fault')}" if known else ""
    outside += ", inside a learned domain" * any(job.learned for job in jobs)
    outside += "".join(f", in shard {x.index} of {x.count}" for x in results.shards if not results.merged)
    return f"VERIFIED: {'; '.join([f'no fault in {cases}{outside}', *plan, *_limits_of_a_pass(jobs)])}."


def _share_of_the_plan(results: Results) -> list[str]:
    """Each row counts alike, since one that has not begun does not know its plan. One with no search has none."""
    searched = [job for job in results.jobs if job.status not in (Status.SKIPPED, Status.REFUSED, Status.KNOWN)]
    whose = "these rows'" if results.gaps() or results.is_a_part else "the"
    shares = [Fraction(job.done, job.planned) for job in searched if job.planned]
    return [f"{_percent(*mean(shares).as_integer_ratio())} of {whose} plan ran"] if shares else []


def _limits_of_a_pass(jobs: list[Job]) -> Iterator[str]:
    several = len({job.subject for job in jobs}) > 1
    for status, words in ((Status.REFUSED, "wholly refused"), (Status.KNOWN, "wholly inside known faults")):
        if rows := [job.title if several else job.dtype for job in jobs if job.status is status]:
            yield f"{words}: {', '.join(rows)}"
    taken = [job for job in jobs if job.status is Status.VERIFIED]
    cases = sum(job.cases for job in taken)
    if refused := sum(job.refused for job in taken):
        others = "other " * any(job.status is Status.REFUSED for job in jobs)
        yield f"{_percent(refused, refused + cases)} of the {others}cases tried were refused"
    if skips := sum(sum(job.skips.values()) for job in taken):
        yield f"{counted(skips, 'more case')} skipped"
    if fallbacks := sum(sum(job.fallbacks.values()) for job in taken):
        yield f"{counted(fallbacks, 'case')} launched no kernel of the target's own"
    if skipped := sum(job.status is Status.SKIPPED for job in jobs):
        yield f"{counted(skipped, 'row')} skipped"
    if suspects := sum(len(job.suspects) for job in jobs):
        yield f"{counted(suspects, 'failure')} seen but not confirmed"


def _percent(part: int, whole: int) -> str:
    """Never rounded to all, or to none."""
    return f"{min(max(round(100 * part / whole), int(part > 0)), 100 - (part < whole))}%"
