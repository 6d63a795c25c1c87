"""The queues in which a row's failures are followed up beside its search, each in a thread of its own."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from ...outcome import Kind
from ...triage.finding import Finding
from ...triage.postponing import scale_of
from .client import Client


class _Silent(NamedTuple):
    """The name of a queue."""

    cause: tuple[Kind, str] | None


class Queues:
    """The work of one queue is done in order, and that of different queues side by side.

    If it is `inline`, each piece is done at once by the thread that adds it.
    """

    def __init__(self, client: Client, *, inline: bool) -> None:
        self._client, self._inline = client, inline
        self._threads: dict[Hashable, ThreadPoolExecutor] = {}
        self._last: dict[Hashable, Future[None]] = {}
        self._error: BaseException | None = None

    def name_for(self, finding: Finding) -> Hashable:
        """Failures that may well be one fault are followed up one after another.

        Where that is mostly waiting for a process or a compiler, silent ones of different causes go side by side.
        """
        outcome = finding.outcome
        if outcome.is_fatal:
            return outcome.kind, scale_of(finding.case)
        if outcome.kind is Kind.EXCEPTION:
            return outcome.cause
        return _Silent(outcome.cause if self._client.program.slow_to_start else None)

    def add(self, name: Hashable, work: Callable[[], None], otherwise: Callable[[], None]) -> None:
        """`otherwise` is called in its place once any work has raised."""

        def run() -> None:
            try:
                (otherwise if self._error else work)()
            except BaseException as error:
                self._error = self._error or error

        if self._inline:
            return work()
        if name not in self._threads:
            self._threads[name] = ThreadPoolExecutor(1)
        self._last[name] = self._threads[name].submit(run)
        return None

    def is_busy(self, name: Hashable) -> bool:
        return name in self._last and not self._last[name].done()

    def ahead_of(self, name: Hashable) -> list["Future[None]"]:
        """The work on other silent faults that has yet to end, if this queue is for one."""
        return [x for other, x in self._silent_work() if other != name] if isinstance(name, _Silent) else []

    def wait_for_the_silent(self) -> None:
        while work := self._silent_work():
            self.wait(*dict(work))

    def _silent_work(self) -> list[tuple[Hashable, "Future[None]"]]:
        return [(name, x) for name, x in list(self._last.items()) if isinstance(name, _Silent) and not x.done()]

    def check(self) -> None:
        """Raise what any work has."""
        if self._error:
            raise self._error

    def wait(self, *names: Hashable) -> None:
        """For these queues to be empty; or for all, if none is named."""
        for future in [future for name, future in list(self._last.items()) if name in names or not names]:
            self._client.wait(future)
        self.check()

    def close(self) -> None:
        """Cut the work short, and wait for it to end."""
        with self._client.stopping_other_threads():
            wait(self._last.values())
        while self._threads:
            self._threads.popitem()[1].shutdown()
