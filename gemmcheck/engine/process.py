"""Drive a kernel process: send it cases, time them, and replace it when it crashes or hangs."""

import os
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import IO, Any, NamedTuple

import psutil

from ..host import sanitizer
from ..host.capacity import ANYWHERE, Place
from ..host.neighbours import Neighbours
from ..outcome import RESIZED, HarnessError, Kind, Loaded, Outcome, Phase, Pulse, patience
from ..properties.case import MAX_EARLIER_CALLS, Case
from ..targets.tables import Hint
from ..targets.target import Target
from .exit_status import cause_of_death, with_last_words
from .spawner import Spawner, head, import_path, tail

_POLL = 0.1
# Loading a target, or one case with all its compilation, is given up after so long.
_PATIENCE = 1800.0
# On a CPU, a huge case is given up when it has touched so much memory.
_CPU_BYTES = 2**30
# Where a process takes so long to load, and has had to be replaced, others are loaded ahead. They hold memory, so they
# are dropped once a process has lasted so many cases.
_SLOW_START, SPARES, _CASES_WITH_SPARES = 2.0, 2, 200
# The sanitizer prints from another process.
_REPORT_DELAY = 0.05
# A process keeps every kernel that it has loaded, so it is replaced after so many cases.
_LIFETIME = 1000


class _Child(NamedTuple):
    spawner: Spawner
    pid: int
    channel: Connection
    log: IO[bytes]
    troubles: int  # of its neighbours, before it

    def end(self) -> int | None:
        with self.channel:
            return self.spawner.end(self.pid)


