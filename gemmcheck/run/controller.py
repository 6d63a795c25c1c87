"""The two ends of a pytest run: the process that gathers the results, and each xdist worker's link to it.

A worker's results go over a channel of its own xdist gateway, so remote workers need no shared disk. They
do not ride on test reports, which come only when a test ends: an interrupted search would lose them all.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from ..engine.ledger import Ledger
from ..reports.blocks import printable, some
from ..reports.results import Results, Shard
from ..reports.terminal import summary
from ..settings import Settings
from ..targets.project import FILE, Project
from .handover import hand_over, take_over
from .session import Session
from .signals import sigterm_interrupts

# Keys of a worker's input.
CHANNEL, _IS_LOCAL = "gemmcheck", "gemmcheck_is_local"


def worker_session(given: dict[str, Any], options: dict[str, Any]) -> Session:
    """`given` is the worker's input."""
    channel = given[CHANNEL]

    def tell(kind: str, *contents: object) -> None:
        with suppress(OSError):  # the controller has gone, and the channel's end cancels the search
            channel.send((kind, *contents))

    # A worker on another host has a scheduler of its own, and there each worker stands for one executor.
    options = options | {"processes": given["workercount"] if given[_IS_LOCAL] else 1}
    current = Session(options, partial(tell, "job"), lambda shard: tell("shard", *vars(shard).values()))
    current.is_worker, current.hand_over = True, partial(hand_over, channel) if given[_IS_LOCAL] else None
    channel.setcallback(lambda _: current.cancelled.set(), endmarker=None)
    return current


class Controller:
    """A pytest plugin, which writes and shows the results."""

    def __init__(self, config: pytest.Config, project: Project, ledger: Ledger) -> None:
        self._config, self._project, self._ledger = config, project, ledger
        self._channels: list[Any] = []
        self._rows: list[threading.Thread] = []  # that workers have handed over
        self._cancelled = threading.Event()
        self._handlers: ExitStack | None = None
        self._results: Results | None = None

    def session(self, options: dict[str, Any]) -> Session:
        """For the tests that run in this process."""
        return Session(options, self._take_job, self._take_shard, self._cancelled)

    def pytest_sessionstart(self) -> None:
        if self._config.pluginmanager.has_plugin("dsession"):  # so no test runs here, which a handler could disturb
            self._handle_sigterm()

    def pytest_runtest_logfinish(self) -> None:
        if not self._handlers and self._ledger.results.jobs:
            self._handle_sigterm()

    def _handle_sigterm(self) -> None:
        self._handlers = ExitStack()
        self._config.add_cleanup(self._handlers.close)
        self._handlers.enter_context(sigterm_interrupts(lambda: bool(self._ledger.results.jobs)))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        channel = node.workerinput[CHANNEL] = node.gateway.newchannel()
        spec = node.gateway.spec
        node.workerinput[_IS_LOCAL] = bool(spec.popen and spec.python in (None, sys.executable))
        origin = node.gateway.id if self._config.getoption("dist") == "each" else ""
        channel.setcallback(partial(self._receive, origin))
        self._channels.append(channel)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        if error and error != "keyboard-interrupt":
            self._ledger.mark_incomplete("a worker died")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._ledger.mark_incomplete("some tests could not be collected")

    def pytest_keyboard_interrupt(self) -> None:
        self._cancel()

    @pytest.hookimpl(trylast=True)  # after xdist has waited for its workers
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        ledger = self._ledger
        self._cancelled.set()
        if self._config.getoption("collectonly") or not (ledger.results.jobs or ledger.shard):
            return
        interrupted = exitstatus == pytest.ExitCode.INTERRUPTED
        if interrupted or exitstatus == pytest.ExitCode.INTERNAL_ERROR or session.shouldfail or session.shouldstop:
            ledger.mark_incomplete("pytest stopped before its last test")
        results = self._results = ledger.close("interrupted" if interrupted else "its test never finished it")
        # Each row of a project's target may have been skipped, so that no test says that nothing was checked.
        unchecked = any(f"{FILE}::" in job.test for job in results.shortfalls())
        if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:  # there are fewer tests than shards
            session.exitstatus = pytest.ExitCode.OK
        if session.exitstatus == pytest.ExitCode.OK and (unchecked or results.gaps()):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)  # so that it follows pytest's own list of failed tests
    def pytest_terminal_summary(self, terminalreporter: Any) -> Iterator[None]:
        yield
        if not self._config.getoption("collectonly") and not self._ledger.shard:
            for line in _left_out(self._project, self._ledger.results):
                terminalreporter.line(f"gemmcheck: {line}", yellow=True)
        if self._results and (self._results.jobs or self._results.gaps()):
            terminalreporter.section("gemmcheck")
            terminalreporter.line(summary(self._results, self._ledger.out, with_faults=False))
            terminalreporter.line(self._ledger.whereabouts())

    def pytest_unconfigure(self) -> None:
        """Their processes have been ending while the reports were written."""
        for thread in self._rows:
            thread.join()

    def _receive(self, origin: str, message: tuple[Any, ...]) -> None:
        match message:
            case "job", state:
                self._take_job(state, origin)
            case "shard", *fields:
                self._take_shard(Shard(*fields))
            case "rows", own, request:
                self._rows.append(take_over(own, request, self._cancelled.is_set))

    def _take_job(self, state: str, origin: str = "") -> None:
        self._ledger.update(state, origin=origin)
        if self._ledger.in_use:
            self._cancel()

    def _take_shard(self, shard: Shard) -> None:
        self._ledger.shard = shard

    def _cancel(self) -> None:
        self._cancelled.set()
        for channel in self._channels:
            with suppress(OSError):
                channel.send(None)


def _left_out(project: Project, results: Results) -> Iterator[str]:
    """What a project holds that the run did not use."""
    if names := [name for name in project.targets if all(job.target != name for job in results.jobs)]:
        yield printable(f"targets of {FILE} that were not checked: {some(names)}")
    replayed = {Path(saved.file).name for job in results.jobs for saved in job.saved}
    folder = project.root / project.settings.get("cases", Settings.cases)
    if files := sorted({path.name for path in folder.rglob("*.json")} - replayed):
        yield printable(f"saved cases that were not replayed: {some(files)}")
