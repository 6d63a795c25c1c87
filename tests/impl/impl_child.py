"""A Python process in which kernels may be interpreted, or the driver replaced, without affecting others.

This module imports Triton late, because Triton reads TRITON_INTERPRET as it is imported.
"""

import contextlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor


@contextlib.contextmanager
def child(setup):
    """Gives `run(function, *args)`, which calls a module-level function in a process prepared by `setup`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=setup) as pool:
        yield lambda function, *args: pool.submit(function, *args).result(timeout=300)


def interpret():
    os.environ["TRITON_INTERPRET"] = "1"
    from gemmcheck.patches.interpreter import mend_interpreter

    mend_interpreter()
