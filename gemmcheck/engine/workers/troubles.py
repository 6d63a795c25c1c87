"""Who has crashed or hung, and so may be to blame for what happened to another process."""

from collections.abc import Callable

from .program import Program

Disturbers = Callable[[], set[Program]]


class Troubles:
    """Crashes and hangs on a host's cards. A crash has been seen to kill another's context, and a hang slows all."""

    def __init__(self) -> None:
        self._causers: list[tuple[Program, object]] = []

    def note(self, program: Program, process: object = None) -> None:
        self._causers.append((program, process))

    def watch(self, process: object) -> Disturbers:
        """Tells which programs have had one since now, in another process."""
        start = len(self._causers)
        return lambda: {program for program, its in self._causers[start:] if its is not process}
