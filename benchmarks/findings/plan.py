"""Which searches to run, and which faults they should find."""

import re
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gemmcheck.properties.case import Case
from gemmcheck.properties.formula import Formula
from gemmcheck.reports.fault import Fault

PLAN = Path(__file__).with_name("plan.toml")
PROJECT = Path(__file__).parents[2] / "examples"


@dataclass(frozen=True)
class Search:
    target: str
    dtype: str
    budget: float
    seed: int = 0
    workers: int = 1

    @property
    def name(self) -> str:
        return f"{self.target}-{self.dtype}-{self.seed}"


@dataclass(frozen=True)
class Expected:
    """The last two fields tell apart faults that shrink to the same case."""

    name: str
    target: str
    kind: str
    case: str  # a condition that the shrunk case meets
    needs: str = ""  # a part of the case that the reported condition names
    whatever: str = ""  # a part that it says makes no difference

    def is_shown_by(self, fault: Fault) -> bool:
        case = Case.from_dict(fault.case)
        matters, _, free = fault.condition.partition("; any ")
        return (
            (fault.kind, fault.reproduced) == (self.kind, True)
            and Formula(self.case, case.spec).holds(case)
            and self.needs in ("", *re.findall(r"\w+", matters))
            and self.whatever in ("", *re.findall(r"\w+", free))
        )


@dataclass(frozen=True)
class Plan:
    waves: list[list[Search]]
    expected: list[Expected]

    @property
    def searches(self) -> list[Search]:
        return [search for wave in self.waves for search in wave]

    def only(self, targets: list[str]) -> "Plan":
        return Plan(
            [[search for search in wave if search.target in targets] for wave in self.waves],
            [fault for fault in self.expected if fault.target in targets],
        )


def read_plan() -> Plan:
    return msgspec.toml.decode(PLAN.read_bytes(), type=Plan)
