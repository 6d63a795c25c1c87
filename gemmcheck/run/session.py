"""What a test needs to know of the pytest run around it. Importing this loads next to nothing."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..reports.results import Shard


@dataclass
class Session:
    options: dict[str, Any]  # those of `Settings` that the command line gave
    send: Callable[[str], None]  # a job's JSON, on its way to the ledger
    send_shard: Callable[[Shard], None] = lambda shard: None
    cancelled: threading.Event = field(default_factory=threading.Event)
    of_project: dict[str, Any] = field(default_factory=dict)  # those that its pyproject.toml gives
    folder: Path | None = None  # the one that the run writes to
    is_worker: bool = False  # of xdist
    hand_over: Callable[..., Any] | None = None  # as `run_rows`, on the scheduler of a worker's controller
    test: str = ""
    checks: int = 0

    @property
    def next_name(self) -> str:
        """A name for the next check, which tells it from the others that its test makes."""
        return f"{self.test} ({self.checks + 1})" if self.checks else self.test

    def name_check(self) -> str:
        name, self.checks = self.next_name, self.checks + 1
        return name


# The last is the innermost: a test may itself run pytest.
active: list[Session] = []


def current() -> Session | None:
    """None outside pytest."""
    return active[-1] if active else None
