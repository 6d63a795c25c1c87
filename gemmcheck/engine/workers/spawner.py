"""The client's end of the fork server. A run starts that first of all, so this imports none of the project."""

import atexit
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import PathFinder
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import IO, Any, ClassVar

import psutil

# Looking for garbage would take an eighth of the time of the imports. `main` turns it on again.
_START = """
import gc, sys
gc.disable()
sys.path[:] = sys.argv[2:]
from gemmcheck.executor.preload import preparing_launches
with preparing_launches():
    from gemmcheck.executor.server import main
main(int(sys.argv[1]))
"""

_FROM_SANITIZER = re.compile(rb"========= .*\n")
# Which tell an extension's own check from its misuse of torch.
_CPP_STACKS = {"TORCH_SHOW_CPP_STACKTRACES": "1", "TORCH_DISABLE_ADDR2LINE": "1"}
# These differ between the processes of one pytest run, which share a server. readline sets the last two.
_OF_ONE_PROCESS = re.compile("PYTEST_CURRENT_TEST|PYTEST_XDIST_.*|COLUMNS|LINES")
_CHUNK = 1 << 20
_DYING = 0.002, 0.02  # seconds between two looks, at first and at most
_STOPPING = 0.4  # seconds for a server to end, which waits for its processes to


@dataclass(frozen=True)
class Surroundings:
    """What a kernel process takes from the one that asked for a check, as they were when it asked."""

    folder: str
    path: list[str]
    variables: dict[str, str]

    @classmethod
    def here(cls) -> "Surroundings":
        variables = {name: value for name, value in os.environ.items() if not _OF_ONE_PROCESS.fullmatch(name)}
        return cls(os.getcwd(), [*map(os.path.abspath, sys.path), str(Path(__file__).parents[3])], variables)

    def environment(self, device: str) -> dict[str, str]:
        """Of a process that runs kernels. Triton reads TRITON_INTERPRET when it is imported."""
        # Processes already fill the cores, and OpenMP's threads do not survive a fork.
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        threads["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # nor is a pool of them then taken for a compiler at work
        # torch would keep oneDNN's code for each of the last 1,024 shapes that it multiplied on a CPU, in two caches.
        caches = dict.fromkeys(("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), "8")
        own = {"TRITON_INTERPRET": str(int(device == "cpu")), "PYTHONUNBUFFERED": "1"}
        return caches | self.variables | threads | own

    @cached_property
    def libraries(self) -> list[str | None]:
        """Where its path leads for torch and Triton. A test may put its own first, after a server has started."""
        return [spec.origin if (spec := PathFinder.find_spec(x, self.path)) else None for x in ("torch", "triton")]


class Spawner:
    """There is a server for each environment that is in use, and one for each set of slow imports on top of that.

    Any thread may use them.
    """

    _running: ClassVar[list["Spawner"]] = []
    _lock = threading.RLock()

    @classmethod
    def start(cls, device: str, surroundings: Surroundings, imports: tuple[str, ...] = ()) -> "Spawner":
        """The running server, or a new one, which goes on importing by itself."""
        with cls._lock:
            setting = surroundings.environment(device) | _CPP_STACKS, surroundings.libraries
            for each in cls._running[:]:
                unwanted = each._setting != setting or (imports and each._imports not in ((), imports))
                if each._process.poll() is not None or (unwanted and not each._pids):
                    each.stop()
            if not (same := [each for each in cls._running if (each._setting, each._imports) == (setting, imports)]):
                cls._running += (same := [cls(setting, imports, surroundings.path)])
            return same[0]

    @classmethod
    def spawn(
        cls, device: str, surroundings: Surroundings, imports: tuple[str, ...], log: IO[bytes], tick: Callable[[], None]
    ) -> tuple["Spawner", int, Connection]:
        """A new kernel process, with these imports if a server is ready with them.

        `tick` is called while the plain server is importing, and may raise to stop.
        """
        ours, theirs = Pipe()
        with theirs, cls._lock:
            tick()
            plain = cls.start(device, surroundings)
            better = (x for x in cls._running if (x._setting, x._imports) == (plain._setting, imports))
            server = next((x for x in better if x._is_ready()), plain)
            if not server._ready:
                server._ready = server._ask(None, tick=tick)
            pid = server._ask("spawn", theirs.fileno(), log.fileno())
            server._pids.add(pid)
        return server, pid, ours

    @classmethod
    def stop_all(cls) -> None:
        with cls._lock:
            for each in cls._running[:]:
                each.stop()

    def stop(self) -> None:
        self._running.remove(self)
        self._control.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOPPING * self._ready)  # one that is still importing has no process to end
        if self._process.returncode != 0:  # its processes are killed with it, but not what they have started
            self._process.kill()
            for pid in self._pids:
                kill_group(pid)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOPPING)
        self._log.close()

    def __init__(self, setting: tuple[dict[str, str], object], imports: tuple[str, ...], path: list[str]) -> None:
        """`setting` is the environment, and whatever else the users of one server must agree on."""
        self._setting, self._imports, self._ready = setting, imports, False
        self._pids: set[int] = set()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (open as long as the server runs)
        self._control, theirs = Pipe()
        with theirs:
            # In a session of its own, Ctrl-C reaches only the client, which then ends it in good order.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *path],
                env=setting[0],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,
            )
        self._control.send(imports)

    def _is_ready(self) -> bool:
        """It says so once, unless its imports have failed or have started CUDA."""
        with suppress(EOFError, OSError):
            self._ready = self._ready or (self._control.poll() and self._control.recv())
        return self._ready

    def end(self, pid: int, gives_up: Callable[[float], bool]) -> int | None:
        """Kill a kernel process, and return its exit status.

        None if it went with a server that has stopped, or if the caller `gives_up`, told how long it has waited.
        """
        # At once, so that processes give up their cards side by side.
        if self._process.poll() is None and not self._control.closed:
            with suppress(psutil.NoSuchProcess):
                (process := psutil.Process(pid)).kill()
                (pause, longest), waited = _DYING, 0.0
                while not _has_ended(process):
                    if gives_up(waited):  # the server is not asked, since it would wait too
                        kill_group(pid)
                        threading.Thread(target=self._end_some_time, args=(pid,), daemon=True).start()
                        return None
                    time.sleep(pause)
                    pause, waited = min(1.25 * pause, longest), waited + pause
        with self._lock:
            status = None if self._control.closed else int(self._ask(pid))
            self._pids.remove(pid)
            return status

    def _end_some_time(self, pid: int) -> None:
        with suppress(Exception):  # the server has stopped
            self.end(pid, lambda waited: False)

    def _ask(self, request: object, *descriptors: int, tick: Callable[[], None] = lambda: None) -> Any:
        """With no request, it waits to be told that the server is ready."""
        if self._control.closed:
            raise _stopped("")
        try:
            if request is not None:
                self._control.send(request)
            for descriptor in descriptors:
                send_handle(self._control, descriptor, self._process.pid)
            while not self._control.poll(0.1):
                tick()
            return self._control.recv()
        except (EOFError, OSError):
            said = tail(self._log)
            self.stop()
            raise _stopped(said) from None
        except BaseException:  # interrupted: its answer would be taken for that to the next request
            self.stop()
            raise


def _has_ended(process: psutil.Process) -> bool:
    """It is a zombie as soon as its first thread has ended, while another may still be in the card's driver."""
    return bool(process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1)


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def _stopped(said: str) -> Exception:
    from ...outcome import HarnessError

    return HarnessError(f"the server of kernel processes has stopped\n{said}".strip())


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


atexit.register(Spawner.stop_all)
