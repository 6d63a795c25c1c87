"""What a user could declare, ready to paste, so that a later run leaves out what a kernel is not made for."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..blocks import Block, Code, Text, grouped, some
from ..fault import Fault
from ..results import Job, Results

_FORMS = {
    "flags": ("As flags:", "sh"),
    "pyproject": ("In pyproject.toml:", "toml"),
    "python": ("As arguments of gemmcheck.verify:", "python"),
}


@dataclass(frozen=True)
class Declaration:
    rows: list[Job]
    about: str

    @property
    def forms(self) -> dict[str, str]:
        return {name: text.strip("\n") for name, text in self.rows[0].to_declare.items() if name in _FORMS and text}

    def blocks(self) -> Iterator[Block]:
        yield Text(self.about)
        for name, text in self.forms.items():
            heading, language = _FORMS[name]
            yield from (Text(heading), Code(text, language))


def declarations(results: Results) -> list[Declaration]:
    """Rows that would declare the same share one."""
    jobs = [job for job in results.jobs if any(job.to_declare.values())]
    alike = list(grouped(jobs, lambda job: tuple(job.to_declare.items())).values())
    faults = [fault for fault, _ in results.distinct_faults()] if jobs else []
    return [Declaration(rows, " ".join(_about(rows, results.jobs, faults))) for rows in alike]


def _about(rows: list[Job], jobs: list[Job], faults: list[Fault]) -> Iterator[str]:
    own = [fault for job in rows for fault in job.faults]
    rounding = _numbered(faults, {x.name for x in own if "precision" in x.advice})
    avoided = _numbered(faults, {x.name for x in own if x.advice and "precision" not in x.advice})
    skipped = [f"the inputs of {avoided}"] * bool(avoided) + _refusals(rows)
    if rounding:
        yield f"If the loss of precision in {rounding} is meant, declare it."
    if skipped or not rounding or any(job.learned for job in rows):
        yield f"If {_not_meant(rows, jobs)}, {'make it refuse that, and ' * bool(avoided)}declare what it takes."
        yield from [f"Later runs then skip {', and '.join(skipped)}."] * bool(skipped)
    yield from _caveats(rows, jobs)
    if (rounding or avoided) and (left := _numbered(faults, {x.name for x in own if not x.advice})):
        yield f"No declaration was found for {left}."
    if "--layout" in rows[0].to_declare.get("flags", ""):
        yield "Each list of layouts says which are allowed."


def _numbered(faults: list[Fault], names: set[str]) -> str:
    numbers = [str(number) for number, fault in enumerate(faults, 1) if fault.name in names]
    return f"fault{'s' * (len(numbers) > 1)} {', '.join(numbers)}" if numbers else ""


def _not_meant(rows: list[Job], jobs: list[Job]) -> str:
    """The kernels and the dtypes are named only where the run has others."""
    names = list(dict.fromkeys(job.title.removesuffix(job.dtype).strip() for job in rows))
    subjects = {job.subject for job in rows}
    whose = "the kernel" if all(job.subject in subjects for job in jobs) else some(names)
    dtypes = list(dict.fromkeys(job.dtype for job in rows))
    has_others = any(job.subject in subjects and job.dtype not in dtypes for job in jobs)
    verb = "are" if names[1:] and whose != "the kernel" else "is"
    return f"{whose} {verb} not meant for such input" + f" in {' or '.join(dtypes)}" * has_others


def _refusals(rows: list[Job]) -> list[str]:
    """A kernel may refuse a use or a scale inside any domain, so those may be left in."""
    outside, refused = sum(job.left_out.refused for job in rows), sum(job.left_out.all_refused for job in rows)
    share = "" if outside == refused else "most of " if 2 * outside > refused else "some of "
    return [f"{share}the cases that it refused"] * bool(outside)


def _caveats(rows: list[Job], jobs: list[Job]) -> Iterator[str]:
    if outside := sum(job.left_out.passed for job in rows):
        passed = sum(job.left_out.all_passed for job in rows)
        share = f"{100 * outside // passed}%" if 100 * outside >= passed else "under 1%"
        yield f"The declaration also rules out {share} of the inputs that passed."
    dtypes = dict.fromkeys(job.dtype for job in rows)
    if any(job.subject == rows[0].subject and job.passed and job.dtype not in dtypes for job in jobs):
        yield f"It checks only {', '.join(dtypes)}."
    if any(job.left_out.refused for job in rows if not job.learned):
        yield "Some limits are worked out from the refusals."
