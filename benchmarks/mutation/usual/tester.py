"""Put a subject through the usual test."""

import subprocess
import sys
import time
from multiprocessing import Pipe
from pathlib import Path

from gemmcheck.engine.workers.spawner import Surroundings
from gemmcheck.properties.case import Case
from gemmcheck.targets.builtin import DISPATCH, builtin_target
from gemmcheck.targets.target import Target

from ..records import Tested
from ..subjects import Subject
from .criteria import CRITERIA
from .trials import describe, trials

# A trial hangs if it takes so many times as long as the right kernel's, and at least so many seconds.
_SLOWDOWN = 10
_LEAST_SECONDS = {"cpu": 5.0, "cuda": 60.0}
_PATIENCE = 600.0


class UsualTest:
    """A catch does not count on a trial where the criterion also fails a right kernel.

    That is the unmutated one, or for a planted fault the built-in kernel of its op.
    """

    def __init__(self, device: str) -> None:
        self._device = device
        self._baselines: dict[tuple[str, Case], tuple[list[str], float]] = {}
        self._channel, theirs = Pipe()
        with theirs:
            self._server = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.server", str(theirs.fileno())],
                cwd=Path(__file__).parents[3],
                env=Surroundings.here().environment(device),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        self._channel.recv()

    def close(self) -> None:
        self._channel.close()
        self._server.wait()

    def test(self, subject: Subject) -> Tested:
        right = subject.original or builtin_target(subject.target.op, DISPATCH, "fixed")
        cases = list(trials(subject.target.space))
        caught: dict[str, str] = {}
        void: dict[str, list[str]] = {}
        for case in cases:
            if (right.path, case) not in self._baselines:
                started = time.monotonic()
                answer = self.run(right, case, _PATIENCE)
                if isinstance(answer, str):
                    return Tested(id=subject.id, device=self._device, ran=False, note=f"the right kernel: {answer}")
                self._baselines[right.path, case] = answer, time.monotonic() - started
            unfit, seconds = self._baselines[right.path, case]
            for name in unfit:
                void.setdefault(name, []).append(describe(case))
            if undecided := [name for name in CRITERIA if name not in caught and name not in unfit]:
                answer = self.run(subject.target, case, max(_SLOWDOWN * seconds, _LEAST_SECONDS[self._device]))
                if isinstance(answer, str):
                    caught |= dict.fromkeys(undecided, f"{describe(case)}: {answer}")
                else:
                    caught |= {name: describe(case) for name in undecided if name in answer}
        return Tested(id=subject.id, device=self._device, caught=caught, trials=len(cases), void=void)

    def run(self, target: Target, case: Case, timeout: float) -> list[str] | str:
        """The criteria that fail, or how the call ended if it gave no result."""
        self._channel.send((target, case, self._device, timeout))
        answer: list[str] | str = self._channel.recv()
        return answer
