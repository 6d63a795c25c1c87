"""Check one target in each of its dtypes, from a test or a script."""

import math
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..engine.folder import locked, prepare_folder, verdict_files
from ..engine.ledger import Ledger
from ..engine.task import Task
from ..engine.workers.spawner import Spawner, Surroundings
from ..reports.progress import Progress
from ..reports.results import Job, Results, Status
from ..settings import EVERY_CONFIG, Settings
from ..targets.project import find_project
from ..targets.target import Target
from . import session
from .intended import intended_folder
from .signals import sigterm_interrupts

# Outside pytest a program is one run, so that a pass does not hide an earlier fault. These are its checks, by folder.
_ledgers: defaultdict[Path, list[Ledger]] = defaultdict(list)


def settings_here(of_target: Mapping[str, Any] | None = None, /, **given: Any) -> Settings:
    """What the caller gave, then pytest's command line, then a target's own, the project's, and the defaults."""
    current = session.current()
    options = (current.of_project if current else find_project(Path.cwd()).settings) | dict(of_target or {})
    options |= current.options if current else {}
    return Settings(**options | {name: value for name, value in given.items() if value is not None})


def tasks_for(target: Target, settings: Settings, dtypes: Sequence[str] = ()) -> list[Task]:
    """Raises ValueError if the target's domain, its op and the shapes do not go together."""
    if settings.profile == EVERY_CONFIG:
        raise ValueError(f"the profile {EVERY_CONFIG} is for the built-in ops, by `gemmcheck verify`; choose another")
    space = target.space
    for sizes in settings.shapes:
        from ..plan.shapes import check_shape  # loads Hypothesis

        check_shape(sizes, space)
    return [Task(target, dtype, settings) for dtype in dtypes or space.dtypes]


def check(tasks: list[Task]) -> Results:
    """Run the tasks. The results go to pytest's ledger, or outside pytest to the folder of their settings."""
    return check_and_locate(tasks, None)[0]


def check_and_locate(tasks: list[Task], own_folder: Path | None) -> tuple[Results, Path]:
    """As `check`, and also writes to `own_folder`. Returns the folder that has the faults' files too."""
    settings = tasks[0].settings
    current = session.current()
    folder = _apart_from_pytest(own_folder) if current else settings.out
    test = current.name_check() if current else ""
    if current:  # first, so that pytest's folder does not pass a check whose own cannot be had
        for task in tasks:
            current.send(replace(task, test=test).job().to_json())
    with ExitStack() as stack:
        if folder:
            stack.enter_context(locked(folder, shared=bool(current and current.is_worker)))
        prepare_folder(settings.out)
        test, ledger = (test, Ledger(folder) if folder else None) if current else _next_ledger(settings.out)
        results = _search([replace(task, test=test) for task in tasks], current, ledger)
    if own_folder and not folder:  # pytest writes the rest there when it ends
        from ..reports.forms import write_faults
        from ..reports.report import Report

        with suppress(OSError):
            write_faults(Report(results), own_folder)
    return results, ledger.out if ledger else settings.out


def _search(tasks: list[Task], current: session.Session | None, ledger: Ledger | None) -> Results:
    def publish(job: Job) -> None:
        if current:
            current.send(job.to_json())
        if ledger:
            ledger.update(job.to_json())

    deadline = time.time() + (tasks[0].settings.budget or math.inf)
    jobs: list[Job] = []
    with sigterm_interrupts():
        try:
            for task in tasks:
                publish(task.job())
            hand_over = current and not tasks[0].settings.in_process and current.hand_over
            cancelled = current.cancelled.is_set if current else lambda: False
            jobs = (hand_over or _run_here)(tasks, Surroundings.here(), deadline, publish, cancelled)
        finally:
            unwritten = ledger.close("the run stopped before this").unfinished if ledger else []
            if ledger and unwritten:
                show_progress(ledger.whereabouts())
    return Results(jobs, [*unwritten, *["the run was cancelled"] * (len(jobs) < len(tasks))])


def _run_here(
    tasks: list[Task],
    surroundings: Surroundings,
    deadline: float,
    publish: Callable[[Job], None],
    cancelled: Callable[[], bool],
) -> list[Job]:
    """The engine is imported while the fork server imports torch, and never by a worker that hands its rows over."""
    if not tasks[0].settings.in_process:
        Spawner.start(tasks[0].settings.device, surroundings)
    from ..engine.engine import run_rows

    return run_rows(tasks, surroundings, deadline, publish, cancelled)


@contextmanager
def unverified_on_error(kernel: object, op: object, out: str | os.PathLike[str] | None) -> Iterator[None]:
    """A check that cannot be planned is a row too, so that no other check's pass stands for it."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        name = kernel if isinstance(kernel, str) else getattr(kernel, "__name__", type(kernel).__name__)
        job = Job(
            name, str(op), "", status=Status.UNVERIFIED, reason=f"it did not start: {str(error) or 'interrupted'}"
        )
        with suppress(TypeError, ValueError, OSError):  # `out` may be what is wrong
            _record_unstarted(job, out)
        raise


def _record_unstarted(job: Job, out: str | os.PathLike[str] | None) -> None:
    if current := session.current():
        job.test = current.name_check()
        current.send(job.to_json())
        folder = None if out is None else _apart_from_pytest(intended_folder(out, Path.cwd()))
        ledger = folder and Ledger(folder)
    else:
        job.test, ledger = _next_ledger(intended_folder(out, Path.cwd()))
    if ledger:
        ledger.keep(job)
        if verdict_files(ledger.out):
            with locked(ledger.out, shared=bool(current and current.is_worker)):
                ledger.close("")


def _apart_from_pytest(folder: Path | None) -> Path | None:
    return folder if folder and folder.resolve() != session.active[-1].folder else None


def _next_ledger(out: Path) -> tuple[str, Ledger]:
    """A name for the program's next check, and a ledger that also writes its others."""
    ledgers = _ledgers[out.resolve()]
    ledgers.append(ledger := Ledger(out, Progress.on_stderr(), ledgers))
    return f"call {number}" if (number := ledgers.index(ledger) + 1) > 1 else "", ledger


def show_progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