class KernelProcess:
    """`tick` is called several times a second while waiting, and may raise to stop."""

    def __init__(
        self,
        target: Target,
        device: str,
        tick: Callable[[], None] = lambda: None,
        tool: str = "",
        place: Place = ANYWHERE,
    ) -> None:
        self._target, self._device, self._tick, self._place = target, device, tick, place
        self.neighbours = Neighbours(place.card, tick)
        self._troubles = 0, 0  # of theirs, before the last case but one and before the last
        self._calm: list[int] = []  # and before each try of the latest case
        self._wrapper = sanitizer.command(tool) if tool else []
        self._child: _Child | None = None
        self._spares: deque[_Child] = deque()
        self._starts = self._cases = 0  # the second counts from the latest start
        self.slow_to_start = False
        self._guards = True  # around what the kernel allocates
        self._pid = 0  # of the process that calls the kernel, which the sanitizer starts as a child
        self._log: IO[bytes] = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed in close)
        self._pulse = Pulse(Phase.HARNESS)
        self.waited = 0.0  # seconds for the present call, compilation aside
        self.history: deque[Case] = deque(maxlen=MAX_EARLIER_CALLS)  # what its process ran before the latest case
        self._latest: list[Case] = []

    def start(self) -> Loaded:
        """Load the target in a fresh process. Raises ValueError if it cannot be loaded."""
        self.stop()
        self.history.clear()
        self._latest.clear()
        spare = self._spares.popleft() if self._spares else None
        self._child = spare or self._spawn()
        self._log.close()
        self._log, started = self._child.log, time.monotonic()
        self._starts, self._cases = self._starts + (self._cases < _LIFETIME), 0
        self._troubles = self._child.troubles, self._child.troubles
        while self.slow_to_start and self._starts > 1 and len(self._spares) < SPARES:
            self._spares.append(self._spawn())
        try:
            loaded: Loaded = self._exchange([], _PATIENCE)
        finally:
            if self._wrapper and (reason := sanitizer.why_unusable(tail(self._log, 20_000))):
                raise ValueError(f"compute-sanitizer cannot run here: {reason}")
        self._pid = loaded.pid
        self.slow_to_start |= not spare and (self._device == "cuda" or time.monotonic() - started > _SLOW_START)
        return loaded

    def _spawn(self) -> _Child:
        """It goes on to load the target by itself."""
        spawner, log = Spawner.for_device(self._device), tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        pid, channel = spawner.spawn(log)
        with suppress(ConnectionError):  # if it has died, reading tells
            channel.send((os.getcwd(), import_path(), self._device, self._wrapper, self._guards, self._place))
            channel.send(self._target)
        return _Child(spawner, pid, channel, log, self.neighbours.troubles)

    def _drop_spares(self) -> None:
        while self._spares:
            with (spare := self._spares.pop()).log:
                spare.end()

    def hints(self) -> list[list[Hint]]:
        if self._child is None:
            self.start()
        return self._exchange(["hints"], _PATIENCE)  # type: ignore[no-any-return]

    @property
    def was_disturbed(self) -> bool:
        """Whether another process has crashed or hung since this one was last seen to work."""
        return self.neighbours.troubles > min(self._calm, default=0)

    def run(self, case: Case, timeout: float, measured: bool = False) -> Outcome:
        self._calm.clear()
        try:
            outcome = self._run(case, timeout, measured)
        except HarnessError as error:
            if "CUDA error" not in str(error):
                raise
            # On a shared card, a context has been seen to die between calls while others were crashing.
            outcome = self._run(case, timeout, measured)
            outcome = replace(outcome, hazard=outcome.hazard or "a CUDA error between calls, and none in a new process")
        if outcome.where == RESIZED:  # and it may have kept that tensor
            self._guards = False
            self._drop_spares()
            self.stop()
            outcome = self._run(case, timeout)
        return self._at_fence(case, outcome, timeout) if case.fence and outcome.kind is Kind.CRASH else outcome

    def _at_fence(self, case: Case, outcome: Outcome, timeout: float) -> Outcome:
        """Tell a crash from a read that only the unmapped page makes one."""
        if not (outcome.is_bad_address or self._run(case, timeout).is_bad_address):
            return outcome
        unfenced = self._run(replace(case, fence=""), timeout)
        if unfenced.kind is not Kind.PASS:
            return unfenced
        if not self._run(case, timeout).repeats(outcome):  # the fence is not why it crashed
            return outcome
        side = "before the start" if case.fence == "before" else "past the end"
        if self._target.strict:
            detail = f"a read {side} of an operand, whose value is not used\n{outcome.detail}"
            return replace(outcome, kind=Kind.STRAY_READ, where="", detail=detail, spoils=True)
        hazard = f"a read {side} of an operand, which crashes if the page there is unmapped"
        return replace(unfenced, hazard=hazard, spoils=True)

    def _run(self, case: Case, timeout: float, measured: bool = False) -> Outcome:
        if self._child is None or self._cases >= _LIFETIME:
            self.start()
        with self.neighbours.among():
            self._troubles = self._troubles[1], self.neighbours.troubles
            self._calm.append(self._troubles[0])
            outcome = self._call(case, timeout, measured)
            if outcome.is_fatal:
                self.neighbours.note_trouble()
                outcome = replace(with_last_words(outcome, tail(self._log, 20_000)), repairs=self._pulse.repairs)
            # Its CUDA context is dead, or its memory may be damaged.
            stray = outcome.kind is Kind.STRAY_WRITE and self._device == "cpu"
            if outcome.is_fatal or outcome.spoils or stray or (outcome.is_fault and case.vast):
                self.stop()
        return outcome

    def _call(self, case: Case, timeout: float, measured: bool) -> Outcome:
        self._cases += 1
        if self._cases == _CASES_WITH_SPARES:
            self._drop_spares()
        self.history += self._latest
        self._latest = [case]
        thrifty = self._device == "cpu" and (case.vast or case.sampled)
        most = psutil.Process(self._pid).memory_info().rss + _CPU_BYTES if thrifty and case.vast else 0
        try:
            seconds = patience(case, timeout, self._device, bool(self._wrapper))
            outcome: Outcome = self._exchange([(case, measured)], seconds, most)
        except HarnessError:
            # With no caching allocator, a process aborts when it frees a tensor after its context has died.
            if not (self._wrapper and (found := sanitizer.reported(head(self._log, 200_000)))):
                raise
            return found
        if thrifty and case.sampled and outcome.kind is Kind.HANG:
            outcome = Outcome(Kind.SKIP, "too slow to finish on a CPU", spoils=True)
        if self._wrapper:
            time.sleep(_REPORT_DELAY * (10 if outcome.is_fatal else 1))
            if found := sanitizer.reported(head(self._log, 200_000)):
                outcome = replace(found, launches=outcome.launches, configs=outcome.configs, config=outcome.config)
        return outcome

    def stop(self) -> int | None:
        if self._child is None:
            return None
        child, self._child = self._child, None
        return child.end()

    def close(self) -> None:
        with self._log, suppress(HarnessError):
            self.stop()
            self._drop_spares()

    def _exchange(self, messages: list[object], timeout: float, most_bytes: int = 0) -> Any:
        assert self._child
        channel = self._child.channel
        if messages:
            self._log.seek(0)  # for the kernel process too, which shares the open file
            self._log.truncate()
        self._pulse = Pulse(Phase.HARNESS)
        try:
            with suppress(ConnectionError):  # if it has died, reading tells
                for message in messages:
                    channel.send(message)
            reply = self._wait(channel, timeout, most_bytes)
        except BaseException:
            self.stop()
            raise
        finally:
            self.waited = 0.0
        if isinstance(reply, Exception):
            self.stop()
            raise reply
        return reply

    def _wait(self, channel: Connection, timeout: float, most_bytes: int) -> Any:
        started = last = time.monotonic()
        while True:
            ready = channel.poll(_POLL)
            now = time.monotonic()
            if self._pulse.phase is Phase.KERNEL and (ready or not _has_busy_child(self._pid)):
                # A long gap means that this process was stopped or starved, and the other with it.
                self.waited += min(now - last, 2 * _POLL)
            last = now
            if ready:
                try:
                    reply = channel.recv()
                except (EOFError, ConnectionError):
                    return cause_of_death(self.stop(), self._pulse.phase, tail(self._log))
                if not isinstance(reply, Pulse):
                    return reply
                self._pulse, self.waited = reply, 0.0 if reply.restart else self.waited
            elif self.waited > timeout:
                return Outcome(Kind.HANG, detail=f"the call had not returned after {timeout:g} s")
            elif most_bytes and psutil.Process(self._pid).memory_info().rss > most_bytes:
                return Outcome(Kind.SKIP, f"a huge case came to need over {_CPU_BYTES >> 30} GiB on a CPU", spoils=True)
            if now - started > max(_PATIENCE, 2 * timeout):
                return HarnessError(f"gave up after {now - started:.0f} s, while {self._pulse.phase}")
            self._tick()


