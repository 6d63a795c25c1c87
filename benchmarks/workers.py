"""Worker processes that end with the benchmark, however it ends. Left behind, they would slow its next run."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

SPAWN = multiprocessing.get_context("spawn")


def pool_of(count: int, begin: Callable[[], object] | None = None) -> ProcessPoolExecutor:
    """Each worker first calls `begin`."""
    return ProcessPoolExecutor(count, SPAWN, start_worker, (begin,))


def start_worker(begin: Callable[[], object] | None) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if begin:
        begin()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
