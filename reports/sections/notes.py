"""What the table of rows cannot say: what was left unchecked, and why."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from ..blocks import Text, grouped, some
from ..results import Job, Replayed, Status, Suspect
from .coverage import branches_unreached, shares_covered, sizes_left_out

_LISTED = 8
_HEADINGS = {Status.SKIPPED: "Skipped", Status.REFUSED: "Refused", Status.UNVERIFIED: "Not verified"}
_STATES = {Replayed.KNOWN: "still fails", Replayed.GONE: "GONE", Replayed.SKIPPED: "not replayed"}
_STATES |= {Replayed.CHANGED: "FAILS IN ANOTHER WAY", Replayed.REFUSED: "IS REFUSED"}
_COUNTS: dict[str, Callable[[Job], dict[str, int]]] = {
    "Hazards": lambda job: job.hazards,
    "Cases skipped": lambda job: job.skips,
    "Passed with no kernel of the target's own": lambda job: job.fallbacks,
}
_CPU_LIMITS = (
    "No GPU was used; Triton kernels ran under its interpreter. That leaves unchecked: the compiled code, "
    "tensor-core sums, the TMA hardware, alignment faults, shared-memory limits, "
    "races, streams, graphs and dependent launches."
)


def notes(jobs: list[Job], out: Path | None = None) -> Iterator[Text]:
    """`out` is the run's folder as the reader would name it, where that is known."""
    for spec, rows in grouped((job for job in jobs if job.is_function), lambda job: job.spec).items():
        yield Text(f"Held against a reference of {spec}" + f" ({_titles(rows)})" * (len(rows) < len(jobs)) + ".")
    yield from _counted("Refused by the kernel", _refusals(jobs))
    for heading, counts in _COUNTS.items():
        yield from _counted(heading, sum((Counter(counts(job)) for job in jobs), Counter[str]()))
    most: Counter[str] = Counter()
    for job in jobs:
        most |= Counter(job.untried)
    yield from _counted("Not tried" + " (where rows differ, the highest count is shown)" * (len(jobs) > 1), most)
    yield from (*shares_covered(jobs), *branches_unreached(jobs), *sizes_left_out(jobs))
    yield from _backward_unchecked(jobs)
    if seen := [f"{job.title}: {describe_suspect(x, out)}" for job in jobs for x in job.suspects]:
        yield Text("Seen, but not confirmed as faults:", _first_of(seen))
    yield from _saved_cases(jobs)
    for claims, rows in grouped((job for job in jobs if job.learned), lambda job: job.learned).items():
        yield Text(f"Searched inside what the kernel was seen to accept ({_titles(rows)}). To declare it:", [claims])
    if declared := sorted({name for job in jobs for name in job.precision}):
        yield Text(f"Judged with less than the default precision, as declared: {', '.join(declared)}.")
    if tools := sorted({job.sanitizer for job in jobs} - {""}):
        yield Text(f"Ran under compute-sanitizer's {', '.join(tools)}, and so with no graphs and no very large cases.")
    reasons = grouped((job for job in jobs if job.reason), lambda x: f"{_HEADINGS.get(x.status, 'Note')}: {x.reason}")
    yield from (Text(reason, [f"({_titles(rows)})"]) for reason, rows in reasons.items())
    if on_cpu := [job for job in jobs if job.machine.get("device") == "cpu"]:
        mixed = any(job.machine.get("device") == "cuda" for job in jobs)
        yield Text(_CPU_LIMITS, [f"({_titles(on_cpu)})"] * mixed)


def _backward_unchecked(jobs: list[Job]) -> Iterator[Text]:
    checked = {job.target for job in jobs if job.brief_op != job.preset}
    rows = [job for job in jobs if job.backward_unchecked and job.status is Status.VERIFIED]
    if targets := list(dict.fromkeys(job.target for job in rows if job.target not in checked)):
        yield Text(
            f"The backward of {some(targets)}, if there is one, was not checked. Ask with --backward or backward=True."
        )


def _refusals(jobs: list[Job]) -> Counter[str]:
    """Those that differ only in their numbers are counted together, under the words of one."""
    examples = {reason: text for job in reversed(jobs) for reason, text in job.refusal_examples.items()}
    counts = sum((Counter(job.refusals) for job in jobs), Counter[str]())
    return Counter({examples.get(reason, reason): count for reason, count in counts.items()})


def describe_suspect(suspect: Suspect, out: Path | None = None) -> str:
    return f"{suspect.note}. " + (f"Replay: gemmcheck replay {out / suspect.file}" if out else f"File: {suspect.file}")


def machines(jobs: list[Job]) -> list[Text]:
    return [Text(f"Ran on {text}.") for text in dict.fromkeys(describe_machine(x.machine) for x in jobs if x.machine)]


def describe_machine(machine: dict[str, str]) -> str:
    versions = [f"{name} {value}" for name, value in machine.items() if name not in ("device", "card")]
    return ", ".join([machine.get("card", "an unnamed card"), *versions])


def _titles(jobs: list[Job]) -> str:
    return some([job.title for job in jobs])


def _saved_cases(jobs: list[Job]) -> Iterator[Text]:
    saved = [each for job in jobs for each in job.saved]
    if known := [x for x in saved if x.reason]:
        about = ((x, " ".join(filter(None, (x.reason, x.link)))) for x in known)
        lines = [f"{x.when}: {why}\n{x.file} {_STATES.get(x.state, x.state)} ({x.note})" for x, why in about]
        yield Text("Known faults, not searched:", lines)
    if tests := [x for x in saved if not x.reason]:
        passed = sum(x.state is Replayed.PASSES for x in tests)
        lines = [f"{x.file} {_STATES.get(x.state, x.state)}: {x.note}" for x in tests if x.note]
        left = sum(x.state is Replayed.SKIPPED for x in tests)
        counts = [f"{passed} of {len(tests) - left} pass"] * (left < len(tests)) + [f"{left} not replayed"] * (left > 0)
        yield Text(f"Saved cases: {', and '.join(counts)}.", lines)


def _counted(heading: str, counts: Counter[str]) -> Iterator[Text]:
    if counts:
        yield Text(f"{heading}:", _first_of([f"{count:>4} × {reason}" for reason, count in counts.most_common()]))


def _first_of(lines: list[str]) -> list[str]:
    return [*lines[:_LISTED], *[f"and {len(lines) - _LISTED} more in results.json"] * (len(lines) > _LISTED)]
