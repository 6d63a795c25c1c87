"""`gemmcheck verify`."""

import math
import time
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import Any

from ..engine.folder import held, prepare_folder, withdraw, withdrawn_on_error
from ..engine.ledger import Ledger
from ..engine.process import open_process
from ..engine.spawner import Spawner
from ..engine.task import Task
from ..host.capacity import places
from ..reports.blocks import counted, printable
from ..reports.results import Shard
from ..reports.terminal import summary
from ..run.check import PROGRESS_INTERVAL, settings_here, show_progress
from ..run.intended import intended_folder
from ..run.shards import cut, parse_shard
from ..settings import Settings
from ..targets.builtin import PATHS
from ..targets.project import find_project
from ..triage.saved import entries_in
from . import engine
from .choose import chosen_tasks


def verify(arguments: Namespace) -> int:
    started = time.time()
    names = ("device", "profile", "seed", "timeout", "budget", "out", "stop_at_fault", "in_process", "sanitize")
    with withdrawn_on_error(lambda: intended_folder(arguments.out, Path.cwd())):
        given = {name: getattr(arguments, name) for name in names} | {"processes": _processes(arguments.workers)}
        settings = settings_here(**given)
    with held(settings.out):
        try:
            seconds = engine.times_in(settings.out)
        finally:
            withdraw(settings.out)
        return _run(arguments, given, settings, started, seconds)


def _run(arguments: Namespace, given: dict[str, Any], settings: Settings, started: float, seconds: engine.Times) -> int:
    shard = None if arguments.shard is None else parse_shard(arguments.shard)
    project = find_project(Path.cwd())
    tasks = chosen_tasks(arguments, project, given)
    if project.targets and not arguments.targets and (unclaimed := _unclaimed(tasks, settings)):
        show_progress(unclaimed)
    ledger = Ledger(settings.out, show_progress, PROGRESS_INTERVAL)
    if shard:
        tasks, ledger.shard = _part(tasks, shard, settings)
    workers = min(_workers(settings), len(tasks))
    prepare_folder(settings.out)

    # A target that cannot load, or a broken card, is one message now rather than one for each task.
    own = [task.target for task in tasks if task.target.kernel.label not in PATHS]
    own += [target.other for target in own if target.against]
    for target in {(x.kernel.label, x.op, x.alias): x for x in own or [tasks[0].target]}.values():
        if not settings.in_process:
            place = places(settings.device)[0]
            with closing(open_process(target, settings.device, False, tool=settings.sanitize, place=place)) as process:
                process.start()
    if workers > 1:
        Spawner.stop()

    show_progress(
        f"Checking {counted(len(tasks), 'row')} on {settings.device} with {counted(workers, 'worker')}, "
        f"profile {' and '.join(sorted({task.settings.profile for task in tasks}))}, seed {settings.seed}"
    )
    deadline = started + (settings.budget or math.inf)
    results = engine.run(engine.slowest_first(tasks, seconds) if workers > 1 else tasks, workers, deadline, ledger)
    print(f"\n{summary(results, ledger.out)}\n{ledger.whereabouts()}")
    return results.conclusion()


def _unclaimed(tasks: list[Task], settings: Settings) -> str:
    claimed = {Path(entry.file).name for task in tasks for entry in task.saved}
    entries = [x for x in entries_in(settings.root / settings.cases) if Path(x.file).name not in claimed]
    lines = [f"  {entry.file}, of {entry.name} as {entry.case.op}" for entry in entries]
    return printable("\n".join(["Saved cases of no target in pyproject.toml, not replayed:", *lines])) if lines else ""


def _part(tasks: list[Task], shard: Shard, settings: Settings) -> tuple[list[Task], Shard]:
    """The dtypes of a target stay together, since it may refuse one but not all."""

    def target_of(task: Task) -> str:
        return " ".join(task.job().subject)

    if (targets := len(set(map(target_of, tasks)))) < shard.count:
        raise ValueError(f"{counted(targets, 'target')} cannot fill {shard.count} shards; use fewer shards")
    return cut(tasks, target_of, shard, settings)


def _processes(given: str) -> int | None:
    if given != "auto" and not given.isdecimal():
        raise ValueError(f"-n is {given!r}, but should be a number of workers or auto")
    return None if given == "auto" else max(int(given), 1)


def _workers(settings: Settings) -> int:
    if settings.in_process and settings.processes > 1:
        raise ValueError(
            f"--in-process runs in this one process, so it cannot have -n {settings.processes}; drop either"
        )
    return 1 if settings.in_process else settings.processes or len(places(settings.device))
