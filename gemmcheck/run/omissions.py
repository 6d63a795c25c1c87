"""What a project holds that a pytest run did not use."""

from collections.abc import Iterator
from pathlib import Path

from ..reports.blocks import printable, some
from ..reports.results import Results
from ..settings import Settings
from ..targets.project import FILE, Project


def left_out(project: Project, results: Results) -> Iterator[str]:
    if names := [name for name in project.targets if all(job.target != name for job in results.jobs)]:
        yield printable(f"targets of {FILE} that were not checked: {some(names)}")
    replayed = {Path(saved.file).name for job in results.jobs for saved in job.saved}
    folder = project.root / project.settings.get("cases", Settings.cases)
    if files := sorted({path.name for path in folder.rglob("*.json")} - replayed):
        yield printable(f"saved cases that were not replayed: {some(files)}")
