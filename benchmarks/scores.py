"""What the benchmarks of faults and controls record of a run, and say at their end."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar


@dataclass(frozen=True)
class Record:
    name: str
    part: str  # "control", or the kind of fault
    dtype: str
    verdict: str
    reason: str
    seconds: float


R = TypeVar("R", bound=Record)


def surprises(records: Sequence[R], headline: Callable[[R], str]) -> Iterator[str]:
    for record in records:
        if record.verdict != ("verified" if record.part == "control" else "fault"):
            yield f"{'Not verified' if record.part == 'control' else 'Missed'}: {headline(record)}"


def went_wrong(records: Sequence[Record], planned: int) -> bool:
    """Whether there was a false alarm, or a run that gave no results."""
    alarms = any(record.verdict == "fault" for record in records if record.part == "control")
    return alarms or len(records) < planned or any(record.verdict == "no results" for record in records)
