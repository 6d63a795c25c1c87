"""Each form of a report, and the folder that holds them all."""

from collections.abc import Callable
from pathlib import Path

from .blocks import Code, Section, Text
from .files import FILES, write_atomically
from .junit import as_junit
from .page import as_page
from .report import Report, files_of
from .screen import last_screen
from .text import as_markdown, as_terminal


def _for_a_terminal(report: Report) -> str:
    screen = last_screen(report.results, report.headline, report.folder)
    return as_terminal([Text(report.headline), *report.sections, Code(screen)]) + "\n"


FORMS: dict[str, Callable[[Report], str]] = {
    "terminal": _for_a_terminal,
    "markdown": lambda report: as_markdown([Section(f"gemmcheck: {report.headline}", [*report.sections])]),
    "html": as_page,
    "json": Report.to_json,
    "junit": as_junit,
}


def write_folder(report: Report, folder: Path) -> None:
    """What cannot be made again comes first."""
    write_atomically(folder / FILES["json"], report.to_json())
    write_faults(report, folder)
    for form in list(FILES)[1:]:
        write_atomically(folder / FILES[form], FORMS[form](report))


def write_faults(report: Report, folder: Path) -> None:
    """One fault speaks for those like it. But a test has named the files of its own, before the others were known."""
    jobs = report.results.jobs
    for suspect in (suspect for job in jobs for suspect in job.suspects):
        write_atomically(folder / suspect.file, suspect.case_file)
    of_tests = [(fault, [job.dtype]) for job in jobs if job.test for fault in job.faults]
    for fault, dtypes in {x[0].name: x for x in (*of_tests, *report.results.distinct_faults())}.values():
        texts = fault.case_file, fault.script, report.issue(fault, dtypes)
        for name, text in zip(files_of(fault), texts, strict=True):
            write_atomically(folder / name, text)
