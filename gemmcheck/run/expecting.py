"""Tell, before anything is collected, that a pytest run will check kernels, and get ready meanwhile.

A wrong guess costs only time: a check starts whatever it finds missing.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from importlib import import_module
from itertools import islice
from pathlib import Path

import pytest

from ..targets.project import Project

_ONLY_ASKING = ("help", "version", "collectonly", "showfixtures", "show_fixtures_per_test", "markers", "setupplan")
_MOST_FILES = 1000  # and folders to look at, since every pytest run pays for the look


def expects_checks(config: pytest.Config, project: Project) -> bool:
    """Whether the project's targets, or a test file that calls `verify`, are among what will run on this host."""
    remote = config.getoption("tx", None) and not config.getoption("numprocesses", None)
    if remote or any(config.getoption(name, None) for name in _ONLY_ASKING):
        return False
    paths = [Path(os.path.abspath(config.invocation_params.dir / x.partition("::")[0])) for x in config.args]
    bare = config.args_source is pytest.Config.ArgsSource.TESTPATHS
    if project.targets and (bare or any(map(project.file.is_relative_to, paths))):
        return True
    found = (file for path in paths for file in _under(path, config.getini("norecursedirs")))
    tests = (x for x in islice(found, _MOST_FILES) if x in paths or _is_like(x.name, config.getini("python_files")))
    return any(map(_calls_verify, tests))


def _under(path: Path, left_out: Sequence[str]) -> Iterator[Path]:
    yield path
    for folder, folders, files in os.walk(path):
        folders[:] = [name for name in folders if name != "__pycache__" and not _is_like(name, left_out)]
        yield from (Path(folder, name) for name in (*files, *folders))


def _is_like(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def _calls_verify(file: Path) -> bool:
    with suppress(OSError):
        text = file.read_bytes() if file.suffix == ".py" and file.is_file() else b""
        return b"gemmcheck" in text and b"verify(" in text
    return False


def start_server(device: str) -> None:
    """It imports torch by itself, while pytest starts its workers and collects."""
    from ..engine.workers.spawner import Spawner, Surroundings

    with suppress(OSError):
        Spawner.start(device, Surroundings.here())


def get_ready_for_rows(device: str) -> None:
    """For a controller to do while its workers start."""
    from ..host.capacity import places

    import_module("..engine.engine", __package__)
    places(device)  # it keeps what it learns of the cards
