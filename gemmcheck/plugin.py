"""The pytest plugin: options, the number of workers, and what is collected.

It is loaded into every pytest run in the environment, so unless its tests check kernels it imports little,
and starts and writes nothing.
"""

import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pytest

from .engine.ledger import Ledger
from .reports.blocks import printable
from .reports.progress import Progress
from .reports.results import Shard
from .run import session
from .run.controller import CHANNEL, Controller, worker_session
from .run.expecting import expects_checks, get_ready_for_rows, start_server
from .run.shards import cut, parse_shard
from .run.stopping import EarlyStop
from .settings import Settings
from .targets.project import Project, find_project

_OPTIONS: dict[str, tuple[type, str]] = {
    "device": (str, "cpu or cuda (default: the GPU if there is one)"),
    "profile": (str, "quick, default or thorough"),
    "seed": (int, "the seed of the search (default: 0)"),
    "timeout": (float, "seconds for one call of a kernel, compilation aside (default: 30)"),
    "sanitize": (str, "run the cases under this tool of compute-sanitizer: memcheck, racecheck or synccheck"),
    "out": (str, "the folder for results, reports and reproducers (default: gemmcheck-out)"),
}
_PROGRESS_INTERVAL = 30.0
_EARLY_STOP = pytest.StashKey[EarlyStop]()
_EXPECTS_CHECKS = pytest.StashKey[bool]()
_PROJECT = pytest.StashKey[Project]()
_SETTINGS = pytest.StashKey[Settings]()
_SHARD = pytest.StashKey[Shard]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    config: Any = pluginmanager.get_plugin("pytestconfig")
    config.stash[_EARLY_STOP] = EarlyStop(config)
    pluginmanager.register(config.stash[_EARLY_STOP])
    group = parser.getgroup("gemmcheck", "checking matrix-multiply kernels")
    for name, (kind, description) in _OPTIONS.items():
        group.addoption(f"--gemmcheck-{name}", type=kind, metavar=name.upper(), help=description)
    group.addoption("--gemmcheck-shard", metavar="2/4", help="run this part of all the tests, in a CI matrix")


def _read(config: pytest.Config) -> tuple[dict[str, Any], Project, Settings]:
    """The options that were given, the project, and the settings that come of the two."""
    given = {name: config.getoption(f"gemmcheck_{name}") for name in _OPTIONS}
    options = {name: value for name, value in given.items() if value is not None}
    try:
        if (shard := config.getoption("gemmcheck_shard")) is not None:
            config.stash[_SHARD] = parse_shard(shard)
        project = find_project(config.rootpath)
        return options, project, Settings(**project.settings | options)
    except ValueError as error:
        raise pytest.UsageError(printable(f"gemmcheck: {error}")) from None


def _start_if_wanted(config: pytest.Config, project: Project, settings: Settings) -> None:
    """A second call replaces the server only if a conftest.py has changed the environment since."""
    if _EXPECTS_CHECKS not in config.stash:
        config.stash[_EXPECTS_CHECKS] = expects_checks(config, project)
    if config.stash[_EXPECTS_CHECKS]:
        start_server(settings.device)


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    options, project, settings = _read(config)
    concerned = options or project.targets or settings.device == "cuda"
    if not concerned or config.getoption("numprocesses") != "auto" or "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ:
        return None
    _start_if_wanted(config, project, settings)  # before the cards are counted
    from .host.capacity import places

    return len(places(settings.device))


def pytest_configure(config: pytest.Config) -> None:
    options, project, settings = _read(config)
    if CHANNEL in (worker := getattr(config, "workerinput", {})):
        current = worker_session(worker, options)
    else:
        _start_if_wanted(config, project, settings)
        ledger = Ledger(settings.out, Progress(_writer(config), _PROGRESS_INTERVAL))
        config.pluginmanager.register(controller := Controller(config, project, ledger))
        config.stash[_EARLY_STOP].ledger = ledger
        current = controller.session(options)
        if project.targets and config.getoption("maxschedchunk", 0) is None:
            config.option.maxschedchunk = 1  # rows are slow and stand together, so a chunk would hold many
    current.of_project, config.stash[_PROJECT] = project.settings, project
    current.folder, config.stash[_SETTINGS] = settings.out.resolve(), settings
    session.active.append(current)
    config.add_cleanup(session.active.pop)  # type: ignore[arg-type]


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    """A bare `pytest` checks the project's targets, even where `testpaths` leaves their file out."""
    config, project = session.config, session.config.stash[_PROJECT]
    if project.targets and config.args_source is pytest.Config.ArgsSource.TESTPATHS:
        config.args.append(str(project.file))
    if config.stash.get(_EXPECTS_CHECKS, False) and config.pluginmanager.has_plugin("dsession"):
        get_ready_for_rows(config.stash[_SETTINGS].device)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    project = parent.config.stash[_PROJECT]
    if not project.targets or file_path != project.file:
        return None
    from .run.collect import ProjectFile

    collector = ProjectFile.from_parent(parent, path=file_path)
    collector.project = project
    return collector


@pytest.hookimpl(trylast=True)  # after -k and -m
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if items and (shard := config.stash.get(_SHARD, None)):
        own, shard = cut(items, lambda item: getattr(item, "target_id", item.nodeid), shard, config.stash[_SETTINGS])
        config.hook.pytest_deselected(items=list(set(items) - set(own)))
        items[:] = own
        session.active[-1].send_shard(shard)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    current = session.active[-1]
    current.test, current.checks = item.nodeid, 0


def _writer(config: pytest.Config) -> Callable[[str], None]:
    def write(line: str) -> None:
        terminal, capture = map(config.pluginmanager.getplugin, ("terminalreporter", "capturemanager"))
        if terminal:
            with capture.global_and_fixture_disabled() if capture else nullcontext():
                terminal.write(f"\ngemmcheck {line}\n", flush=True)

    return write
