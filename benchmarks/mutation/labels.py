"""What is known of some mutants from reading them. The labels and their reasons are model-labelled."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

INVALID, EQUIVALENT, GPU_ONLY = "invalid", "equivalent", "gpu-only"
KINDS = (INVALID, EQUIVALENT, GPU_ONLY)


@dataclass(frozen=True)
class Label:
    kind: str
    reason: str
    route: str  # the op and path for which the reason holds


@cache
def labels() -> dict[str, Label]:
    """By the mutant's id. labels.toml says what each kind means."""
    tables = tomllib.loads(Path(__file__).with_name("labels.toml").read_text(encoding="utf-8"))
    return {
        name: Label(kind, entry["why"], entry["on"]) for kind, table in tables.items() for name, entry in table.items()
    }
