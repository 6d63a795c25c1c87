"""The scheduler of a host. It owns the cores and cards, and deals work to whichever executor is free."""

import threading
import time
from bisect import insort
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count, takewhile
from typing import Any

from ..host.capacity import ANYWHERE, SMALL_BYTES, Place
from .workers.in_process import InProcess
from .workers.process import KernelProcess
from .workers.program import Program
from .workers.spares import Spares
from .workers.troubles import Troubles
from .workers.watchdog import Watchdog

URGENT = (0,)  # the rank of work that a row is waiting for
_POLL, _FEW_WAITERS = 0.05, 8  # more than these each wake less often, or waking would be most of the driver's work
# After urgent work an executor waits so long for the next step of it, which would else wait for a whole group to end.
_FOR_THE_NEXT_STEP = 0.03
# An executor waits so long for more of its own kernel's work, where to load another's takes seconds.
_LINGERING = 0.3
# A call that waits for a card waits while every busy process has its turn, so more of these only slow each other.
_LOOPS_AT_ONCE = 4
_EXECUTORS_FOR_A_SPARE = 8  # so that spare processes add little to what the host must hold


class Slot:
    """A place on the machine, with a process for the kernel and one for that which it is compared with.

    With no `spares`, they run in the caller's process.
    """

    def __init__(
        self,
        place: Place,
        troubles: Troubles,
        watchdog: Watchdog,
        *,
        spares: Spares | None = None,
        give_way: Callable[["Slot"], None] = lambda slot: None,
    ) -> None:
        self.closing = False
        self.give_way = partial(give_way, self)  # for long work to call, wherever its process could do other work
        self.place, self._troubles, self._watchdog, self._spares = place, troubles, watchdog, spares
        self.program: Program | None = None
        self.ticket: Ticket | None = None  # that it is at work on
        self._processes: dict[bool, KernelProcess | InProcess] = {}

    @property
    def process(self) -> KernelProcess | InProcess:
        return self._open(other=False)

    @property
    def other(self) -> KernelProcess | InProcess:
        return self._open(other=True)

    def _open(self, *, other: bool) -> KernelProcess | InProcess:
        assert self.program
        if other not in self._processes:
            program = self.program.other if other else self.program
            self._processes[other] = (
                KernelProcess(program, self.place, self._troubles, self.tick, self._watchdog)
                if self._spares
                else InProcess(program)
            )
        return self._processes[other]

    def renew(self) -> None:
        """The next case is to be its process's first."""
        if self._spares and self.program and isinstance(self.process, KernelProcess):
            self.process.renew(partial(self._spares.resupply, self.program, self.place, self.tick))

    def tick(self) -> None:
        """Raises if the work is no longer wanted."""
        self._watchdog.look()
        if self.ticket:
            self.ticket.tick(max((process.waited for process in self._processes.values()), default=0))
        elif self.closing or (self.program and self.program.ended):
            raise CancelledError

    @property
    def is_spent(self) -> bool:
        """Whether it has processes for which no work will come."""
        return bool(self._processes and self.program and self.program.ended and not self.program.shares_processes)

    def get_ready(self) -> None:
        """Start a process ahead of the work. If that fails, so will the work, which can say why."""
        if self.is_spent:
            self.close()
        elif self.program and self.program.is_worth_starting_ahead:
            with suppress(Exception):
                self.process.start(ahead=True)

    def serve(self, ticket: "Ticket", *, anew: bool) -> None:
        try:
            if anew and not all(x.turn_to(ticket.program) for x in self._processes.values()):
                self.close()
            self.tick()
            ticket.future.set_result(ticket.work(self))
        except BaseException as error:
            ticket.future.set_exception(error)

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].close()


@dataclass(eq=False)
class Ticket:
    program: Program
    work: Callable[[Slot], Any]
    tick: Callable[[float], None]  # is told how long the present call has taken, and may raise to end the work
    rank: tuple[int, ...] = ()  # the least goes first
    bytes: int = 0  # of a card, at the most
    alone: bool = False  # nothing else runs meanwhile
    loops: bool = False  # it makes slow calls for seconds on end
    future: "Future[Any]" = field(default_factory=Future)


