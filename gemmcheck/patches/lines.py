"""See which lines of a kernel's own Python run. Nothing here loads torch."""

import atexit
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FrameType
from typing import Any, ClassVar

_FREE_TOOLS = (3, 4)  # those of `sys.monitoring` that Python keeps for no debugger, profiler or coverage tool


class Lines:
    """`is_own` is given the name of a module. `hit` has the lines that ran in each of the code objects of those."""

    def __init__(self, is_own: Callable[[str], bool]) -> None:
        self._is_own = is_own
        self._foreign: set[str] = set()  # files
        self.stopped = False
        self.reset()

    def reset(self) -> None:
        self.hit: dict[CodeType, set[int]] = {}
        self._by_id: dict[int, tuple[CodeType, set[int]]] = {}  # to hash code is to hash all that it holds

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Before Python 3.12 a thread has one tracer. If that is a debugger's, it stays, and nothing is seen."""
        if not self.stopped and hasattr(sys, "monitoring"):
            _Monitor.begin(self)
        elif not self.stopped and sys.gettrace() is None:
            sys.settrace(self.enter)
        try:
            yield
        finally:
            self._pause()

    def stop(self) -> None:
        """For good, and forget what has been seen."""
        self._pause()
        self.stopped = True
        self.reset()

    def _pause(self) -> None:
        _Monitor.lines = None
        if sys.gettrace() == self.enter:
            sys.settrace(None)

    def unwatched(self, work: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """For a compiler or an interpreter, which a tracer would slow down."""
        tracing, monitored = sys.gettrace() == self.enter, _Monitor.lines
        self._pause()
        try:
            return work(*args, **kwargs)
        finally:
            _Monitor.lines = None if self.stopped else monitored
            if tracing and not self.stopped and sys.gettrace() is None:
                sys.settrace(self.enter)

    def owns(self, frame: FrameType) -> bool:
        return self._is_own(str(frame.f_globals.get("__name__", "")))

    def enter(self, frame: FrameType, event: str, argument: object) -> Any:
        if (file := frame.f_code.co_filename) in self._foreign:
            return None
        if self.owns(frame):
            return self.step
        self._foreign.add(file)
        return None

    def step(self, frame: FrameType, event: str, argument: object) -> Any:
        if event == "line":
            self.note(frame.f_code, frame.f_lineno)
        return self.step

    def note(self, code: CodeType, line: int) -> None:
        if (known := self._by_id.get(id(code))) is None:
            known = self._by_id[id(code)] = code, self.hit.setdefault(code, set())
        known[1].add(line)


class _Monitor:
    """From Python 3.12. It stays on once begun: to switch it costs more than a call, and foreign code drops out."""

    lines: ClassVar[Lines | None] = None
    _owner: ClassVar[Lines | None] = None  # the first, which says whose code is whose
    _tool: ClassVar[int] = 0
    _api: ClassVar[Any] = getattr(sys, "monitoring", None)

    @classmethod
    def begin(cls, lines: Lines) -> None:
        api, cls.lines = cls._api, lines
        for tool in () if cls._owner else _FREE_TOOLS:
            with suppress(ValueError):  # it is taken
                api.use_tool_id(tool, "gemmcheck")
                cls._tool, cls._owner = tool, lines
                api.register_callback(tool, api.events.PY_START, cls.enter)
                api.register_callback(tool, api.events.LINE, cls.step)
                api.set_events(tool, api.events.PY_START)
                atexit.register(api.set_events, tool, 0)  # Python clears this module before the last finalisers run
                return

    @classmethod
    def enter(cls, code: CodeType, offset: int) -> Any:
        if cls._owner and cls._owner.owns(sys._getframe(1)):
            if cls.lines is None:  # it is no part of a call now, but may be later
                return None
            cls._api.set_local_events(cls._tool, code, cls._api.events.LINE)
        return cls._api.DISABLE

    @classmethod
    def step(cls, code: CodeType, line: int) -> None:
        if cls.lines is not None:
            cls.lines.note(code, line)


# A compiler of Python frames must leave these alone.
CALLBACKS: tuple[Callable[..., Any], ...] = (
    *(Lines.enter, Lines.step, Lines.note, Lines.unwatched),
    *(_Monitor.enter, _Monitor.step),
)
