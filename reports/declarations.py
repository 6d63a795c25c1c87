"""What a user could declare, ready to paste, so that a later run leaves out what a kernel is not made for."""

from collections.abc import Iterator
from dataclasses import dataclass

from .blocks import Block, Code, Text, grouped, some
from .results import Job, Results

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
    found = []
    for rows in alike:
        advised = {x.name for job in rows for x in job.faults if x.advice}
        numbers = [str(number) for number, fault in enumerate(faults, 1) if fault.name in advised]
        what = [f"fault{'s' * (len(numbers) > 1)} {', '.join(numbers)}"] * bool(numbers)
        advice = {key for job in rows for x in job.faults for key in x.advice}
        if what and advice == {"precision"} and not (_refusals(rows) or any(job.learned for job in rows)):
            about = [f"If the loss of precision in {what[0]} is meant, declare it."]
        else:
            refuse = "make it refuse that, and " * bool(numbers)
            about = [f"If {_not_meant(rows, results.jobs)}, {refuse}declare what it takes."]
            about += [f"This leaves out {' and '.join(what)}."] if (what := what + _refusals(rows)) else []
        found.append(Declaration(rows, " ".join([*about, *_caveats(rows, results.jobs)])))
    return found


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
        yield f"It also leaves out {outside:,} of the {passed:,} inputs that were tried and passed."
    dtypes = dict.fromkeys(job.dtype for job in rows)
    if any(job.subject == rows[0].subject and job.passed and job.dtype not in dtypes for job in jobs):
        yield f"It checks only {', '.join(dtypes)}."
    if any(job.left_out.refused for job in rows if not job.learned):
        yield "The limits that its checks enforce are inferred from the calls that it refused."
