"""A pytest run that should have checked kernels, and stopped before its first row, leaves no earlier verdict."""

import os
import shlex
from collections.abc import Generator
from contextlib import suppress

import pytest

from ..engine.folder import remove_verdict
from ..engine.ledger import Ledger
from ..targets.project import find_project
from .flags import value_of
from .intended import intended_folder

_ONLY_ASKING = {"-h", "--help", "--version", "--co", "--collect-only", "--collectonly", "--fixtures", "--markers"}
_NORMAL_ENDS = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


class EarlyStop:
    """A pytest plugin. It is there before the command line is parsed, since that may be what fails."""

    def __init__(self, config: pytest.Config) -> None:
        self.ledger: Ledger | None = None
        self._config = config
        self._parsed = self._cut_short = False
        config.add_cleanup(lambda: None if self._parsed else self._remove_verdict())

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self) -> Generator[None, int, int]:
        self._parsed, status = True, None
        try:
            status = yield
            return status
        finally:
            incomplete = self.ledger and self.ledger.incomplete
            if status not in _NORMAL_ENDS or self._cut_short or incomplete:
                self._remove_verdict()

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        bare = self._config.args_source is not pytest.Config.ArgsSource.ARGS  # so the targets were among its tests
        self._cut_short = bare and bool(session.shouldfail or not session.testscollected)

    def _remove_verdict(self) -> None:
        config = self._config
        if hasattr(config, "workerinput") or (self.ledger and self.ledger.has_folder):
            return
        with suppress(ValueError, OSError):  # pytest's own error is the one to show
            words = [*config.getini("addopts"), *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))]
            words += map(str, config.invocation_params.args)
            if _ONLY_ASKING.isdisjoint(words) and self._concerns_us(words):
                out = intended_folder(value_of("--gemmcheck-out", words), config.rootpath)
                remove_verdict(config.invocation_params.dir / out)

    def _concerns_us(self, words: list[str]) -> bool:
        try:
            project = find_project(self._config.rootpath)
        except ValueError:
            return True
        return bool(project.targets) or any(word.startswith("--gemmcheck-") for word in words)
