"""Executors on one card, imitated on a CPU: a kernel here fails when a neighbour's does."""

import ctypes
import json
import os
import threading
import time
import traceback
from dataclasses import replace
from types import SimpleNamespace

import faulty
import pytest
import torch

from gemmcheck import Domain
from gemmcheck.engine import engine
from gemmcheck.engine.rows.blame import SLOW, Blame, Sighting
from gemmcheck.engine.rows.client import Stop
from gemmcheck.engine.rows.verdict import FEWEST_CASES
from gemmcheck.engine.scheduler import Slot, Ticket
from gemmcheck.engine.workers.program import Program
from gemmcheck.engine.workers.spawner import Surroundings
from gemmcheck.host.capacity import Place
from gemmcheck.outcome import Kind, Outcome
from gemmcheck.properties import Case
from gemmcheck.reports.results import Status
from gemmcheck.run.check import settings_here
from gemmcheck.settings import PROFILES
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

CASE = Case(op="mm", dtype="fp32", m=2, n=2, k=2)
pytestmark = pytest.mark.usefixtures("untried_scripts")


@pytest.fixture
def card(monkeypatch):
    """Three executors on one card, which the test's checks share. Gives them some work of another kernel's."""
    monkeypatch.setattr(engine, "places", lambda *_: [Place("card")])
    program, ended = Program(Target(kernel=Code.of("torch:mm"), op="mm"), "cpu"), threading.Event()
    with engine._scheduler_for(settings_here(processes=3), Surroundings.here()) as scheduler:
        yield SimpleNamespace(
            submit=lambda work: scheduler.submit(Ticket(program, lambda slot: work(), lambda waited: None)),
            note_trouble=lambda: scheduler.troubles.note(program),
            ended=ended,
        )
        ended.set()


@pytest.fixture
def neighbour(card, tmp_path):
    """Start an executor that is on a case until the kernel has met it, and owns up to any trouble only later."""
    busy, met, ready = tmp_path / "busy", tmp_path / "met", threading.Event()

    def work(in_trouble, delay):
        busy.touch()
        ready.set()
        while not met.exists() and not card.ended.wait(0.02):
            pass
        time.sleep(delay)
        if in_trouble:
            card.note_trouble()
        busy.unlink()

    def start(in_trouble, delay=1.5):
        card.submit(lambda: work(in_trouble, delay))
        ready.wait()
        return busy, met

    return start


@pytest.fixture
def alone(card, monkeypatch, tmp_path):
    """A file that exists while nothing else may run."""
    marker, serve = tmp_path / "alone", Slot.serve

    def serve_and_tell(slot, ticket, **how):
        marker.touch() if ticket.alone else marker.unlink(missing_ok=True)
        serve(slot, ticket, **how)

    monkeypatch.setattr(Slot, "serve", serve_and_tell)
    return marker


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


def slowed(alone, seconds, error=0):
    """It takes so long by itself, and times out beside the others."""

    def kernel(a, b):
        time.sleep(seconds if alone.exists() else 1000)
        return faulty.right(a, b) + error

    return kernel


def test_a_slow_call_that_the_other_workers_hold_up_is_no_hang(examine, alone):
    job = examine(slowed(alone, 0.7), CASE, timeout=1.5)
    assert (job.status, job.passed, job.suspects, list(job.hazards)) == (Status.VERIFIED, 1, [], [SLOW])


@pytest.mark.long
@pytest.mark.usefixtures("unexplained")
@pytest.mark.parametrize(
    ("seconds", "error", "kind"),
    [(0, 0, "hang"), (1000, 0, "hang"), (0.7, 1, "wrong value")],
    ids=["quick alone", "stuck alone", "slow and wrong"],
)
def test_but_slowness_excuses_nothing_else(examine, alone, seconds, error, kind):
    job = examine(slowed(alone, seconds, error), replace(CASE, m=1, n=1, k=1), timeout=1.5)
    assert [fault.kind for fault in job.faults] == [kind]


@pytest.mark.long
@pytest.mark.parametrize(("seconds", "status"), [(0.7, Status.VERIFIED), (0, Status.UNVERIFIED)], ids=["slow", "quick"])
def test_a_batch_that_timed_out_is_excused_only_if_it_is_slow(search, alone, monkeypatch, tmp_path, seconds, status):
    monkeypatch.setitem(PROFILES, "batched", {"cpu": replace(PROFILES["quick"]["cpu"], batched=100)})
    chosen = tmp_path / "chosen"

    def kernel(a, b):
        """One batch is held up."""
        fill = next(
            (x.f_locals["fill"] for x, _ in traceback.walk_stack(None) if x.f_code.co_name == "run_batch"), None
        )
        if fill and not chosen.exists():
            chosen.write_text(repr(fill.lead))
        if fill and chosen.read_text() == repr(fill.lead) and not hasattr(torch, "has_waited"):
            torch.has_waited = time.sleep(seconds if alone.exists() else 1000)
        return faulty.right(a, b)

    job = search(kernel, profile="batched", timeout=1.5, domain=Domain(without="past_int32"))
    assert chosen.exists()
    assert (job.status, len(job.suspects)) == (status, status is Status.UNVERIFIED)