class Scheduler:
    """Any thread may use it."""

    def __init__(self, places: list[Place]) -> None:
        self.troubles, self.watchdog = Troubles(), Watchdog(on_cards=any(place.card for place in places))
        self._spares = Spares(len(places) // _EXECUTORS_FOR_A_SPARE, self.troubles, self.watchdog)
        self._slots = [
            Slot(place, self.troubles, self.watchdog, spares=self._spares, give_way=self._give_way) for place in places
        ]
        self._queues: dict[Program, list[tuple[tuple[int, ...], int, Ticket]]] = {}
        self._alone: list[Ticket] = []
        self._waiters: set[int] = set()
        self._order, self._changed, self._closed = count(), threading.Condition(), False
        self._threads = [threading.Thread(target=self._serve, args=(x,), daemon=True) for x in self._slots]
        for thread in self._threads:
            thread.start()

    @property
    def width(self) -> int:
        return len(self._slots)

    @property
    def waiters(self) -> int:
        """The threads that are waiting for work to end: about one for each row."""
        return len(self._waiters)

    def submit(self, ticket: Ticket) -> "Future[Any]":
        with self._changed:
            if ticket.alone:
                self._alone.append(ticket)
            else:
                insort(self._queues.setdefault(ticket.program, []), (ticket.rank, next(self._order), ticket))
            self._changed.notify_all()
        return ticket.future

    def end(self, program: Program) -> None:
        """It has no more work to come. Its processes give up their cards while the caller goes on."""
        with self._changed:
            program.ended = True
            self._changed.notify_all()
        self._spares.end(program)

    def at_work_on_cards(self) -> list[Ticket]:
        with self._changed:
            return [slot.ticket for slot in self._slots if slot.ticket and slot.place.card]

    def wait(self, future: "Future[Any]") -> bool:
        """For a moment. Whether it is done."""
        if not future.done():
            self._waiters.add(thread := threading.get_ident())
            with suppress(CancelledError, TimeoutError):
                future.exception(_POLL * max(self.waiters / _FEW_WAITERS, 1))
            self._waiters.discard(thread)
        return future.done()

    def close(self) -> None:
        """Its users have ended their work."""
        with self._changed:
            self._closed = True
            for slot in self._slots:
                slot.closing = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()
        self._spares.close()

    def _serve(self, slot: Slot) -> None:
        was_urgent = False
        while not self._closed:
            anew = self._wait_for_work(slot, was_urgent * _FOR_THE_NEXT_STEP)
            was_urgent = bool(slot.ticket and slot.ticket.rank == URGENT)
            if slot.ticket:
                slot.serve(slot.ticket, anew=anew)
            with self._changed:
                slot.ticket = None
                self._changed.notify_all()
            slot.get_ready()
        slot.close()

    def _give_way(self, slot: Slot) -> None:
        """Do its program's urgent work first. Work that takes turns at a card's memory is not broken into."""
        own, for_next = slot.ticket, 0.0
        while own and own.rank != URGENT and not own.alone and own.bytes <= SMALL_BYTES:
            with self._changed:
                self._changed.wait_for(self._has_urgent_work, for_next)
                if self._alone or not (ticket := self._take(slot, own.program, only_urgent=True)):
                    return
                slot.ticket, for_next = ticket, _FOR_THE_NEXT_STEP
            slot.serve(ticket, anew=False)
            with self._changed:
                slot.ticket = own
                self._changed.notify_all()
            slot.tick()

    def _wait_for_work(self, slot: Slot, for_urgent: float) -> bool:
        """Give it a ticket, unless it has a process to start or end. Returns whether it has another program now."""
        idle_since, had = time.monotonic(), slot.program
        with self._changed:
            self._changed.wait_for(self._has_urgent_work, for_urgent)
            while not self._closed:
                if ticket := self._next_for(slot, time.monotonic() - idle_since):
                    slot.program, slot.ticket = ticket.program, ticket
                    break
                if slot.is_spent:
                    break
                wide = [x.program for x in self._slots if x.program and x.program.is_worth_starting_ahead]
                if wide and not had:
                    slot.program = min(wide, key=wide.count)
                    break
                self._changed.wait(_LINGERING)
        return slot.program is not had

    def _has_urgent_work(self) -> bool:
        return any(queue and queue[0][0] == URGENT for queue in self._queues.values())

    def _next_for(self, slot: Slot, idle: float) -> Ticket | None:
        busy = [x.ticket for x in self._slots if x.ticket]
        self._alone = [ticket for ticket in self._alone if not ticket.future.cancelled()]
        if self._alone or any(ticket.alone for ticket in busy):
            return self._alone.pop(0) if not busy and self._alone[0].future.set_running_or_notify_cancel() else None
        return next(filter(None, (self._take(slot, program) for program in self._programs_for(slot, idle))), None)

    def _take(self, slot: Slot, program: Program, *, only_urgent: bool = False) -> Ticket | None:
        queue = self._queues.get(program, [])
        first = takewhile(lambda x: x[0] == URGENT or not only_urgent, queue[:])
        for entry in (x for x in first if x[2].future.cancelled() or self._has_room(slot, x[2])):
            queue.remove(entry)
            if entry[2].future.set_running_or_notify_cancel():
                return entry[2]
            self._changed.notify_all()
        return None

    def _programs_for(self, slot: Slot, idle: float) -> list[Program]:
        """Those whose work it may take, the first first. Each program that has work gets an executor."""
        self._queues = {program: queue for program, queue in self._queues.items() if queue}
        holders = Counter(x.program for x in self._slots)
        waiting = {x.program for x in self._slots if not x.ticket and x is not slot}
        others = [x for x in self._queues if x is not slot.program and x not in waiting]
        others.sort(key=lambda program: (holders[program], self._queues[program][0][:2]))
        unserved = [program for program in others if not holders[program]]
        if slot.program in self._queues:
            return [*(unserved if holders[slot.program] > 1 else ()), slot.program]
        if slot.program is None or slot.program.ended or not slot.place.card or idle >= _LINGERING:
            return others
        return [program for program in others if program.may_follow(slot.program)]

    def _has_room(self, slot: Slot, ticket: Ticket) -> bool:
        """Cases that take gigabytes of a card take turns, and so do loops of slow calls."""
        if not (slot.place.card and (ticket.loops or ticket.bytes > SMALL_BYTES)):
            return True
        beside = [x.ticket for x in self._slots if x.ticket and x.place.card == slot.place.card]
        if ticket.loops and ticket.rank != URGENT and sum(x.loops for x in beside) >= _LOOPS_AT_ONCE:
            return False
        taken = sum(x.bytes for x in beside if x.bytes > SMALL_BYTES)
        return ticket.bytes <= SMALL_BYTES or not taken or taken + ticket.bytes <= slot.place.room


class Inline:
    """Does each piece of work in the thread that waits for it, where a debugger can reach."""

    width, waiters = 1, 0

    def __init__(self) -> None:
        self.troubles, self.watchdog = Troubles(), Watchdog(on_cards=False)
        self._slot = Slot(ANYWHERE, self.troubles, self.watchdog)
        self._tickets: dict[Future[Any], Ticket] = {}

    def submit(self, ticket: Ticket) -> "Future[Any]":
        self._tickets[ticket.future] = ticket
        return ticket.future

    def end(self, program: Program) -> None:
        program.ended = True

    def at_work_on_cards(self) -> list[Ticket]:
        return []

    def wait(self, future: "Future[Any]") -> bool:
        if (ticket := self._tickets.pop(future, None)) and future.set_running_or_notify_cancel():
            slot = self._slot
            anew, slot.program, slot.ticket = slot.program is not ticket.program, ticket.program, ticket
            slot.serve(ticket, anew=anew)
        return True

    def close(self) -> None:
        self._slot.close()
