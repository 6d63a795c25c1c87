"""`gemmcheck report`."""

import sys
from argparse import Namespace
from pathlib import Path

from ..engine.folder import locked, prepare_folder
from ..reports.baseline import losses
from ..reports.forms import FORMS, write_folder
from ..reports.reading import merged, read_results
from ..reports.report import Report
from ..reports.results import Results
from ..reports.tolerances import Tolerance

_STD_RANGE = 1e-30, 1e30


def report(arguments: Namespace) -> int:
    if (arguments.atol is None) != (arguments.rtol is None):
        raise ValueError("give both --atol and --rtol, as torch.testing.assert_close asks; either may be 0")
    if not _STD_RANGE[0] <= arguments.std <= _STD_RANGE[1]:
        raise ValueError(
            f"--std is {arguments.std:g}, but should be your operands' standard deviation, from 1e-30 to 1e30"
        )
    tolerance = None if arguments.atol is None else Tolerance.parse(arguments.atol, arguments.rtol)
    results = _read(arguments.results)
    lost = losses(results, _read(arguments.baseline)) if arguments.baseline else None
    first, *more = arguments.results
    folder = arguments.out or (None if more else first if first.is_dir() else first.parent)
    made = Report(results, lost, tolerance, arguments.std, folder)
    if out := arguments.out:
        with locked(out):
            _check_keeps(out / "results.json", results)
            prepare_folder(out)
            write_folder(made, out)
    sys.stdout.buffer.write(FORMS[arguments.format](made).encode(errors="backslashreplace"))
    return made.conclusion


def _read(paths: list[Path]) -> Results:
    return merged(map(read_results, paths))


def _check_keeps(file: Path, results: Results) -> None:
    """A run cannot be had again from a report of others."""
    if file.exists() and any(job not in results.jobs for job in _read([file]).jobs):
        raise ValueError(f"{file} holds other results, which would be lost; choose another --out, or name it too")
