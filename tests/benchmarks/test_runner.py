"""The runner's benchmark cannot take a run that went wrong for a quick one."""

import json
import mmap
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest
import torch

from benchmarks import commands
from benchmarks.figure import Figure
from benchmarks.findings.plan import PROJECT
from benchmarks.runner import card, floor
from benchmarks.runner.released import RELEASED, Released, time_each, time_verdict
from benchmarks.runner.watching import watch
from gemmcheck.executor.executor import Executor
from gemmcheck.reports.fault import Fault
from gemmcheck.reports.results import Job, Results, Status
from gemmcheck.run.request import project_tasks
from gemmcheck.targets.project import find_project

WRITES = """
import pathlib, sys, time
from gemmcheck.reports.results import Job, Results, Status
held = b"x" * 200_000_000
time.sleep(1)
job = Job("kernel", "mm", "fp32", status=Status(sys.argv[1]), passed=40)
pathlib.Path(sys.argv[3], "results.json").write_text(Results([job]).to_json())
"""

# In place of the command, for a project's folder comes first on the path. A target's name says how its run goes.
STAND_IN = """
import os, pathlib, signal, sys, time
name, out = sys.argv[2], pathlib.Path(sys.argv[-1].removeprefix("--out="))
caches = [os.listdir(os.environ[x]) for x in ("TRITON_CACHE_DIR", "DG_JIT_CACHE_DIR")]
pathlib.Path(os.environ["TRITON_CACHE_DIR"], "kernel").touch()
if name == "unloadable":
    sys.exit("cannot import it")
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
(out / "results.json").write_text(pathlib.Path(f"{name}.json").read_text())
print(caches, flush=True)
print("progress", file=sys.stderr, flush=True)
time.sleep(60 * (name == "endless"))
sys.exit({"right": 0, "unverified": 2}.get(name, 1))
"""
KERNELS = "def wrong(a, b): return (a[:, :16].double() @ b[:16].double()).float()"
SETTINGS = """
[tool.gemmcheck]
device = "cpu"
profile = "quick"
targets.wrong = { kernel = "kernels.py:wrong", op = "mm" }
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


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_kernel_is_a_valid_target_in_its_one_dtype(name):
    tasks = project_tasks(find_project(PROJECT), name, given={"device": "cpu"})
    assert RELEASED[name].dtype in [task.dtype for task in tasks]


@pytest.fixture
def stand_in(tmp_path):
    (tmp_path / "gemmcheck.py").write_text(STAND_IN)
    fault = Fault("f", "crash", "", "", {}, {}, True, '{"found": {}}', "", True, "")
    jobs = {x: Job(x, "mm", "fp32", status=Status.FAULT, failed=7, faults=[fault]) for x in ("wrong", "endless")}
    jobs["broken"] = replace(jobs["wrong"], reason="stopped early: a worker was lost", planned=100)
    jobs["right"] = Job("right", "mm", "fp32", status=Status.VERIFIED, passed=40)
    jobs["unverified"] = Job("unverified", "mm", "fp32", status=Status.UNVERIFIED)
    for name, job in jobs.items():
        (tmp_path / f"{name}.json").write_text(Results([job]).to_json())
    return tmp_path


def test_only_a_whole_verdict_of_this_run_meets_a_goal(stand_in, capsys):
    names = "right", "wrong", "broken", "unverified", "unloadable"
    targets = dict.fromkeys(names, Released("torch", "fp32", goal=60, cap=60))
    targets["absent"] = Released("no_such_library", "fp32", goal=60, cap=60)
    (stale := stand_in / "out" / "unloadable").mkdir(parents=True)
    (stale / "results.json").write_text((stand_in / "wrong.json").read_text())

    figure = time_each(targets, stand_in, stand_in / "out")
    assert (figure.missed, figure.about.partition(";")[0]) == (True, "broken, unverified, unloadable")
    said = capsys.readouterr().out
    assert "absent: skipped, since no_such_library is not installed" in said
    assert "a whole verdict, with 7 cases and 1 fault; the first was shrunk at" in said
    assert "cannot import it" in said
    kept = [(stand_in / "out" / "wrong" / name).read_text() for name in ("screen.txt", "log.txt")]
    assert kept == ["[[], []]\n", "progress\n"]


def test_a_verdict_misses_its_goal_if_it_is_late_or_is_cut_off_by_the_cap(stand_in):
    run = commands.Commands()
    late = time_verdict(run, "right", Released("torch", "fp32", goal=60, cap=60), stand_in, stand_in / "late")
    assert [replace(late, seconds=seconds).missed for seconds in (60, 61)] == [False, True]
    cut = time_verdict(run, "endless", Released("torch", "fp32", goal=None, cap=2), stand_in, stand_in / "cut")
    assert (cut.whole, cut.missed, cut.faults) == (False, True, 1)
    assert cut.first_shrunk < cut.seconds < 30


def test_a_run_that_ignores_sigterm_is_killed(monkeypatch, tmp_path):
    monkeypatch.setattr(commands, "_GRACE_SECONDS", 0.1)
    deaf = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); open('deaf', 'w'); time.sleep(60)"
    ended = commands.Commands().python(["-c", deaf], str(tmp_path), enough=(tmp_path / "deaf").exists)
    assert ended.status == -signal.SIGKILL


@pytest.mark.long
def test_the_real_command_is_timed_to_its_verdict(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "pyproject.toml").write_text(SETTINGS)
    assert not time_each({"wrong": Released("torch", "fp32", goal=None, cap=600)}, tmp_path, tmp_path / "out").missed
    timed = json.loads((tmp_path / "out" / "times.jsonl").read_text())
    assert timed["faults"] == 1
    assert timed["first_shrunk"] < timed["seconds"]
    assert "K > 16" in (tmp_path / "out" / "wrong" / "screen.txt").read_text()
