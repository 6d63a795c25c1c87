"""Regenerate the fixed table for the current card."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
import triton

from ..frame import table
from ..frame.card import gpu, interpreting
from ..frame.dispatch import why_unavailable
from .measure import compile_ahead, measure, paths_for, shapes
from .workloads import WORKLOADS, Workload

_DEVICE = torch.device("cuda", 0)
_PATHS = sorted({path for workload in WORKLOADS for path in workload.op.paths})


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m gemmcheck.impl.tables", description=__doc__)
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: the package's own table for this card")
    parser.add_argument("--only", choices=_PATHS, help="time this path alone, and keep the other paths' entries")
    given = parser.parse_args(arguments)
    out, only = given.out, given.only
    if interpreting():
        parser.error("TRITON_INTERPRET is set, and the interpreter's timings mean nothing; unset it")
    if out and out.is_dir():
        parser.error(f"--out {out} is a directory, but should name a file")
    if not torch.cuda.device_count():  # asked without starting CUDA
        parser.error("torch finds no CUDA device, and the table is made by timing one")

    compile_ahead(_DEVICE, only)
    card = gpu(_DEVICE.index)
    out = out or table.location(card.capability)
    versions = {"torch": str(torch.__version__), "triton": triton.__version__, "cuda": torch.version.cuda}
    measured_on: dict[str, object] = {"card": card.name, **versions}
    kept: list[table.Entry] = []
    if only and (own := table.location(card.capability)).exists():
        kept = [entry for same in table.load(card.capability).values() for entry in same if entry.key.path != only]
        measured_on = json.loads(own.read_text())["measured_on"] | {only: measured_on}
    entries: list[table.Entry] = []
    failures = 0
    for workload in WORKLOADS:
        if reason := why_unavailable("pointer", _DEVICE, workload.op.capability):
            print(f"{workload.op.name}: left out: {reason}", file=sys.stderr)
            continue
        work = [(path, *shape) for shape in shapes(workload) for path in paths_for(workload, *shape, _DEVICE)]
        work = [job for job in work if only in (None, job[0])]
        measured = _measure_shapes(workload, work)
        failures += len(work) - len(measured)
        if measured:  # written at once, so that a run that is stopped keeps the ops that it finished
            entries += measured
            out.parent.mkdir(parents=True, exist_ok=True)
            out.write_text(table.render(kept + entries, measured_on))
    print(f"wrote {len(entries)} entries to {out}; {failures} shapes failed" if entries else "nothing could be timed")
    return 0 if entries and not failures else 1


def _measure_shapes(workload: Workload, work: Sequence[tuple[str, int, int, int]]) -> list[table.Entry]:
    """The entries of a workload. A shape that fails is reported, and does not cost the others."""
    entries = []
    for path, m, n, k in work:
        label = f"{workload.op.name} {path} m={m} n={n} k={k}"
        try:
            entry = measure(workload, path, m, n, k, _DEVICE)
        except Exception as error:
            print(f"{label}: failed: {error!r}", file=sys.stderr)
        else:
            print(f"{label}: {entry.config}", flush=True)
            entries.append(entry)
    return entries


if __name__ == "__main__":
    sys.exit(main())
