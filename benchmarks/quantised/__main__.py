"""Verify MoE, LoRA and quantised kernels: nine with reported faults, many with model-written ones, and right ones.

The exit status is 1 if a control fails, or if a run gives no results.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from .. import scores
from ..commands import Commands, add_search_flags, search_flags
from .catalog import PARTS
from .entry import Entry

_TOTALS = {
    "Reported faults found": ("reported", "fault"),
    "Model-written faults found": ("fault", "fault"),
    "Controls verified": ("control", "verified"),
    "False alarms": ("control", "fault"),
}


@dataclass(frozen=True)
class Record(scores.Record):
    op: str
    conditions: list[str]  # as gemmcheck gives them, for a run that went to its end
    true_condition: str


def run(commands: Commands, entry: Entry, given: argparse.Namespace) -> Record:
    until_fault = entry.part == "fault"
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "k.py").write_text(entry.source())
        words = [f"k.py:{entry.op}", *entry.flags(), *search_flags(given)]
        ended = commands.verify(words, scratch, until_fault=until_fault)
    conditions = [] if until_fault else [fault["condition"] or "no condition is known" for fault in ended.faults]
    outcome = ended.verdict, ended.reason, ended.seconds
    return Record(entry.name, entry.part, entry.dtype, *outcome, entry.op, conditions, entry.condition)


def headline(record: Record) -> str:
    lines = [f"{record.name} ({record.dtype}): {record.verdict} in {record.seconds:.0f} s. {record.reason}".rstrip()]
    lines += [f"  fails when: {condition}" for condition in record.conditions]
    if record.true_condition:
        lines.append(f"  in truth:   {record.true_condition}")
    return "\n".join(lines)


def summary(records: Sequence[Record]) -> Iterator[str]:
    yield from scores.surprises(records, headline)
    for title, (part, verdict) in _TOTALS.items():
        if some := [record for record in records if record.part == part]:
            ops = sorted({record.op for record in some})
            each = ", ".join(f"{op} {_share([r for r in some if r.op == op], verdict)}" for op in ops)
            yield f"{title}: {_share(some, verdict)} ({each})"


def _share(records: Sequence[Record], verdict: str) -> str:
    return f"{sum(record.verdict == verdict for record in records)} of {len(records)}"


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quantised", description=__doc__)
    parser.add_argument("part", nargs="?", choices=list(PARTS), help="by default, all three")
    parser.add_argument("names", nargs="*", metavar="NAME", help="or a glob of names, such as 'lora.*'")
    parser.add_argument("--mended", action="store_true", help="leave each fault out, and run its kernel as a control")
    add_search_flags(parser)
    given = parser.parse_intermixed_args(words)
    entries = [entry for part, listed in PARTS.items() if given.part in (None, part) for entry in listed]
    for name in given.names:
        if not any(fnmatchcase(entry.name, name) for entry in entries):
            parser.error(f"no entry matches {name}")
    entries = [entry for entry in entries if any(fnmatchcase(entry.name, name) for name in given.names or ["*"])]
    if given.mended:
        entries = [entry.mended() for entry in entries]

    commands = Commands()
    records = commands.gather([partial(run, commands, e, given) for e in entries], given.jobs, given.out, headline)
    print("", *summary(records), f"{len(records)} of {len(entries)} runs ended.", sep="\n")
    return int(scores.went_wrong(records, len(entries)))


if __name__ == "__main__":
    sys.exit(main())
