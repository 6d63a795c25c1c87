"""Runs each trial in a fork of its own, so that a crash or a hang ends only that. It never starts CUDA itself."""

import os
import resource
import signal
import sys
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import NoReturn

import triton

import gemmcheck.impl  # noqa: F401 (once, rather than in each fork)
from gemmcheck.patches.interpreter import mend_interpreter
from gemmcheck.properties.case import Case
from gemmcheck.targets.target import Target

from .call import failed_criteria


def serve(client: Connection) -> None:
    """Answers each request with the criteria that failed, or with a word for how the call ended."""
    if triton.knobs.runtime.interpret:
        mend_interpreter()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    client.send("ready")
    with suppress(EOFError, ConnectionError):
        while True:
            request = client.recv()
            ours, theirs = Pipe()
            if (pid := os.fork()) == 0:
                _try(theirs, *request)
            theirs.close()
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            with ours:
                client.send(ours.recv() if status == 0 else "hang" if status == -signal.SIGALRM else "crash")


def _try(parent: Connection, target: Target, case: Case, device: str, timeout: float) -> NoReturn:
    try:
        signal.setitimer(signal.ITIMER_REAL, timeout)
        try:
            parent.send(failed_criteria(target.load(), case, device))
        except Exception as error:
            parent.send(f"exception: {error}"[:300])
        os._exit(0)
    finally:
        os._exit(1)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
