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
    from gemmcheck.process.interpreter import mend_interpreter

    mend_interpreter()


def interpret_beside_fake_tensors():
    """Without the guard on stores, which asks every live tensor for its span. A fake one's may be a symbol."""
    os.environ["TRITON_INTERPRET"] = "1"
    from gemmcheck.process import interpreter

    interpreter.REPAIRS = tuple(repair for repair in interpreter.REPAIRS if repair.__name__ != "mend_wild_stores")
    interpreter.mend_interpreter()
