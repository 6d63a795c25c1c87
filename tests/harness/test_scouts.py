"""Each specialisation compiles once, and idle seats compile for the rows that are running."""

import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice

import compiling
import psutil
import pytest

from gemmcheck.engine.process import KernelProcess
from gemmcheck.engine.scouts import Scouts
from gemmcheck.engine.search import Search
from gemmcheck.engine.task import Task
from gemmcheck.host import seats
from gemmcheck.host.capacity import ANYWHERE
from gemmcheck.outcome import Kind, Outcome
from gemmcheck.plan.schedule import Schedule
from gemmcheck.properties import Case
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.space import Space
from gemmcheck.reports.results import Status
from gemmcheck.run.check import settings_here
from gemmcheck.settings import PROFILES, Probes, Specials
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

CASE = Case(op="mm", dtype="fp32", m=2, n=2, k=2)


def run_once(kernel, timeout=30):
    with closing(KernelProcess(Target(kernel=Code.of(kernel), op="mm"), "cpu")) as process:
        return process.run(CASE, timeout)


def compilations(log):
    return [line.split() for line in log.read_text().splitlines()]


def test_processes_that_need_a_kernel_together_compile_it_once(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        outcomes = list(pool.map(run_once, [partial(compiling.by_k, log=str(tmp_path / "log"), pause=1.5)] * 3))
    assert [outcome.kind for outcome in outcomes] == [Kind.PASS] * 3
    assert len(compilations(tmp_path / "log")) == 1 < sum(outcome.cold for outcome in outcomes)


def test_a_compilation_that_fails_does_not_hold_up_the_next_process(tmp_path):
    def kernel(a, b, log=str(tmp_path / "log")):
        compiling.compile_for(-1, log)

    with closing(KernelProcess(Target(kernel=Code.of(kernel), op="mm"), "cpu")) as first:
        assert first.run(CASE, 30).kind is run_once(kernel).kind is Kind.REFUSAL


def test_a_cache_serves_from_another_folder_and_an_entry_that_lacks_a_file_is_made_again(tmp_path):
    def cold_in(folder):
        (tmp_path / folder).mkdir(exist_ok=True)
        outcome = run_once(partial(compiling.by_k, log=str(tmp_path / folder / "log")))
        assert outcome.kind is Kind.PASS, outcome.detail
        return outcome.cold

    assert cold_in("first") == 1
    shutil.move(tmp_path / "first", tmp_path / "second")
    assert cold_in("second") == 0
    next(tmp_path.rglob("*.cubin")).unlink()
    assert cold_in("second") == 1


@pytest.fixture
def three_seats(monkeypatch, own_locks):
    """And the name of a profile of drawn cases alone."""
    monkeypatch.setattr(seats, "places", lambda device: [ANYWHERE] * 3)
    effort = replace(PROFILES["quick"]["cpu"], cases=20, probes=Probes(), specials=Specials(), survey=0)
    monkeypatch.setitem(PROFILES, "drawn", {"cpu": effort})
    return "drawn"


@pytest.fixture
def patient_row(monkeypatch):
    """It waits until a scout has compiled for a case with an output. On a busy machine it would be done before them."""
    helped, follow, note = threading.Event(), Scouts.follow, Scouts._note

    def follow_and_wait(scouts, *arguments):
        follow(scouts, *arguments)
        if scouts._forecast:
            assert helped.wait(120), "no scout compiled anything"

    def note_and_tell(scouts, seen):
        note(scouts, seen)
        if seen.outcome.cold and not seen.case.empty:
            helped.set()

    monkeypatch.setattr(Scouts, "follow", follow_and_wait)
    monkeypatch.setattr(Scouts, "_note", note_and_tell)


def test_scouts_compile_what_the_row_needs_and_change_nothing_in_its_record(search, three_seats, patient_row, tmp_path):
    jobs, threads = {}, threading.active_count()
    for processes in (1, 3):
        (folder := tmp_path / str(processes)).mkdir()
        kernel = partial(compiling.by_k, log=str(folder / "log"), pause=0.2 * (processes > 1))
        jobs[processes] = replace(search(kernel, profile=three_seats, processes=processes), seconds=0, test="")
    alone, helped = (compilations(tmp_path / name / "log") for name in "13")
    assert replace(jobs[3], target=jobs[1].target) == jobs[1]
    assert sorted(value for value, _ in helped) == sorted(value for value, _ in alone)
    assert len({pid for _, pid in helped}) > len({pid for _, pid in alone})
    assert threading.active_count() == threads
    assert [child.children() for child in psutil.Process().children() if "server" in child.cmdline()[2]] == [[]]


@pytest.mark.long
def test_a_fault_that_only_a_scout_sees_is_reported(search, three_seats, patient_row, untried_scripts, tmp_path):
    kernel = partial(compiling.wrong_when_it_compiles_for_a_scout, log=str(tmp_path / "log"), pause=0.2)
    job = search(kernel, profile=three_seats)
    assert (job.status, job.failed) == (Status.FAULT, 1)


@pytest.fixture
def slow_scout(three_seats, untried_scripts, monkeypatch, tmp_path):
    """Gives a kernel whose call in a scout lasts until a file is there. The row's last case makes `row has ended`."""
    follow, cases = Scouts.follow, []

    def follow_and_wait(scouts, *arguments):
        follow(scouts, *arguments)
        deadline = time.monotonic() + 120
        while scouts._forecast and not (tmp_path / "tuning").exists():
            assert time.monotonic() < deadline, "no scout compiled anything"
            time.sleep(0.05)
        cases.append(arguments[0])
        if len(cases) == PROFILES[three_seats]["cpu"].cases:
            (tmp_path / "row has ended").touch()

    monkeypatch.setattr(Scouts, "follow", follow_and_wait)
    kernel = compiling.wrong_when_it_compiles_for_a_scout
    return lambda until: partial(kernel, log=str(tmp_path / "log"), pause=0.2, slow_until=tmp_path / until)


def test_a_scout_finishes_the_case_that_it_is_on(search, three_seats, slow_scout):
    job = search(slow_scout("row has ended"), profile=three_seats)
    assert (job.status, job.failed) == (Status.FAULT, 1)


@pytest.mark.long
def test_a_hang_that_only_a_scout_meets_is_shown_with_its_case(search, three_seats, slow_scout):
    job = search(slow_scout("never"), profile=three_seats, timeout=20)
    assert (job.status, {suspect.kind for suspect in job.suspects}) == (Status.VERIFIED, {"hang"})


def test_a_scout_that_is_stuck_does_not_use_up_the_later_rows_budget(three_seats, slow_scout):
    target = Target(kernel=Code.of(slow_scout("never")), op="mm")
    task = Task(target, "fp32", settings_here(profile=three_seats, timeout=1000))
    job = Search(task, share=1, deadline=time.time() + 120).run()
    assert job.status is Status.VERIFIED
    assert any("a scout had not finished" in reason for reason in job.untried)


def test_a_kernel_process_is_replaced_before_it_has_kept_too_much(monkeypatch, tmp_path):
    def kernel(a, b, folder=tmp_path):
        (folder / str(os.getpid())).touch()

    monkeypatch.setattr("gemmcheck.engine.process._LIFETIME", 3)
    with closing(KernelProcess(Target(kernel=Code.of(kernel), op="mm"), "cpu")) as process:
        for _ in range(7):
            process.run(CASE, 30)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_seat_that_a_row_has_is_not_lent(three_seats):
    seat, held = seats.take_seat("cpu")
    with held:
        assert [each.is_free for each in seats.seats_within("cpu", 2)] == [False, True]
    with seat.borrow():
        assert (seat.is_free, seat.borrow()) == (True, None)


def test_the_leads_to_come_do_not_depend_on_what_compiles():
    def layouts(compilations):
        schedule, seen = Schedule(Space(OPS["mm"]), "bf16", PROFILES["quick"]["cuda"], "0"), {}
        for case in islice(schedule, 120):
            schedule.learn(Outcome(Kind.PASS, compilations=compilations and case.layouts not in seen))
            seen[case.layouts] = None
        return list(seen)

    long_batches, short_batches = layouts(1), layouts(0)
    assert 8 < len(long_batches) < len(short_batches)
    assert short_batches[: len(long_batches)] == long_batches
