"""The last screen of a run: what is wrong, how bad it is, and what to do next."""

import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path

from .blocks import counted, printable
from .fault import Fault
from .results import Replayed, Results, Status
from .sections.briefs import HEDGES, circumstances, example, subject_of
from .sections.declarations import declarations

WIDTH, HEIGHT = 120, 24  # a line follows it, which says where the report is
_FEWEST_FAULTS, _ALWAYS_WITH_AN_EXAMPLE, _ALWAYS_WITH_COUNTS, _MOST_DECLARATIONS = 5, 5, 2, 2
_INDENT = " " * 3
_REFUSAL = "refusal inside the domain"
# The parts of a domain that make a fault of a refusal.
_PROMISES = {
    "layouts": "--layout",
    "multiples": "--multiple",
    "ranges": "--range",
    "shapes": "--only-shape",
    "align": "--align",
}


def last_screen(results: Results, headline: str, out: Path | None) -> str:
    """`out` is the run's folder, where that is known. The more faults there are, the less is said of each."""
    faults = results.distinct_faults()
    before, after = _wrapped(headline) if faults else [headline], list(_remarks(results))
    if steps := [
        *_see_and_file(faults, out),
        *_declare(results),
        *_narrow(results, faults),
        *_accept(results, faults, out),
    ]:
        after += ["", "What to do next:", *(f"  {line}" for line in steps)]
    if not faults:
        return printable("\n".join([*after[1:], "", *before] if steps else before))
    # What a few faults do matters more than the screen's height.
    least = (len(faults) <= _ALWAYS_WITH_AN_EXAMPLE) + (len(faults) <= _ALWAYS_WITH_COUNTS)
    choices = [(len(faults), detail) for detail in (2, 1, 0) if detail >= least]
    choices += [(count, 0) for count in range(min(len(faults) - 1, HEIGHT), _FEWEST_FAULTS - 1, -1)]
    for count, detail in choices:
        if len(lines := [*before, "", *_listed(faults, count, detail, out), *after]) <= HEIGHT:
            break
    return printable("\n".join(lines))


def _listed(faults: list[tuple[Fault, list[str]]], count: int, detail: int, out: Path | None) -> Iterator[str]:
    subjects = {subject_of(fault) for fault, _ in faults}
    whose = f"In {min(subjects)}, worst first" if len(subjects) == 1 else "Worst first"
    yield from _wrapped(f"{whose}, each with its reproducer{f' in {out}' * bool(out)}:")
    for number, (fault, dtypes) in enumerate(faults[:count], 1):
        subject = f"{subject_of(fault)}: " * (len(subjects) > 1)
        text = f"{number}. {subject}{fault.harm.words} {circumstances(fault, dtypes)}"
        script = f"repro_{fault.name}.py" + " (did not fail on its own)" * (fault.reproduced is False)
        *lines, last = _wrapped(text, most=2 + detail)
        fits = len(last) + 2 + len(script) <= WIDTH
        yield from (*lines, f"{last}  {script}") if fits else (*lines, last, _INDENT + script)
        if (
            detail > 1
            and fault.evidence
            and "\n" not in fault.condition
            and not fault.condition.startswith(("no ", *HEDGES))
        ):
            yield from _wrapped(f"In {fault.case.get('dtype')}, {fault.evidence}", _INDENT, most=2)
        if detail:
            yield from _wrapped(example(fault), _INDENT, most=2 if count <= _ALWAYS_WITH_AN_EXAMPLE else detail)
    if count < len(faults):
        yield f"And {counted(len(faults) - count, 'more fault')}, none of them worse: see the report."


def _remarks(results: Results) -> Iterator[str]:
    if not any(job.faults for job in results.jobs):
        return
    if again := [x.file for job in results.jobs for x in job.saved if x.state is Replayed.FAILS]:
        yield from _wrapped(f"{counted(len(again), 'regression test')} failed: {', '.join(again)}", most=2)
    if refused := sum(job.refused for job in results.jobs):
        yield f"Not a fault: argument checks refused {counted(refused, 'other case')}."
    if reasons := [job.reason for job in results.jobs if job.status is Status.FAULT and job.reason]:
        why = reasons[0].partition("\n")[0].removeprefix("stopped early: ")
        yield from _wrapped(f"The search stopped early, so there may be more faults: {why}.", most=1)


