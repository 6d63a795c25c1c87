"""Work that goes on beside a row's search, in threads of its own."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from .client import Client


class Queues:
    """The work of one queue is done in order, and that of different queues side by side.

    If it is `inline`, each piece is done at once by the thread that adds it.
    """

    def __init__(self, client: Client, *, inline: bool) -> None:
        self._client, self._inline = client, inline
        self._threads: dict[Hashable, ThreadPoolExecutor] = {}
        self._last: dict[Hashable, Future[None]] = {}
        self._error: BaseException | None = None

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

    def unfinished(self) -> dict[Hashable, "Future[None]"]:
        """The last piece of work in each queue that has any."""
        return {name: future for name, future in list(self._last.items()) if not future.done()}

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
