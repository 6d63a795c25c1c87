"""Workers on one card, imitated on a CPU: a kernel here fails when a neighbour's does."""

import ctypes
import fcntl
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import faulty
import pytest

from gemmcheck.engine.tally import FEWEST_CASES
from gemmcheck.engine.trials import Stop
from gemmcheck.host import locks, neighbours, seats
from gemmcheck.host.capacity import Place
from gemmcheck.host.neighbours import Neighbours
from gemmcheck.properties import Case
from gemmcheck.reports.results import Status

CASE = Case(op="mm", dtype="fp32", m=2, n=2, k=2)
pytestmark = pytest.mark.usefixtures("own_locks", "untried_scripts")


@pytest.fixture
def neighbour(monkeypatch, tmp_path):
    """Start a worker that is on a case until the kernel has met it, and owns up to any trouble only later."""
    monkeypatch.setattr(seats, "places", lambda device: [Place("card")])
    busy, met, ready = tmp_path / "busy", tmp_path / "met", threading.Event()

    def work(in_trouble, delay):
        with (theirs := Neighbours("card")).among():
            busy.touch()
            ready.set()
            while not met.exists():
                time.sleep(0.02)
            time.sleep(delay)
            if in_trouble:
                theirs.note_trouble()
            busy.unlink()

    def start(in_trouble, delay=1.5):
        threading.Thread(target=work, args=(in_trouble, delay), daemon=True).start()
        ready.wait()
        return busy, met

    return start


def fails_while(busy, met, how):
    def kernel(a, b):
        if busy.exists():
            met.touch()
            ctypes.string_at(8) if how == "crash" else time.sleep(1000)
        return faulty.right(a, b)

    return kernel


@pytest.mark.parametrize("how", ["crash", "hang"])
def test_a_neighbours_trouble_is_not_blamed_on_this_kernel(examine, neighbour, how):
    job = examine(fails_while(*neighbour(in_trouble=True), how), CASE, timeout=1)
    assert (job.status, job.passed, job.failed) == (Status.VERIFIED, 1, 0)
    assert list(job.hazards) == [f"a {how} while another process on the card had crashed or hung, and none after that"]
    assert [(x.kind, Case.from_dict(json.loads(x.case_file)["case"])) for x in job.suspects] == [(how, CASE)]


@pytest.mark.parametrize("own_too", [False, True])
def test_a_neighbour_that_crashes_again_and_again_neither_blames_nor_excuses(examine, monkeypatch, tmp_path, own_too):
    monkeypatch.setattr(seats, "places", lambda device: [Place("card")])
    gate, troubles = locks.folder("card") / "gate", locks.folder("cards") / "troubles"

    def kernel(a, b):
        if others_may_run := locks.try_lock(gate, shared=True):
            with troubles.open("a") as file:
                file.write(".")
        return os.abort() if others_may_run or own_too else faulty.right(a, b)

    job = examine(kernel, CASE)
    assert ([fault.kind for fault in job.faults], len(job.hazards)) == ((["crash"], 0) if own_too else ([], 1))
    assert len(job.suspects) == (not own_too)


def test_a_use_whose_file_is_removed_as_it_begins_can_still_be_seen(monkeypatch):
    flock, removed = fcntl.flock, []

    def after_a_waiter_has_passed(file, how):
        if "use-" in file.name and not removed:
            removed.append(os.unlink(file.name))
        flock(file, how)

    monkeypatch.setattr(fcntl, "flock", after_a_waiter_has_passed)
    with Neighbours("card").among():
        (use,) = locks.folder("card").glob("use-*")
        assert removed
        assert locks.try_lock(use) is None


@pytest.mark.parametrize("in_trouble", [False, True])
def test_a_crash_holds_up_no_other_row(examine, neighbour, in_trouble, tmp_path):
    """One neighbour is on a long case, which ends only when a third has run many since the crash."""
    crashed, ready, ran = tmp_path / "crashed", threading.Event(), []

    def slow_and_quick():
        with Neighbours("card").among():
            ready.set()
            deadline = time.monotonic() + 60
            while len(ran) < 100 and time.monotonic() < deadline:
                with Neighbours("card", lambda: pytest.fail("it had to wait")).among():
                    ran.extend([None] * crashed.exists())
                time.sleep(0.02)
            if in_trouble:
                Neighbours("card").note_trouble()

    with ThreadPoolExecutor() as pool:
        others = pool.submit(slow_and_quick)
        ready.wait()
        job = examine(lambda a, b: (crashed.touch(), os.abort()), CASE)
        others.result()
    assert ([fault.kind for fault in job.faults], len(ran)) == (["crash"], 100)
    assert list(locks.folder("card").glob("use-*")) == []


def test_nor_is_it_when_the_case_is_tried_again_without_its_fence(examine, neighbour):
    busy, met = neighbour(in_trouble=True, delay=0)

    def kernel(a, b):
        if busy.exists():
            met.touch()
            while busy.exists():
                time.sleep(0.02)
            ctypes.string_at(8)
        return faulty.right(a, b)

    job = examine(kernel, replace(CASE, fence="after"))
    assert (job.status, job.failed) == (Status.VERIFIED, 0)


def test_a_crash_that_the_budget_leaves_no_time_to_follow_up_is_no_pass(search, monkeypatch):
    def kernel(a, b, calls=[]):  # noqa: B006 (the state of one process)
        calls.append(None)
        return os.abort() if len(calls) > 40 else faulty.right(a, b)

    def out_of_time(self):
        raise Stop("the budget ran out")

    monkeypatch.setattr(Neighbours, "wait_for_present_uses", out_of_time)
    job = search(kernel)
    assert job.passed >= FEWEST_CASES
    assert (job.status, job.reason.endswith("was not followed up")) == (Status.UNVERIFIED, True)
    assert [(x.kind, x.note.endswith("before it could be confirmed")) for x in job.suspects] == [("crash", True)]


def test_a_crash_that_never_recurs_is_the_kernels_if_no_neighbour_had_trouble(examine, neighbour):
    job = examine(fails_while(*neighbour(in_trouble=False), "crash"), CASE)
    assert [fault.kind for fault in job.faults] == ["crash"]


@pytest.mark.long
def test_a_neighbours_trouble_does_not_excuse_a_crash_that_is_rare_but_recurs(examine, neighbour):
    busy, met = neighbour(in_trouble=True)

    def kernel(a, b, calls=[]):  # noqa: B006 (the state of one process)
        calls.append(met.touch())
        return os.abort() if busy.exists() or len(calls) > 20 else faulty.right(a, b)

    assert [fault.kind for fault in examine(kernel, CASE).faults] == ["crash"]


def test_no_case_starts_on_a_card_that_another_has_to_itself():
    started = threading.Event()

    def work():
        with Neighbours("card").among():
            started.set()

    with (ours := Neighbours("card")).alone(), ours.among(), Neighbours("another card").alone():
        threading.Thread(target=work).start()
        assert not started.wait(0.3)
    assert started.wait(30)


def test_a_suspended_run_is_not_waited_for_without_end(monkeypatch):
    monkeypatch.setattr(neighbours, "_PATIENCE", 0.1)
    with Neighbours("card").among():
        with Neighbours("card").alone():
            assert locks.try_lock(locks.folder("card") / "gate") is None
        with locks.try_lock(locks.folder("card") / "gate") as gate:
            assert gate
