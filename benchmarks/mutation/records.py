"""What is measured of each subject, and the file of JSON lines that holds it."""

import json
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Options:
    device: str = "cpu"
    profile: str = "default"
    seed: int = 0
    budget: float = 60.0  # until the first report of a fault
    timeout: float = 3.0  # of one call
    shrinking: float = 60.0  # after that report
    minimality: bool = False
    processes: int = field(default=0, compare=False)  # for each search; 0 for as many as fit


class Result(StrEnum):
    FOUND = "found"
    SURVIVED = "survived"
    DOUBTFUL = "doubtful"  # a fault was reported, but the unmutated kernel fails on that case too
    ERROR = "error"
    NOT_RUN = "not run"  # this machine cannot


@dataclass(frozen=True, kw_only=True)
class Minimality:
    simpler: str  # a change after which the case still fails; empty if it is minimal
    tried: int
    exhaustive: bool  # every lower value of every size was due to be tried


@dataclass(frozen=True, kw_only=True)
class Searched:
    """By gemmcheck."""

    id: str
    options: Options
    result: Result
    note: str = ""
    seconds: float = 0.0  # until the first report, or until the search ended
    cases: int = 0
    kind: str = ""
    message: str = ""
    case: dict[str, Any] = field(default_factory=dict)
    shrunk: bool = False  # to the end
    shrunk_after: float = 0.0  # seconds from the start of the search
    minimality: Minimality | None = None
    script_lines: int = 0  # of the reproducer, with its comments and blanks
    script_needs: str = ""  # earlier calls, special memory or the like, which no short one has
    reproduced: bool | None = None  # None if the reproducer was not run


@dataclass(frozen=True, kw_only=True)
class Tested:
    """By the usual test."""

    id: str
    device: str
    ran: bool = True
    note: str = ""
    caught: dict[str, str] = field(default_factory=dict)  # for each criterion that fails it, the first trial that does
    trials: int = 0
    void: dict[str, list[str]] = field(default_factory=dict)  # the trials on which a criterion fails a right kernel


Record = Searched | Tested


def append(file: Path, record: Record) -> None:
    with file.open("a", encoding="utf-8") as stream:
        stream.write(json.dumps(asdict(record)) + "\n")


def read(file: Path) -> list[Record]:
    """Raises ValueError, naming the line, if the file holds anything else."""
    records = []
    for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
        try:
            records.append(_record(json.loads(line)))
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"line {number} of {file} is not a record ({error}); remove it") from None
    return records


def _record(data: dict[str, Any]) -> Record:
    if "options" not in data:
        return Tested(**data)
    minimality = data["minimality"] and Minimality(**data["minimality"])
    parts: dict[str, Any] = {
        "options": Options(**data["options"]),
        "result": Result(data["result"]),
        "minimality": minimality,
    }
    return Searched(**data | parts)
