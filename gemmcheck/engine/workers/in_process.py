"""Run cases in the caller's process, where a debugger can reach. Nothing contains a crash or a hang."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from ...outcome import RESIZED, Loaded, Outcome
from ...plan.fills.fill import Fill, History
from ...properties.case import Case
from ...tally import Batch
from ...targets.tables import Hint
from .program import Program

T = TypeVar("T")


class InProcess:
    history: History = ()
    waited = 0.0

    def __init__(self, program: Program) -> None:
        self._program = program

    @cached_property
    def _executor(self) -> Any:
        from ...executor.executor import Executor  # loads torch, which a process that only drives does without

        return Executor(self._program.target, self._program.device, lambda pulse: None)

    def disturbers(self) -> set[Program]:
        return set()

    def start(self, *, ahead: bool = False) -> Loaded:
        return self._executor.loaded  # type: ignore[no-any-return]

    def hints(self) -> list[list[Hint]]:
        return self._executor.hints()  # type: ignore[no-any-return]

    def compute(self, function: Callable[[], T]) -> T:
        return function()

    def run_each(self, cases: Sequence[Case], timeout: float, pause: Callable[[], None]) -> Iterator[Outcome]:
        return (self.run(case, timeout, measured=True) for case in cases)

    def run(self, case: Case, timeout: float, measured: bool = False) -> Outcome:
        outcome: Outcome = self._executor.run(case, measured)
        return self._executor.run(case) if outcome.where == RESIZED else outcome

    def run_batch(self, fill: Fill, timeout: float) -> Batch | Outcome:
        from ...executor.batch import run_batch

        return run_batch(self._executor, fill)

    def turn_to(self, program: Program) -> bool:
        return False

    def stop(self) -> None:
        """There is no process to end."""

    close = learn_imports = stop
