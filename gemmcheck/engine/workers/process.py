"""Drive a kernel process: send it cases, time them, and replace it when it crashes or hangs."""

import os
import select
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import IO, Any, NamedTuple, TypeVar

import psutil

from ...host import sanitizer
from ...host.capacity import ANYWHERE, Place
from ...outcome import RESIZED, HarnessError, Kind, Loaded, Outcome, Phase, Pulse, patience
from ...plan.fills.fill import Fill, History
from ...properties.case import Case
from ...properties.limits import MAX_EARLIER_CALLS
from ...tally import Batch
from ...targets.tables import Hint
from .exit_status import cause_of_death, with_last_words
from .program import Program
from .spawner import Spawner, head, tail
from .troubles import Disturbers, Troubles
from .watchdog import PATIENCE, Watchdog

T = TypeVar("T")

_POLL = 0.1
_BETWEEN_CHECKS = 0.45  # for a compiler at work, since each reads every process's status
# On a CPU, a huge case is given up when it has touched so much memory.
_CPU_BYTES = 2**30
# The sanitizer prints from another process.
_REPORT_DELAY = 0.05
# A process keeps every kernel that it has loaded, so it is replaced after so many cases.
_LIFETIME = 1000
_SENT_AHEAD = 8  # cases, so that a process does not wait for its driver. Their pipe has room for them.
_QUICK_CASE = 0.05  # seconds. After a slower one that gains nothing, and would hold up more urgent work.
_SLOW_START = 2.0
_FEWEST_IMPORTS = 100  # modules, that are worth another server


class _Child(NamedTuple):
    spawner: Spawner
    pid: int
    channel: Connection


