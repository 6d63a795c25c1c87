"""Each specialisation compiles once, however many processes need it."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial

import compiling
import psutil
import pytest

from gemmcheck.engine.workers.process import KernelProcess
from gemmcheck.engine.workers.program import Program
from gemmcheck.engine.workers.spawner import Spawner
from gemmcheck.outcome import Kind
from gemmcheck.properties import Case
from gemmcheck.reports.results import Status
from gemmcheck.settings import PROFILES, Probes, Specials
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

CASE = Case(op="mm", dtype="fp32", m=2, n=2, k=2)


def run_once(kernel, timeout=30):
    with closing(KernelProcess(Program(Target(kernel=Code.of(kernel), op="mm"), "cpu"))) as process:
        return process.run(CASE, timeout)


def compilations(log):
    return [line.split() for line in log.read_text().splitlines()]


def test_processes_that_need_a_kernel_together_compile_it_once(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        outcomes = list(pool.map(run_once, [partial(compiling.by_k, log=str(tmp_path / "log"), pause=1.5)] * 3))
    assert [outcome.kind for outcome in outcomes] == [Kind.PASS] * 3
    assert len(compilations(tmp_path / "log")) == 1


def test_a_compilation_that_fails_does_not_hold_up_the_next_process(tmp_path):
    def kernel(a, b, log=str(tmp_path / "log")):
        compiling.compile_for(-1, log)

    with closing(KernelProcess(Program(Target(kernel=Code.of(kernel), op="mm"), "cpu"))) as first:
        assert first.run(CASE, 30).kind is run_once(kernel).kind is Kind.REFUSAL


def test_a_cache_serves_from_another_folder_and_an_entry_that_lacks_a_file_is_made_again(tmp_path):
    def compiled_so_far_in(folder):
        (tmp_path / folder).mkdir(exist_ok=True)
        outcome = run_once(partial(compiling.by_k, log=str(tmp_path / folder / "log")))
        assert outcome.kind is Kind.PASS, outcome.detail
        return len(compilations(tmp_path / folder / "log"))

    assert compiled_so_far_in("first") == 1
    shutil.move(tmp_path / "first", tmp_path / "second")
    assert compiled_so_far_in("second") == 1
    next(tmp_path.rglob("*.cubin")).unlink()
    assert compiled_so_far_in("second") == 2


@pytest.fixture
def drawn(monkeypatch):
    """The name of a profile of drawn cases alone."""
    effort = replace(PROFILES["quick"]["cpu"], cases=20, probes=Probes(), specials=Specials(), survey=0)
    monkeypatch.setitem(PROFILES, "drawn", {"cpu": effort})
    return "drawn"


def test_processes_share_out_what_a_row_compiles_and_change_nothing_in_its_record(search, drawn, tmp_path):
    jobs, threads = {}, threading.active_count()
    for processes in (1, 3):
        (folder := tmp_path / str(processes)).mkdir()
        kernel = partial(compiling.by_k, log=str(folder / "log"), pause=0.2 * (processes > 1))
        jobs[processes] = replace(search(kernel, profile=drawn, processes=processes), seconds=0, test="")
    alone, shared = (compilations(tmp_path / name / "log") for name in "13")
    assert replace(jobs[3], target=jobs[1].target) == jobs[1]
    assert sorted(value for value, _ in shared) == sorted(value for value, _ in alone)
    assert len({pid for _, pid in shared}) > len({pid for _, pid in alone})
    assert threading.active_count() == threads
    # An earlier test may have left a second server, for its kernel's slow imports.
    assert {len(psutil.Process(server._process.pid).children()) for server in Spawner._running} == {0}


@pytest.mark.long
@pytest.mark.usefixtures("untried_scripts", "unexplained")
def test_a_fault_that_only_a_process_which_compiles_sees_is_reported(search, drawn, tmp_path):
    kernel = partial(compiling.wrong_when_a_second_process_compiles, log=str(tmp_path / "log"), pause=0.2)
    assert search(kernel, profile=drawn, processes=3, stop_at_fault=True).status is Status.FAULT