def _has_busy_child(pid: int) -> bool:
    """Whether a compiler that Triton does not announce, such as nvcc or gcc, is at work for the kernel."""
    try:
        children = psutil.Process(pid).children(recursive=True)
        return any(child.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP) for child in children)
    except psutil.NoSuchProcess:
        return False


class InProcess:
    """Runs cases in the caller's process, where a debugger can reach. Nothing contains a crash or a hang."""

    history = ()
    waited = 0.0
    slow_to_start = was_disturbed = False
    neighbours = Neighbours()

    def __init__(self, target: Target, device: str, tick: Callable[[], None] = lambda: None) -> None:
        self._target, self._device, self._tick = target, device, tick

    def start(self) -> Loaded:
        from ..executor.executor import Executor

        self._executor = Executor(self._target, self._device, lambda pulse: None)
        return self._executor.loaded

    def run(self, case: Case, timeout: float, measured: bool = False) -> Outcome:
        self._tick()
        outcome = self._executor.run(case, measured)
        return self._executor.run(case) if outcome.where == RESIZED else outcome

    def hints(self) -> list[list[Hint]]:
        return self._executor.hints()

    def stop(self) -> None:
        """There is no process to end."""

    close = stop


def open_process(
    target: Target,
    device: str,
    in_process: bool,
    tick: Callable[[], None] = lambda: None,
    tool: str = "",
    place: Place = ANYWHERE,
) -> KernelProcess | InProcess:
    """`tool` names one of compute-sanitizer's, to run the kernel process under."""
    return InProcess(target, device, tick) if in_process else KernelProcess(target, device, tick, tool, place)