class KernelProcess:
    """`tick` is called several times a second while waiting, and may raise to stop."""

    def __init__(
        self,
        program: Program,
        place: Place = ANYWHERE,
        troubles: Troubles | None = None,
        tick: Callable[[], None] = lambda: None,
        watchdog: Watchdog | None = None,
    ) -> None:
        self._program, self._place, self._troubles, self._callers_tick = program, place, troubles or Troubles(), tick
        self._watchdog = watchdog or Watchdog(on_cards=program.device == "cuda")
        self._wrapper = sanitizer.command(program.tool) if program.tool else []
        self._child: _Child | None = None
        self._loaded: Loaded | None = None
        self._cases = 0  # since it started
        self._ahead = _SENT_AHEAD
        self._sent: deque[object] = deque()  # requests whose replies have yet to be read
        self._log: IO[bytes] = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed in close)
        self._pulse = Pulse(Phase.HARNESS)
        self._calls: deque[Case | Fill] = deque(maxlen=MAX_EARLIER_CALLS + 1)
        # Each tells of other processes' crashes and hangs since one of this one's last two cases began.
        self._watches: deque[Disturbers] = deque(maxlen=2)
        self.waited = 0.0  # seconds for the present call, compilation aside

    @property
    def history(self) -> History:
        """What its process ran before the latest case."""
        return list(self._calls)[:-1]

    @property
    def disturbers(self) -> Disturbers:
        """Tells, at any later time, whose processes have had trouble since this one was last seen to work."""
        return self._watches[0]

    def start(self, *, ahead: bool = False) -> Loaded:
        """Load the target, unless it is loaded. Raises ValueError if it cannot be.

        A process that starts `ahead` of its work takes a turn for its CUDA context.
        """
        if self._child and self._loaded and (self._sent or self._cases < _LIFETIME):
            return self._loaded
        if self._child and self._cases < _LIFETIME:  # it has had another target
            with suppress(HarnessError, ValueError):  # which may be of that one's making
                loaded: Loaded = self._ask(self._program.target, PATIENCE)
                self._loaded = loaded
                return loaded
        self.stop()
        asked = time.monotonic()
        try:
            self._loaded = self._load(asked, ahead)
        except HarnessError:
            if time.monotonic() - asked > PATIENCE:
                self._watchdog.note_no_start(self._program, asked)
            raise
        self._watchdog.note_start(self._program)
        return self._loaded

    def _load(self, asked: float, ahead: bool) -> Loaded:
        def tick() -> None:
            self._tick()
            if time.monotonic() - asked > PATIENCE:
                raise HarnessError(f"the server of kernel processes had not started after {PATIENCE:g} s")

        self._begin_anew()
        program = self._program
        self._clear_the_log()
        self._child = _Child(*Spawner.spawn(program.device, program.surroundings, program.imports, self._log, tick))
        started, where = time.monotonic(), (program.surroundings.folder, program.surroundings.path)
        with suppress(ConnectionError):  # if it has died, reading tells
            self._child.channel.send((*where, program.device, self._wrapper, program.guards, self._place, ahead))
        try:
            loaded: Loaded = self._ask(program.target, PATIENCE)
        finally:
            if self._wrapper and (reason := sanitizer.why_unusable(tail(self._log, 20_000))):
                raise ValueError(f"compute-sanitizer cannot run here: {reason}")
        program.starts_slowly |= time.monotonic() - started > _SLOW_START
        return loaded

    def renew(self, resupply: Callable[["KernelProcess"], None] = lambda used: None) -> None:
        """The next case is to be its process's first. `resupply` may have it take another's over."""
        if self._cases:
            self.stop()
            resupply(self)

    def turn_to(self, program: Program) -> bool:
        """Whether it can. If so, its process loads that target next."""
        if self._sent or not program.may_follow(self._program):
            return False
        self._program, self._loaded = program, None
        self._calls.clear()
        return True

    def take_over(self, unused: "KernelProcess") -> None:
        """Once it has no process of its own."""
        self._begin_anew()
        self._log, unused._log = unused._log, self._log
        self._child, self._loaded, unused._child = unused._child, unused._loaded, None

    def _begin_anew(self) -> None:
        self._calls.clear()
        self._cases = 0
        self._watches.extend([self._troubles.watch(self)] * 2)

    def hints(self) -> list[list[Hint]]:
        self.start()
        return self._ask("hints", PATIENCE)  # type: ignore[no-any-return]

    def compute(self, function: Callable[[], T]) -> T:
        """On the process's core, and not under the lock that this one's threads share."""
        self.start()
        return self._ask(function, PATIENCE)  # type: ignore[no-any-return]

    def run_each(self, cases: Sequence[Case], timeout: float, pause: Callable[[], None]) -> Iterator[Outcome]:
        """They are measured too. To leave off early ends the process, if it has been sent more.

        `pause` is called where the process may be given other work, which is never between a case and its warm-up.
        """
        try:
            for at, case in enumerate(cases):
                if not (self._sent or case.way.on_gpu):
                    pause()
                self.start()
                for coming in () if self._wrapper else cases[at + len(self._sent) : at + self._ahead]:
                    if coming.vast or coming.before[_SENT_AHEAD:]:
                        break
                    self._send((coming, True))
                started, outcome = time.monotonic(), self.run(case, timeout, measured=True)
                self._ahead = _SENT_AHEAD if time.monotonic() - started < _QUICK_CASE else 1
                yield outcome
        finally:
            if self._sent:
                self.stop()

    def learn_imports(self) -> None:
        """Have a server import what the kernel has, for the processes to come. Its first call may add much more."""
        program, when = self._program, "called" if self._calls else "loaded"
        if when not in program.asked_for_imports and program.searched and self._child and not self._wrapper:
            program.asked_for_imports.add(when)
            imports = tuple(dict.fromkeys((*program.imports, *self._ask("imports", PATIENCE))))
            if len(imports) >= len(program.imports) + _FEWEST_IMPORTS:
                Spawner.start(program.device, program.surroundings, imports)
                program.imports = imports

    def run(self, case: Case, timeout: float, measured: bool = False) -> Outcome:
        try:
            outcome = self._run(case, timeout, measured)
        except HarnessError as error:
            if "CUDA error" not in str(error):
                raise
            # On a shared card, a context has been seen to die between calls while others were crashing.
            outcome = self._run(case, timeout, measured)
            outcome = replace(outcome, hazard=outcome.hazard or "a CUDA error between calls, and none in a new process")
        if outcome.where == RESIZED:  # and it may have kept that tensor
            self._program.guards = False
            self.stop()
            outcome = self._run(case, timeout)
        return self._at_fence(case, outcome, timeout) if case.fence and outcome.kind is Kind.CRASH else outcome

    def run_batch(self, fill: Fill, timeout: float) -> Batch | Outcome:
        """An outcome, if the process did not live to say which case it is of."""
        self._begin(fill)
        try:
            reply: Batch | Outcome = self._ask(fill, timeout)
        except HarnessError as error:
            if "CUDA error" not in str(error):
                raise
            reply = Outcome(Kind.CRASH, "a CUDA error between calls")
        if isinstance(reply, Outcome) and self._place.card:
            self._troubles.note(self._program, self)
        if isinstance(reply, Outcome) or any(outcome.kind is Kind.STRAY_WRITE for _, outcome in reply.failures):
            self.stop()
        return reply

    def _at_fence(self, case: Case, outcome: Outcome, timeout: float) -> Outcome:
        """Tell a crash from a read that only the unmapped page makes one."""
        watches = list(self._watches)
        try:
            if not (outcome.is_bad_address or self._run(case, timeout).is_bad_address):
                return outcome
            unfenced = self._run(replace(case, fence=""), timeout)
            if unfenced.kind is not Kind.PASS:
                return unfenced
            if not self._run(case, timeout).repeats(outcome):  # the fence is not why it crashed
                return outcome
        finally:
            self._watches.extend(watches)
        side = "before the start" if case.fence == "before" else "past the end"
        if self._program.target.strict:
            detail = f"a read {side} of an operand, whose value is not used\n{outcome.detail}"
            return replace(outcome, kind=Kind.STRAY_READ, where="", detail=detail, spoils=True)
        hazard = f"a read {side} of an operand, which crashes if the page there is unmapped"
        return replace(unfenced, hazard=hazard, spoils=True)

    def _begin(self, call: Case | Fill) -> Loaded:
        self._tick()
        loaded = self.start()
        self._cases += 1
        self._calls.append(call)
        self._watches.append(self._troubles.watch(self))
        return loaded

    def _run(self, case: Case, timeout: float, measured: bool = False) -> Outcome:
        outcome = self._call(case, timeout, measured, self._begin(case).pid)
        if outcome.is_fatal and self._place.card:
            self._troubles.note(self._program, self)
        if outcome.is_fatal:
            outcome = replace(with_last_words(outcome, tail(self._log, 20_000)), repairs=self._pulse.repairs)
        # Its CUDA context is dead, or its memory may be damaged.
        stray = outcome.kind is Kind.STRAY_WRITE and self._program.device == "cpu"
        if outcome.is_fatal or outcome.spoils or stray or (outcome.is_fault and case.vast):
            self.stop()
        return outcome

    def _call(self, case: Case, timeout: float, measured: bool, pid: int) -> Outcome:
        thrifty = self._program.device == "cpu" and (case.vast or case.sampled)
        most = psutil.Process(pid).memory_info().rss + _CPU_BYTES if thrifty and case.vast else 0
        try:
            seconds = patience(case, timeout, self._program.device, bool(self._wrapper))
            outcome: Outcome = self._ask((case, measured), seconds, most)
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
        self._sent.clear()
        if self._child is None:
            return None
        child, self._child, self._loaded = self._child, None, None
        with child.channel:
            return child.spawner.end(child.pid, self._watchdog.gives_up)

    def close(self) -> None:
        with self._log, suppress(HarnessError):
            self.stop()

    def _tick(self) -> None:
        stall = self._watchdog.look()
        self._callers_tick()
        if stall:
            raise HarnessError(stall)

    def _clear_the_log(self) -> None:
        self._log.seek(0)  # for the kernel process too, which shares the open file
        self._log.truncate()

    def _send(self, request: object) -> None:
        assert self._child
        if self._loaded and not self._sent:
            self._clear_the_log()
        self._sent.append(request)
        with suppress(ConnectionError):  # if it has died, reading tells
            if self._loaded:
                self._child.channel.send(request)
            else:
                _send_meanwhile(self._child.channel, request)

    def _ask(self, request: object, timeout: float, most_bytes: int = 0) -> Any:
        """The reply to a request, which may have been sent ahead."""
        self._pulse = Pulse(Phase.HARNESS)
        try:
            if not self._sent:
                self._send(request)
            assert self._sent[0] == request
            reply = self._wait(timeout, most_bytes)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):  # in the main thread, so there is no scheduler to say so
                self._watchdog.users.append(lambda: True)
            self.stop()
            raise
        finally:
            self.waited = 0.0
        if self._sent:
            self._sent.popleft()
        if isinstance(reply, Exception):
            self.stop()
            raise reply
        return reply

    def _wait(self, timeout: float, most_bytes: int) -> Any:
        assert self._child
        channel, pid = self._child.channel, self._loaded.pid if self._loaded else self._child.pid
        started = last = time.monotonic()
        unchecked, poller = 0.0, select.poll()  # the channel's own `poll` would build a selector for each message
        poller.register(channel, select.POLLIN)
        while True:
            ready = bool(poller.poll(1000 * _POLL))
            now = time.monotonic()
            if ready or self._pulse.phase is Phase.KERNEL:
                self._watchdog.note_life()
            if self._pulse.phase is Phase.KERNEL:
                # A long gap means that this process was stopped or starved, and the other with it.
                unchecked += min(now - last, 2 * _POLL)
            if unchecked > min(_BETWEEN_CHECKS, timeout / 8):
                self.waited, unchecked = self.waited + unchecked * (ready or not _has_busy_child(pid)), 0.0
            last = now
            if ready:
                try:
                    reply = channel.recv()
                except (EOFError, ConnectionError):
                    return cause_of_death(self.stop(), self._pulse.phase, tail(self._log))
                if not isinstance(reply, Pulse):
                    return reply
                self._pulse = reply
                self.waited, unchecked = (0.0, 0.0) if reply.restart else (self.waited, unchecked)
            elif self.waited > timeout:
                return Outcome(Kind.HANG, detail=f"the call had not returned after {timeout:g} s")
            elif most_bytes and psutil.Process(pid).memory_info().rss > most_bytes:
                return Outcome(Kind.SKIP, f"a huge case came to need over {_CPU_BYTES >> 30} GiB on a CPU", spoils=True)
            if now - started > max(PATIENCE, 2 * timeout):
                doing = self._pulse.phase if self._loaded else "starting a worker"
                return HarnessError(f"gave up after {now - started:.0f} s, while {doing}")
            self._tick()


def _send_meanwhile(channel: Connection, request: object) -> None:
    """A target may not fit in the pipe, and a process that is stuck in starting never reads it."""
    pickled, own = ForkingPickler.dumps(request), Connection(os.dup(channel.fileno()))

    def send() -> None:
        with own, suppress(ConnectionError):
            own.send_bytes(pickled)

    threading.Thread(target=send, daemon=True).start()


def _has_busy_child(pid: int) -> bool:
    """Whether a compiler that Triton does not announce, such as nvcc or gcc, is at work for the kernel."""
    try:
        children = psutil.Process(pid).children(recursive=True)
        return any(child.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP) for child in children)
    except psutil.NoSuchProcess:
        return False
