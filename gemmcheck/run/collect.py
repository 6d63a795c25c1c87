"""A project's targets as pytest tests: one for each dtype."""

from collections.abc import Iterator
from typing import Any

import pytest

from ..engine.task import Task
from ..reports.blocks import printable
from ..reports.results import Status
from ..reports.terminal import summary
from ..targets.project import Project
from . import session
from .check import check
from .request import project_tasks


class ProjectFile(pytest.File):
    project: Project

    def collect(self) -> Iterator[pytest.Item]:
        for name in self.project.targets:
            try:
                tasks = project_tasks(self.project, name)
            except ValueError as error:
                raise self.CollectError(printable(str(error))) from None
            for task in tasks:
                yield Row.from_parent(self, name=f"{name}[{task.dtype}]", task=task)


class Row(pytest.Item):
    def __init__(self, *, task: Task, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._task = task
        # The rows of a target are judged together, and so share a shard: it may refuse one dtype, but not all.
        self.target_id = self.nodeid.rpartition("[")[0]

    def runtest(self) -> None:
        session.active[-1].test = self.target_id
        results = check([self._task])
        (job,) = results.jobs
        if job.status in (Status.REFUSED, Status.KNOWN, Status.SKIPPED):
            pytest.skip(job.reason)
        if job.status is not Status.VERIFIED:
            pytest.fail(summary(results, self._task.settings.out), pytrace=False)

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.name
