"""The client's end of the fork server."""

import atexit
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import IO, Any

from ..outcome import HarnessError

# Looking for garbage would take an eighth of the time of the imports.
_START = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[2:]; "
    "import gemmcheck.executor.server as s; gc.enable(); s.main(int(sys.argv[1]))"
)

_FROM_SANITIZER = re.compile(rb"========= .*\n")
# Which tell an extension's own check from its misuse of torch.
_CPP_STACKS = {"TORCH_SHOW_CPP_STACKTRACES": "1", "TORCH_DISABLE_ADDR2LINE": "1"}
_CHUNK = 1 << 20


def import_path() -> list[str]:
    """This process's `sys.path`, and the place of this very gemmcheck."""
    return [*map(os.path.abspath, sys.path), str(Path(__file__).parents[2])]


def kernel_environment(device: str) -> dict[str, str]:
    """The environment of a process that runs kernels. Triton reads TRITON_INTERPRET when it is imported."""
    # Workers already fill the cores, and OpenMP's threads do not survive a fork.
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    threads["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # nor is a pool of its processes then taken for a compiler at work
    # torch would keep oneDNN's code for each of the last 1,024 shapes that it multiplied on a CPU, in two caches.
    caches = dict.fromkeys(("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), "8")
    environment = {**caches, **os.environ, **threads, "TRITON_INTERPRET": str(int(device == "cpu"))}
    environment.pop("PYTEST_CURRENT_TEST", None)
    return environment | {"PYTHONUNBUFFERED": "1"}


class Spawner:
    """Any thread may use it."""

    _current: "Spawner | None" = None
    _lock = threading.RLock()

    @classmethod
    def for_device(cls, device: str) -> "Spawner":
        """The running server, or a new one if the environment has changed since it started."""
        with cls._lock:
            environment, current = kernel_environment(device) | _CPP_STACKS, cls._current
            if current is None or current._environment != environment or current._process.poll() is not None:
                cls.stop()
                current = cls._current = cls(environment)
            return current

    @classmethod
    def stop(cls) -> None:
        with cls._lock:
            if (current := cls._current) is None:
                return
            cls._current = None
            current._control.close()
            if not current._ready:  # still importing, and so with no process to end
                current._process.kill()
            if current._process.wait():  # it was killed, and its processes with it, but not what they had started
                for pid in current._pids:
                    with suppress(ProcessLookupError):
                        os.killpg(pid, signal.SIGKILL)
            current._log.close()

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment, self._ready = environment, False
        self._pids: set[int] = set()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (open as long as the server runs)
        self._control, theirs = Pipe()
        with theirs:
            # In a session of its own, Ctrl-C reaches only the client, which then ends it in good order.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *import_path()],
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,
            )

    def spawn(self, log: IO[bytes]) -> tuple[int, Connection]:
        ours, theirs = Pipe()
        with theirs, self._lock:
            self._pids.add(pid := self._ask("spawn", theirs.fileno(), log.fileno()))
            self._ready = True
        return pid, ours

    def end(self, pid: int) -> int | None:
        """Kill a kernel process, and return its exit status; None if it went with a server that has stopped."""
        with self._lock:
            status = None if self._control.closed else int(self._ask(pid))
            self._pids.remove(pid)
            return status

    def _ask(self, request: object, *descriptors: int) -> Any:
        if self._control.closed:
            raise HarnessError("the server of kernel processes has stopped")
        try:
            self._control.send(request)
            for descriptor in descriptors:
                send_handle(self._control, descriptor, self._process.pid)
            return self._control.recv()
        except (EOFError, OSError):
            said = tail(self._log)
            self.stop()
            raise HarnessError(f"the server of kernel processes has stopped\n{said}".strip()) from None
        except BaseException:  # interrupted: its answer would be taken for that to the next request
            self.stop()
            raise


def head(log: IO[bytes], size: int) -> str:
    """The start of what compute-sanitizer has printed, among however much the kernel has."""
    kept, rest, at = b"", b"", 0
    while len(kept) < size and (chunk := os.pread(log.fileno(), _CHUNK, at)):
        lines, _, rest = (rest[-_CHUNK:] + chunk).rpartition(b"\n")
        kept, at = kept + b"".join(_FROM_SANITIZER.findall(lines + b"\n")), at + len(chunk)
    return kept[:size].decode(errors="replace")


def tail(log: IO[bytes], size: int = 2000) -> str:
    """The end of what a process has printed."""
    start = max(os.fstat(log.fileno()).st_size - size, 0)
    return os.pread(log.fileno(), size, start).decode(errors="replace").strip()


atexit.register(Spawner.stop)
