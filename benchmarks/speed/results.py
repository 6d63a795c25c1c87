"""What a run finds, and its file: a line of JSON for each row."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

FIXED, TUNED, TORCH, DEEP_GEMM = "fixed", "tuned", "torch", "DeepGEMM"
OURS, PEERS = (FIXED, TUNED), (TORCH, DEEP_GEMM)

Way = Literal["card", "eager"]


@dataclass(frozen=True)
class Run:
    seed: int
    rows: int  # that it set out to time
    has_goals: bool
    machine: dict[str, str]


@dataclass
class Timed:
    """The last three are by contestant. Times are the seconds of one call."""

    number: int
    kind: str
    row: str
    flops: int
    card: dict[str, float] = field(default_factory=dict)
    eager: dict[str, float] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # why it was not timed

    def seconds(self, way: Way, names: Iterable[str]) -> float:
        """Of the fastest of these, or NaN if none was timed."""
        times = self.card if way == "card" else self.eager
        return min((times[name] for name in names if name in times), default=math.nan)

    def speed_up(self, way: Way, name: str = FIXED, over: Iterable[str] = PEERS) -> float:
        return self.seconds(way, over) / self.seconds(way, [name])


def as_line(run: Run, timed: Timed) -> str:
    return json.dumps({**asdict(timed), "run": asdict(run)})


def read(file: Path) -> tuple[Run, list[Timed]]:
    """Raises ValueError if the file is not that of one run."""
    try:
        lines = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
        runs, rows = [Run(**line.pop("run")) for line in lines], [Timed(**line) for line in lines]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{file} is not a file that --out wrote: {error!r}") from error
    if not runs or runs.count(runs[0]) < len(runs):
        raise ValueError(f"{file} should hold the rows of one run")
    return runs[0], rows