def _see_and_file(faults: list[tuple[Fault, list[str]]], out: Path | None) -> Iterator[str]:
    for fault, _ in faults[:1]:
        yield f"To see fault 1, and to check a fix:      python {_file(out, f'repro_{fault.name}.py')}"
        yield f"To report it, paste this into an issue:  {_file(out, f'issue_{fault.name}.md')}"


def _declare(results: Results) -> Iterator[str]:
    """What is to be pasted is never wrapped or cut."""
    found = declarations(results)
    for each in found[:_MOST_DECLARATIONS]:
        forms, test = each.forms, each.rows[0].test
        yield from _wrapped(each.about, width=WIDTH - 2)
        yield from [f"  As flags:  {forms['flags']}"] if "flags" in forms else []
        if "python" in forms and test and "pyproject.toml::" not in test:
            yield f"  In Python: {forms['python']}"
        if "pyproject" in forms and each is found[0]:
            yield from ("  In pyproject.toml:", *(f"    {line}" for line in forms["pyproject"].splitlines()))
    if len(found) > _MOST_DECLARATIONS:
        yield f"The report has {counted(len(found) - _MOST_DECLARATIONS, 'more declaration')}."


def _narrow(results: Results, faults: list[tuple[Fault, list[str]]]) -> Iterator[str]:
    """Few expect that to declare a size is to promise every layout."""
    own = {at: x for at, (x, _) in enumerate(faults, 1) if x.kind == _REFUSAL and not x.advice}
    domains = [job.domain for job in results.jobs if any(x.kind == _REFUSAL for x in job.faults)]
    flags = [flag for key, flag in _PROMISES.items() if any(key in domain for domain in domains)]
    if not (own and flags):
        return
    declared = {name for domain in domains for name in _names_in(domain.get("layouts"))}
    unusual = dict.fromkeys(name for x in own.values() for name in _names_in(x.case.get("layouts")))
    layouts = " ".join(f"--layout {name}=contiguous" for name in unusual if name not in declared)
    which = f"fault{'s' * (len(own) > 1)} {', '.join(map(str, own))}"
    yield from _wrapped(
        f"With {' or '.join(flags)}, a domain promises every size and layout that it does not rule out. "
        f"If the refusal in {which} is meant, rule that out too{f', as with {layouts}' * bool(layouts)}. "
        f"Or drop {' and '.join(flags)}: a refusal is then no fault, and the run says what to declare.",
        width=WIDTH - 2,
    )


def _names_in(layouts: object) -> list[str]:
    return [*map(str, layouts)] if isinstance(layouts, dict) else []


def _accept(results: Results, faults: list[tuple[Fault, list[str]]], out: Path | None) -> Iterator[str]:
    numbered = (pair for pair in enumerate((fault for fault, _ in faults), 1) if results.can_accept(pair[1]))
    if first := next(numbered, None):
        others = ", and each other fault likewise" * (len(faults) > 1)
        yield f"To let the check pass until fault {first[0]} is mended, record it as known{others}:"
        yield f"  gemmcheck save {_file(out, f'case_{first[1].name}.json')} --known REASON --link URL"
        if not all(fault.when for fault, _ in faults):
            yield "  A fault with no precise condition also needs one of yours, as in --when 'k > 64'."


def _file(out: Path | None, name: str) -> str:
    return shlex.quote(str(out / name if out else name))


def _wrapped(text: str, indent: str = "", *, most: int | None = None, width: int = WIDTH) -> list[str]:
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=indent,
        subsequent_indent=_INDENT,
        max_lines=most,
        placeholder=" …",
        break_long_words=False,
        break_on_hyphens=False,
    )
