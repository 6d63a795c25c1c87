"""Check one target in each of its dtypes, from a test or a script."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..project.config import find_project
from ..reports.results import Job, Results
from ..search.search import Search
from ..search.settings import EVERY_CONFIG, Settings
from ..search.shapes import check_shape
from ..search.task import Task
from ..targets.target import Target
from . import session
from .ledger import Ledger, prepare_folder
from .signals import sigterm_interrupts

PROGRESS_INTERVAL = 10.0

# Outside pytest a program is one run, so that a pass does not hide an earlier fault. These are its checks, by folder.
_ledgers: defaultdict[Path, list[Ledger]] = defaultdict(list)


def settings_here(of_target: Mapping[str, Any] | None = None, /, **given: Any) -> Settings:
    """What the caller gave, then pytest's command line, then a target's own, the project's, and the defaults."""
    current = session.active[-1] if session.active else None
    options = (current.of_project if current else find_project(Path.cwd()).settings) | dict(of_target or {})
    options |= current.options if current else {}
    return Settings(**options | {name: value for name, value in given.items() if value is not None})


def tasks_for(target: Target, settings: Settings, dtypes: Sequence[str] = ()) -> list[Task]:
    """Raises ValueError if the target's domain, its op and the shapes do not go together."""
    if settings.profile == EVERY_CONFIG:
        raise ValueError(f"the profile {EVERY_CONFIG} is for the built-in ops, by `gemmcheck verify`; choose another")
    space = target.space
    for sizes in settings.shapes:
        check_shape(sizes, space)
    return [Task(target, dtype, settings) for dtype in dtypes or space.dtypes]


def check(tasks: list[Task], own_folder: Path | None = None) -> Results:
    """Run the tasks one after another. The results go to pytest's ledger, and to `own_folder` if given."""
    settings = tasks[0].settings
    current = session.active[-1] if session.active else None
    prepare_folder(settings.out)
    test, ledger = (current.name_check(), own_folder and Ledger(own_folder)) if current else _continue(settings.out)
    receivers = [*([current.send] if current else []), *([ledger.update] if ledger else [])]

    def publish(job: Job) -> None:
        for receive in receivers:
            receive(job.to_json())

    tasks = [replace(task, test=test) for task in tasks]
    deadline = time.time() + (settings.budget or math.inf)
    cancelled = current.cancelled.is_set if current else lambda: False
    jobs: list[Job] = []
    with sigterm_interrupts():
        try:
            for task in tasks:
                publish(task.job())
            for task in tasks:
                share = (deadline - time.time()) / (len(tasks) - len(jobs))
                jobs.append(Search(task, publish, share=share, deadline=deadline, cancelled=cancelled).run())
        finally:
            unwritten = ledger.close("the run stopped before this").unfinished if ledger else []
            if ledger and unwritten:
                show_progress(ledger.whereabouts())
    return Results(jobs, unwritten)


def _continue(out: Path) -> tuple[str, Ledger]:
    """A name for the program's next check, and a ledger that holds those before it."""
    ledgers = _ledgers[out.resolve()]
    ledgers.append(Ledger(out, show_progress, PROGRESS_INTERVAL, ledgers[-1].results.jobs if ledgers else ()))
    return f"call {len(ledgers)}" if ledgers[1:] else "", ledgers[-1]


def show_progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
