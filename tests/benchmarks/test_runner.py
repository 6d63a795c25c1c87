"""The runner's benchmark cannot take a run that went wrong for a quick one."""

import mmap
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest
import torch

from benchmarks.figure import Figure
from benchmarks.runner import card, floor
from benchmarks.runner.watching import watch
from gemmcheck.executor.executor import Executor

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


def logged_on_a_stand_in(monkeypatch, log, pid):
    """The driver counts 700 bytes beside the 30 that torch keeps between cases. A case is the bytes that it takes."""
    peaks = []
    users = [SimpleNamespace(pid=pid, usedGpuMemory=730), SimpleNamespace(pid=-1, usedGpuMemory=9000)]
    monkeypatch.setattr(card, "_cards", lambda: ["card"])
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda card: users)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: 30)
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda: max(peaks))
    monkeypatch.setattr(Executor, "run", peaks.append)
    card.log_peaks(str(log))
    for case in (40, 500, 60):
        Executor.run(case)
    return log


def test_a_peak_on_the_card_counts_however_brief_and_a_neighbour_does_not(monkeypatch, tmp_path):
    assert card.highest_peak(logged_on_a_stand_in(monkeypatch, tmp_path / "log", os.getpid())) == (500, 700)


def test_there_is_no_figure_for_a_card_whose_driver_does_not_name_the_process(monkeypatch, tmp_path):
    with pytest.raises(RuntimeError, match="share the host's process ids"):
        card.highest_peak(logged_on_a_stand_in(monkeypatch, tmp_path / "log", 0))


def test_the_floor_passes_the_plain_kernel_in_each_dtype_and_layout():
    command = [sys.executable, "-m", "benchmarks.runner.floor", "triton", "--groups=36", "--cases=1", "--processes=1"]
    said = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=os.environ | {"TRITON_INTERPRET": "1"})
    assert b"36 cases, 0 groups wrong" in said


def test_the_floor_sees_a_product_that_drops_its_last_term(monkeypatch):
    assert floor.is_right("torch", "cpu", 2, 0)
    monkeypatch.setattr(floor, "_multiply", lambda kernel, config, a, b, c: c.copy_(a[:, :-1] @ b[:-1]))
    assert not floor.is_right("torch", "cpu", 2, 0)


def test_a_figure_says_when_it_misses_its_goal():
    assert str(Figure("cold", 61, "s", most=60)).startswith("cold: 61 s (goal: at most 60) MISSED")
    assert [Figure("rate", value, "", least=1.5).missed for value in (1.4, 1.5, float("nan"))] == [True, False, True]
