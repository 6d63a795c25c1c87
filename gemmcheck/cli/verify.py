"""`gemmcheck verify`."""

import math
import os
import time
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from ..process.handle import open_process
from ..process.spawner import Spawner
from ..project.config import find_project
from ..project.saved import entries_in
from ..reports.blocks import counted, printable
from ..reports.terminal import summary, where_to_look
from ..run.check import settings_here, show_progress
from ..run.ledger import prepare_folder
from ..search.settings import Settings
from ..search.task import Task
from ..targets.builtin import PATHS
from . import engine
from .choose import chosen_tasks


def verify(arguments: Namespace) -> int:
    started = time.time()
    names = ("device", "profile", "seed", "timeout", "budget", "out", "stop_at_fault", "in_process", "sanitize")
    given = {name: getattr(arguments, name) for name in names}
    settings, project = settings_here(**given), find_project(Path.cwd())
    tasks = chosen_tasks(arguments, project, given)
    if project.targets and not arguments.targets and (unclaimed := _unclaimed(tasks, settings)):
        show_progress(unclaimed)
    workers = min(_workers(arguments.workers, settings), len(tasks))
    prepare_folder(settings.out)

    # A target that cannot load, or a broken card, is one message now rather than one for each task.
    own = [task.target for task in tasks if task.target.kernel.label not in PATHS]
    own += [target.other for target in own if target.against]
    for target in {(x.kernel.label, x.op, x.alias): x for x in own or [tasks[0].target]}.values():
        if not settings.in_process:
            with closing(open_process(target, settings.device, False, tool=settings.sanitize)) as process:
                process.start()
    if workers > 1:
        Spawner.stop()

    show_progress(
        f"Checking {counted(len(tasks), 'row')} on {settings.device} with {counted(workers, 'worker')}, "
        f"profile {' and '.join(sorted({task.settings.profile for task in tasks}))}, seed {settings.seed}"
    )
    deadline = started + (settings.budget or math.inf)
    results = engine.run(tasks, workers, deadline)
    print(f"\n{summary(results, settings.out)}\n{where_to_look(settings.out)}")
    return results.conclusion()


def _unclaimed(tasks: list[Task], settings: Settings) -> str:
    claimed = {Path(entry.file).name for task in tasks for entry in task.saved}
    entries = [x for x in entries_in(settings.root / settings.cases) if Path(x.file).name not in claimed]
    lines = [f"  {entry.file}, of {entry.name} as {entry.case.op}" for entry in entries]
    return printable("\n".join(["Saved cases of no target in pyproject.toml, not replayed:", *lines])) if lines else ""


def _workers(given: str, settings: Settings) -> int:
    if given != "auto" and not given.isdecimal():
        raise ValueError(f"-n is {given!r}, but should be a number of workers or auto")
    if settings.in_process and given != "auto" and int(given) > 1:
        raise ValueError(f"--in-process runs in this one process, so it cannot have -n {given}; drop either")
    if settings.in_process:
        return 1
    return len(os.sched_getaffinity(0)) if given == "auto" else max(int(given), 1)
