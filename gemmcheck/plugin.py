"""The pytest plugin: options, results from every worker, progress, and the closing table.

It is loaded into every pytest run in the environment, so until a test checks a kernel it imports little
and writes nothing.

A worker's results go over a channel of its own xdist gateway, so remote workers need no shared disk. They
do not ride on test reports, which come only when a test ends: an interrupted search would lose them all.
"""

import argparse
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import pytest

from .project.config import FILE, Project, find_project
from .project.omissions import left_out
from .reports.results import Results
from .reports.terminal import summary, where_to_look
from .run import session
from .run.ledger import Ledger
from .search.settings import Settings

_OPTIONS: dict[str, tuple[type, str]] = {
    "device": (str, "cpu or cuda (default: the GPU if there is one)"),
    "profile": (str, "quick, default or thorough"),
    "seed": (int, "the seed of the search (default: 0)"),
    "timeout": (float, "seconds for one call of a kernel, compilation aside (default: 30)"),
    "sanitize": (str, "run the cases under this tool of compute-sanitizer: memcheck, racecheck or synccheck"),
    "out": (str, "the folder for results, reports and reproducers (default: gemmcheck-out)"),
}
_PROGRESS_INTERVAL = 30.0
_PROJECT = pytest.StashKey[Project]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gemmcheck", "checking matrix-multiply kernels")
    for name, (kind, description) in _OPTIONS.items():
        group.addoption(f"--gemmcheck-{name}", type=kind, metavar=name.upper(), help=description)
    group.addoption("--gemmcheck-plan", help=argparse.SUPPRESS)  # how the command line hands over its work


def pytest_configure(config: pytest.Config) -> None:
    given = {name: config.getoption(f"gemmcheck_{name}") for name in _OPTIONS}
    options = {name: value for name, value in given.items() if value is not None}
    try:
        # The command line's own run has its work already.
        project = Project(config.rootpath) if config.getoption("gemmcheck_plan") else find_project(config.rootpath)
        out = Settings(**project.settings | options).out
    except ValueError as error:
        raise pytest.UsageError(f"gemmcheck: {error}") from None

    if channel := getattr(config, "workerinput", {}).get("gemmcheck"):

        def send(state: str) -> None:
            with suppress(OSError):  # the controller has gone, and the channel's end cancels the search
                channel.send(state)

        current = session.Session(options, send)
        channel.setcallback(lambda _: current.cancelled.set(), endmarker=None)
    else:
        # The command line brings a ledger of its own, and shows the results itself.
        ledger = next((p for p in config.pluginmanager.get_plugins() if isinstance(p, Ledger)), None)
        controller = _Controller(config, ledger or Ledger(out, _writer(config), _PROGRESS_INTERVAL), not ledger)
        config.pluginmanager.register(controller)
        current = session.Session(options, controller.ledger.update)
    current.of_project, config.stash[_PROJECT] = project.settings, project
    session.active.append(current)
    config.add_cleanup(session.active.pop)  # type: ignore[arg-type]


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    """A bare `pytest` checks the project's targets, even where `testpaths` leaves their file out."""
    config, project = session.config, session.config.stash[_PROJECT]
    if project.targets and config.args_source is pytest.Config.ArgsSource.TESTPATHS:
        config.args.append(str(project.file))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    project = parent.config.stash[_PROJECT]
    if not project.targets or file_path != project.file:
        return None
    from .project.collect import ProjectFile

    collector = ProjectFile.from_parent(parent, path=file_path)
    collector.project = project
    return collector


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    current = session.active[-1]
    current.test, current.checks = item.nodeid, 0


def _writer(config: pytest.Config) -> Any:
    def write(line: str) -> None:
        terminal, capture = map(config.pluginmanager.getplugin, ("terminalreporter", "capturemanager"))
        if terminal:
            with capture.global_and_fixture_disabled() if capture else nullcontext():
                terminal.write(f"\ngemmcheck {line}\n", flush=True)

    return write


class _Controller:
    """The hooks of the process that collects the results."""

    def __init__(self, config: pytest.Config, ledger: Ledger, reports: bool) -> None:
        self.ledger = ledger
        self._config, self._reports = config, reports
        self._channels: list[Any] = []
        self._results: Results | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        channel = node.workerinput["gemmcheck"] = node.gateway.newchannel()
        channel.setcallback(self.ledger.update)
        self._channels.append(channel)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and self._config.getoption("maxfail") == 1 and not self._reports:
            self._cancel()

    def pytest_keyboard_interrupt(self) -> None:
        self._cancel()

    @pytest.hookimpl(trylast=True)  # after xdist has waited for its workers
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._reports and self.ledger.results.jobs:
            interrupted = exitstatus == pytest.ExitCode.INTERRUPTED
            self._results = self.ledger.close("interrupted" if interrupted else "its test never finished it")
            # Each row of a project's target may have been skipped, so that no test says that nothing was checked.
            if exitstatus == pytest.ExitCode.OK and any(f"{FILE}::" in x.test for x in self._results.shortfalls()):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._results:
            terminalreporter.section("gemmcheck")
            terminalreporter.line(summary(self._results, self.ledger.out, with_faults=False))
            terminalreporter.line(where_to_look(self.ledger.out))
        if self._reports and not self._config.getoption("collectonly"):
            for line in left_out(self._config.stash[_PROJECT], self.ledger.results):
                terminalreporter.line(f"gemmcheck: {line}", yellow=True)

    def _cancel(self) -> None:
        for channel in self._channels:
            with suppress(OSError):
                channel.send("stop")