@pytest.mark.parametrize("own_too", [False, True])
@pytest.mark.long
def test_a_neighbour_that_crashes_again_and_again_neither_blames_nor_excuses(
    examine, card, alone, monkeypatch, own_too
):
    plain_tick = Slot.tick

    def tick(slot):
        plain_tick(slot)
        if not slot.ticket.alone:
            card.note_trouble()

    def kernel(a, b):
        time.sleep(0 if alone.exists() else 0.15)
        return faulty.right(a, b) if alone.exists() and not own_too else os.abort()

    monkeypatch.setattr(Slot, "tick", tick)
    job = examine(kernel, CASE)
    assert ([fault.kind for fault in job.faults], len(job.hazards)) == ((["crash"], 0) if own_too else ([], 1))
    assert len(job.suspects) == (not own_too)


@pytest.mark.parametrize("in_trouble", [False, True])
@pytest.mark.long
def test_a_crash_holds_up_no_other_row(examine, card, in_trouble, tmp_path):
    """One neighbour is on a long case, which ends only when a third has run many since the crash."""
    crashed, ready, ran = tmp_path / "crashed", threading.Event(), []

    def slow_and_quick():
        ready.set()
        while len(ran) < 100 and not card.ended.wait(0.02):
            if crashed.exists():
                card.submit(lambda: ran.append(None)).result(timeout=20)
        if in_trouble:
            card.note_trouble()

    others = card.submit(slow_and_quick)
    ready.wait()
    job = examine(lambda a, b: (crashed.touch(), os.abort()), CASE)
    others.result()
    assert ([fault.kind for fault in job.faults], len(ran)) == (["crash"], 100)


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

    def out_of_time(self, seen):
        raise Stop("the budget ran out")

    monkeypatch.setattr(Blame, "_is_its_own", out_of_time)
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


def test_a_crash_that_did_not_recur_with_no_other_kernel_about_is_not_tried_all_over_again():
    program, tries = Program(Target(kernel=Code.of("torch:mm"), op="mm"), "cuda"), []
    client = SimpleNamespace(
        program=program,
        scheduler=SimpleNamespace(at_work_on_cards=list),
        in_one_process=lambda steps, cases=(), alone=False: tries.append(alone) or False,
    )
    seen = Sighting(CASE, Outcome(Kind.CRASH), disturbers=lambda: {program})
    assert not Blame(client, print)._is_its_own(seen)
    assert tries == [False]


class Repeating:
    """A process on a card. Quick repeats deadlock, unless they are given longer than at first."""

    def __init__(self, start, each):
        self.start, self.each, self.is_warm, self.longest = start, each, False, 0

    def stop(self):
        self.is_warm = False

    def run(self, case, timeout, measured):
        seconds = self.start * (not self.is_warm) + self.each * case.count
        self.is_warm, self.longest = True, max(self.longest, timeout)
        is_stuck = self.each < 1 and case.count > 1 and timeout <= 30
        return Outcome(Kind.HANG) if is_stuck or seconds > timeout else Outcome(Kind.PASS, seconds=seconds)


@pytest.mark.parametrize("width", [1, 16])
@pytest.mark.parametrize(
    ("start", "each", "kind", "gets_longer"),
    [
        pytest.param(0, 1, Kind.PASS, True, id="slow calls"),
        pytest.param(0, 0.1, Kind.HANG, False, id="stuck in the repeats"),
        pytest.param(0, 40, Kind.HANG, False, id="stuck at once"),
        pytest.param(2, 0.001, Kind.HANG, False, id="only its start is slow"),
    ],
)
def test_repeats_that_share_a_wait_each_have_the_timeout(width, start, each, kind, gets_longer):
    process = Repeating(start, each)
    client = SimpleNamespace(
        program=Program(Target(kernel=Code.of("torch:mm"), op="mm"), "cuda"),
        scheduler=SimpleNamespace(width=width, at_work_on_cards=list),
        timeout=30,
        hung_alone={},
        call=lambda work, alone: work(SimpleNamespace(process=process)),
    )
    outcome = Blame(client, print).fair(Sighting(replace(CASE, repeats=48), Outcome(Kind.HANG)))
    assert (outcome.kind, outcome.hazard) == (kind, SLOW * (kind is Kind.PASS))
    assert (process.longest > 30) == gets_longer
