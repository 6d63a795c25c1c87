"""The runner's benchmark cannot take a run that went wrong for a quick one."""

import mmap

import pytest

from benchmarks.figure import Figure
from benchmarks.runner.watching import watch

WRITES = """
import pathlib, sys, time
from gemmcheck.reports.results import Job, Results, Status
held = b"x" * 200_000_000
time.sleep(1)
job = Job("kernel", "mm", "fp32", status=Status(sys.argv[1]), passed=40)
pathlib.Path(sys.argv[3], "results.json").write_text(Results([job]).to_json())
"""


def test_a_run_is_measured_only_if_it_verifies(tmp_path):
    run = watch(["-c", WRITES, "verified"], tmp_path, tmp_path, memory_on="cpu")
    assert (run.cases, run.host_bytes > 200e6) == (40, True)
    with pytest.raises(RuntimeError, match="did not verify"):
        watch(["-c", WRITES, "unverified"], tmp_path, tmp_path)


def test_a_file_that_another_program_maps_too_counts_in_full(tmp_path):
    (library := tmp_path / "library").write_bytes(b"x" * 200_000_000)
    maps = f"import mmap; file = open({str(library)!r}, 'r+b'); held = mmap.mmap(file.fileno(), 0); held.find(b'y')"
    program = WRITES.replace('held = b"x" * 200_000_000', maps)
    with library.open("r+b") as file, mmap.mmap(file.fileno(), 0) as held:
        held.find(b"y")
        assert watch(["-c", program, "verified"], tmp_path, tmp_path, memory_on="cpu").host_bytes > 200e6


def test_a_figure_says_when_it_misses_its_goal():
    assert str(Figure("cold", 61, "s", most=60)).startswith("cold: 61 s (goal: at most 60) MISSED")
    assert [Figure("rate", value, "", least=1.5).missed for value in (1.4, 1.5, float("nan"))] == [True, False, True]
