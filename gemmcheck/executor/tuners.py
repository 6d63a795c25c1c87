"""Have a kernel's tuners take the config of each case, and tell what they took."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..patches.autotuners import name_of, steer_autotuners
from ..targets.builtin import has_our_tuner
from ..targets.target import Target
from .errors import does_not_fit


class Autotuners:
    """Triton's, and their subclasses."""

    def __init__(self) -> None:
        self._pinned: list[int | None] = [None]
        self._taken: dict[Any, int] = {}  # each that has run, with its config

    @contextmanager
    def steered(self) -> Iterator[None]:
        self._taken, undo = steer_autotuners(self._pinned)
        try:
            yield
        finally:
            undo()

    def pin(self, config: int | None) -> None:
        self._pinned[0] = config

    @property
    def choice(self) -> tuple[int, int]:
        """How many configs the largest that has run has, and which it took."""
        tuner = max(self._taken, key=lambda tuner: len(tuner.configs), default=None)
        return (len(tuner.configs), self._taken[tuner]) if tuner else (0, 0)

    @property
    def name(self) -> str:
        return name_of(*self._taken) if len(self._taken) == 1 else ""

    def would_pass_over(self, error: BaseException) -> bool:
        return bool(self._taken) and does_not_fit(error)


class OurTuner:
    """That of the built-in kernels. Only of a pinned call does it tell."""

    name = ""

    def __init__(self) -> None:
        from ..impl.frame.tuning import MOST_TIMED, PIN  # which no other kernel's process loads

        self._pin, self._configs = PIN, MOST_TIMED
        self._ended_with = 0, 0

    @contextmanager
    def steered(self) -> Iterator[None]:
        self._ended_with = 0, 0
        try:
            yield
        finally:
            self._ended_with = self.choice
            self._pin.set(None)

    def pin(self, config: int | None) -> None:
        self._pin.set(config)

    @property
    def choice(self) -> tuple[int, int]:
        return (self._configs, (self._pin.place or 0) % self._configs) if self._pin.is_taken else self._ended_with

    def would_pass_over(self, error: BaseException) -> bool:
        return False


def tuners_of(target: Target) -> Autotuners | OurTuner:
    return OurTuner() if has_our_tuner(target) else Autotuners()
