"""`gemmcheck verify`."""

import math
import time
from argparse import Namespace
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ..engine.engine import Engine
from ..engine.folder import locked, prepare_folder, remove_verdict
from ..engine.ledger import Ledger
from ..engine.task import Task
from ..engine.workers.spawner import Surroundings
from ..reports.blocks import counted, printable
from ..reports.progress import Progress
from ..reports.results import Shard
from ..reports.terminal import summary
from ..run.check import settings_here, show_progress
from ..run.shards import cut, parse_shard
from ..run.signals import uninterrupted
from ..settings import Settings
from ..targets.builtin import PATHS
from ..targets.project import find_project
from ..triage.saved import entries_in
from .choose import chosen_tasks


def verify(arguments: Namespace) -> int:
    started = time.time()
    names = ("device", "profile", "seed", "timeout", "budget", "out", "stop_at_fault", "in_process", "sanitize")
    given = {name: getattr(arguments, name) for name in names} | {"processes": _processes(arguments.workers)}
    settings = settings_here(**given)
    with locked(settings.out):
        remove_verdict(settings.out)  # again, for another run may have ended during the start-up
        return _run(arguments, given, settings, started)


def _run(arguments: Namespace, given: dict[str, Any], settings: Settings, started: float) -> int:
    shard = None if arguments.shard is None else parse_shard(arguments.shard)
    project = find_project(Path.cwd())
    tasks = chosen_tasks(arguments, project, given)
    if project.targets and not arguments.targets and (unclaimed := _unclaimed(tasks, settings)):
        show_progress(unclaimed)
    ledger = Ledger(settings.out, Progress.on_stderr())
    if shard:
        tasks, ledger.shard = _part(tasks, shard, settings)
    if settings.in_process and settings.processes > 1:
        raise ValueError(
            f"--in-process runs in this one process, so it cannot have -n {settings.processes}; drop either"
        )
    prepare_folder(settings.out)
    with ExitStack() as stack:
        deadline = started + (settings.budget or math.inf)
        engine = stack.enter_context(Engine(tasks, Surroundings.here(), deadline).started())
        # A target that cannot load, or a broken card, is one message now rather than one for each row.
        engine.load([task.target for task in tasks if task.target.kernel.label not in PATHS] or [tasks[0].target])
        workers = counted(engine.scheduler.width, "worker")
        show_progress(
            f"Checking {counted(len(tasks), 'row')} on {settings.device} with {workers}, "
            f"profile {' and '.join(sorted({task.settings.profile for task in tasks}))}, seed {settings.seed}"
        )
        ledger.update(*(task.job().to_json() for task in tasks))
        why_unfinished = "interrupted"
        try:
            engine.run(lambda job: ledger.update(job.to_json()))
            why_unfinished = "stopped at the first fault"
        except KeyboardInterrupt:
            pass
        finally:
            stack.enter_context(uninterrupted())
            results = ledger.close(why_unfinished)
        # Before the workers end, which on a card takes seconds.
        print(f"\n{summary(results, ledger.out)}\n{ledger.whereabouts()}", flush=True)
        with suppress(KeyboardInterrupt):
            stack.close()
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
