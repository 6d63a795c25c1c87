"""The fork server. It imports torch and Triton once and never starts CUDA, so each fork is quick and clean.

Its one client sends the names of more modules to import, and is told when the server is ready. It then sends "spawn"
with two descriptors, or the id of a process to end. When the client goes away, however it does, the server ends every
kernel process and then itself.
"""

import ctypes
import faulthandler
import gc
import os
import resource
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any, NoReturn

from ..host import sanitizer
from ..host.device import start_device
from ..host.turns import Turns
from ..oracles.intervals.dispatch import OnIntervals
from ..outcome import HarnessError
from ..patches.build_lock import mend_build_locks
from ..patches.dispatch_modes import spare_the_import
from ..patches.hypothesis_constants import forget_local_constants
from ..patches.triton_cache import share_the_cache
from ..plan import explore  # noqa: F401 (so that no kernel process has to import the planners)
from ..plan.fills.fill import Fill
from ..targets.target import Target
from . import preload
from .batch import run_batch
from .executor import Executor
from .frames import text_of

_PR_SET_PDEATHSIG = 1
_SANITIZED = (
    "import sys; sys.path[:] = sys.argv[3:]; import gemmcheck.executor.server as s; "
    "s.serve(s.Connection(int(sys.argv[1])), sys.argv[2], sanitized=True)"
)


def main(descriptor: int) -> NoReturn:
    control, children, turns = Connection(descriptor), set(), Turns()
    preload.import_all(control.recv())
    gc.freeze()  # what has been imported is never garbage, and collecting is then quick
    gc.enable()
    try:
        control.send(True)
        while True:
            request = control.recv()
            if request == "spawn":
                channel, log = recv_handle(control), recv_handle(control)
                if (pid := os.fork()) == 0:
                    control.close()
                    _begin(Connection(channel), log, turns)
                children.add(pid)
                os.close(channel)
                os.close(log)
                control.send(pid)
            else:
                children.remove(request)
                control.send(_end(request))
    except (EOFError, OSError):
        pass
    finally:
        for pid in children:  # all at once, so that they give up their cards side by side
            os.kill(pid, signal.SIGKILL)
        for pid in children:
            _end(pid)
    os._exit(0)


def _end(pid: int) -> int:
    """Kill a kernel process and any compiler that it started. Returns its exit code, or minus its signal."""
    os.kill(pid, signal.SIGKILL)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _begin(channel: Connection, log: int, turns: Turns) -> NoReturn:
    """Make a fork into a kernel process. Under the sanitizer, that has to be a new program."""
    try:
        os.setpgid(0, 0)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log, stream.fileno())
        folder, sys.path[:], device, wrapper, guards, place, ahead = channel.recv()
        os.chdir(folder)
        os.environ.update(place.environment)
        if wrapper:
            os.set_inheritable(channel.fileno(), True)
            command = [*wrapper, sys.executable, "-c", _SANITIZED, str(channel.fileno()), device, *sys.path]
            os.execvpe(command[0], command, os.environ | sanitizer.ENVIRONMENT)
        if ahead and place.card:
            with turns.turn(place.card), suppress(Exception):  # the executor starts it too, and says what is wrong
                start_device(device)
        serve(channel, device, guards=guards)
    finally:
        os._exit(1)


def serve(channel: Connection, device: str, *, sanitized: bool = False, guards: bool = False) -> NoReturn:
    """The life of a kernel process: load a target, and run its cases until it is sent another, or killed."""
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        faulthandler.enable(all_threads=False)
        mend_build_locks()
        share_the_cache()
        spare_the_import(OnIntervals)
        forget_local_constants()
        imports = preload.Imports()
        request = channel.recv()
        while True:
            try:
                executor = Executor(request, device, channel.send, sanitized=sanitized, guards=guards)
            except ValueError as error:
                channel.send(ValueError(text_of(error)))
                break
            channel.send(executor.loaded)
            while not isinstance(request := channel.recv(), Target):
                channel.send(_reply(executor, imports, request))
    except BaseException as error:
        with suppress(OSError):
            channel.send(error if isinstance(error, HarnessError) else HarnessError(traceback.format_exc()))
    finally:
        os._exit(1)


def _reply(executor: Executor, imports: preload.Imports, request: Any) -> object:
    if isinstance(request, Fill):
        return run_batch(executor, request)
    if isinstance(request, str):
        return {"hints": executor.hints, "imports": imports.worth_making_once}[request]()
    if not callable(request):
        return executor.run(*request)
    try:
        return request()
    except ValueError as error:  # a planner has found that the domain holds no case
        return ValueError(text_of(error))
