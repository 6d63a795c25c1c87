"""Verify fused kernels with model-written faults against their references, beside KernelBench's own test.

The exit status is 1 if either test fails a control, or if a run gives no results.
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
from ..commands import Commands, add_flags, search_flags
from .catalog import ENTRIES, Entry


@dataclass(frozen=True)
class Record(scores.Record):
    usual_fails: bool


def run(commands: Commands, entry: Entry, given: argparse.Namespace) -> Record:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "k.py").write_text(entry.source())
        words = ["k.py:fused", "--reference", "k.py:plain", "--inputs", entry.inputs, "--dtype", entry.dtype]
        words += ["--backward"] * entry.differentiable + search_flags(given)
        # A false alarm is worth its explanation, so a control runs to its end.
        ended = commands.verify(words, scratch, until_fault=entry.part != "control")
        interpret = {"TRITON_INTERPRET": str(int(given.device == "cpu"))}
        usual = commands.python(["-m", "benchmarks.fused.usual", entry.name, "k.py", given.device], scratch, interpret)
    return Record(entry.name, entry.part, entry.dtype, ended.verdict, ended.reason, ended.seconds, usual.status != 0)


def headline(record: Record) -> str:
    usual = "fails" if record.usual_fails else "passes"
    outcome = f"{record.verdict} in {record.seconds:.0f} s; KernelBench's test {usual}"
    return f"{record.name} ({record.dtype}): {outcome}. {record.reason}".rstrip()


def summary(records: Sequence[Record]) -> Iterator[str]:
    yield from scores.surprises(records, headline)
    yield f"{'':22}{'of':>4}{'gemmcheck':>11}{'KernelBench':>13}"
    for title, parts in {
        "Found in a forward": ["forward"],
        "Found in a backward": ["backward"],
        "Found in all": ["forward", "backward"],
        "False alarms": ["control"],
    }.items():
        some = [record for record in records if record.part in parts]
        ours, usual = sum(record.verdict == "fault" for record in some), sum(record.usual_fails for record in some)
        yield f"{title:22}{len(some):4}{ours:11}{usual:13}"


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fused", description=__doc__)
    add_flags(parser, example="'swiglu.*' or '*.control.*'")
    given = parser.parse_args(words)
    entries = [entry for name, entry in ENTRIES.items() if fnmatchcase(name, given.only)]
    if not entries:
        parser.error(f"no entry matches {given.only}")

    commands = Commands()
    records = commands.gather([partial(run, commands, e, given) for e in entries], given.jobs, given.out, headline)
    print("", *summary(records), f"{len(records)} of {len(entries)} runs ended.", sep="\n")
    usual_alarms = any(record.usual_fails for record in records if record.part == "control")
    return int(usual_alarms or scores.went_wrong(records, len(entries)))


if __name__ == "__main__":
    sys.exit(main())
