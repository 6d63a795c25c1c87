"""Which work runs when, and on which executor."""

import importlib
import math
import os
import sys
import threading
from concurrent.futures import wait
from contextlib import closing
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import faulty
import psutil
import pytest

from gemmcheck.engine.publishing import thinned
from gemmcheck.engine.rows.client import Client
from gemmcheck.engine.rows.ranking import ranks
from gemmcheck.engine.rows.row import Row
from gemmcheck.engine.rows.trials import Trials
from gemmcheck.engine.scheduler import URGENT, Scheduler, Ticket
from gemmcheck.engine.task import Task
from gemmcheck.engine.workers.process import KernelProcess
from gemmcheck.engine.workers.program import Program
from gemmcheck.engine.workers.spawner import Spawner, Surroundings
from gemmcheck.host.capacity import ANYWHERE, SMALL_BYTES, Place
from gemmcheck.outcome import Kind, Outcome
from gemmcheck.plan.rounds import Group
from gemmcheck.properties import Case
from gemmcheck.properties.moves.sizing import plain_unit
from gemmcheck.reports.results import Job, Status
from gemmcheck.settings import Settings
from gemmcheck.targets.builtin import builtin_target
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target
from gemmcheck.triage.investigate import Investigation

CASE = Case(op="mm", dtype="fp32", m=2, n=2, k=2)
GIB = 2**30
ONE, OTHER = (Program(Target(kernel=Code.of("torch:mm"), op="mm"), "cpu") for _ in range(2))
CARD = Place("card", room=12 * GIB)  # one of 24 GB


def submit(scheduler, work, program=ONE, **how):
    return scheduler.submit(Ticket(program, lambda slot: work(), lambda waited: None, **how))


class Held:
    """Work that lasts until it is let go."""

    def __init__(self, scheduler, **how):
        self._begun, self._free = threading.Event(), threading.Event()
        self.future = submit(scheduler, lambda: self._begun.set() or self._free.wait(60), **how)
        self.let_go = self._free.set

    def begins(self):
        return self._begun.wait(30)

    def waits(self):
        return not self._begun.wait(0.5)


@pytest.fixture
def executors():
    """Start a scheduler. Gives that, and a way to hand it work that is held."""
    schedulers, held = [], []

    def start(*places):
        schedulers.append(scheduler := Scheduler(list(places)))
        return scheduler, lambda **how: held.append(Held(scheduler, **how)) or held[-1]

    yield start
    for each in held:
        each.let_go()
    for scheduler in schedulers:
        scheduler.close()


def test_the_least_rank_goes_first_and_equals_go_as_they_came(executors):
    (scheduler, hold), order = executors(ANYWHERE), []
    first = hold()
    assert first.begins()
    ranks = [(1, 2), (1, 0), (0,), (1, 0)]
    futures = [submit(scheduler, lambda at=at: order.append(at), rank=rank) for at, rank in enumerate(ranks)]
    first.let_go()
    for future in futures:
        future.result(30)
    assert order == [2, 1, 3, 0]


def interrupted_by(scheduler, others, **how):
    """The order of a long piece of work's two steps, and of the tickets that come between them."""
    done, futures = [], []

    def long(slot):
        done.append("first step")
        futures.extend(submit(scheduler, partial(done.append, name), **own) for name, own in others.items())
        slot.give_way()
        done.append("second step")
        return slot.ticket

    ticket = Ticket(ONE, long, lambda waited: None, **{"rank": (1, 0)} | how)
    assert scheduler.submit(ticket).result(30) is ticket
    assert not wait(futures, 30).not_done
    return done


def test_long_work_gives_way_to_the_urgent_work_of_its_program_alone(executors):
    others = {"group": {"rank": (1, -1)}, "other's": {"rank": URGENT, "program": OTHER}}
    others |= {"trial": {"rank": URGENT}, "next trial": {"rank": URGENT}}
    order = interrupted_by(executors(ANYWHERE)[0], others)
    assert order[:4] == ["first step", "trial", "next trial", "second step"]


@pytest.mark.parametrize("how", [{"bytes": 8 * GIB}, {"alone": True}, {"rank": URGENT}], ids=str)
def test_work_that_has_waited_for_its_turn_or_is_urgent_itself_does_not_give_way(executors, how):
    order = interrupted_by(executors(CARD)[0], {"trial": {"rank": URGENT}}, **how)
    assert order == ["first step", "second step", "trial"]


@pytest.mark.parametrize(("quick", "pauses"), [(0, 3), (math.inf, 1)])
def test_a_process_pauses_between_slow_cases_and_goes_on_in_a_new_one(monkeypatch, quick, pauses):
    monkeypatch.setattr("gemmcheck.engine.workers.process._QUICK_CASE", quick)
    cases, trials = [replace(CASE, k=k) for k in (1, 2, 3)], []
    with closing(KernelProcess(Program(Target(kernel=Code.of(wrong_past_a_k), op="mm"), "cpu"))) as process:

        def pause():
            trials.append(process.run(replace(CASE, k=41), 30).is_fault)
            process.renew()

        assert all(x.is_pass for x in process.run_each([CASE], 30, bool))
        assert [x.is_pass for x in process.run_each(cases, 30, pause)] == [True] * 3
    assert trials == [True] * pauses


@pytest.mark.parametrize(("executors", "order"), [(3, "0123"), (4, "3012"), (16, "1302")])
def test_groups_that_may_compile_for_minutes_start_first_while_that_leaves_executors_for_the_rest(executors, order):
    found = ranks([Group((CASE,), unrolled=size) for size in (0, 2**14, 0, 2**16)], executors)
    assert "".join(map(str, sorted(range(4), key=found.__getitem__))) == order


def test_no_failure_waits_for_a_group_that_may_compile_for_minutes(executors, monkeypatch):
    (scheduler, _), judged = executors(ANYWHERE), []
    monkeypatch.setattr(Trials, "_judge", lambda self, seen: judged.append(seen.case.k))
    task, groups = Task(ONE.target, "fp32", Settings()), [Group((replace(CASE, k=k),), unrolled=k % 2) for k in (1, 2)]
    results = Trials(task, task.job(), Client(scheduler, replace(ONE), 30, math.inf, bool)).run(groups)
    assert (judged, [ran.case.k for (ran,) in results]) == ([2, 1], [1, 2])


def test_a_ticket_that_is_alone_runs_alone(executors):
    _, hold = executors(CARD, CARD, CARD)
    earlier = hold()
    assert earlier.begins()
    alone, later = hold(alone=True), hold()
    assert (alone.waits(), later.waits()) == (True, True)
    earlier.let_go()
    assert (alone.begins(), later.waits()) == (True, True)
    alone.let_go()
    assert later.begins()


def test_huge_cases_take_turns_on_a_24_gb_card_and_smaller_ones_fit_beside_them(executors):
    _, hold = executors(*[CARD] * 4)
    first = hold(bytes=10 * GIB)
    assert first.begins()
    second = hold(bytes=10 * GIB)
    assert second.waits()
    assert hold(bytes=2 * GIB).begins()
    assert hold(bytes=SMALL_BYTES).begins()
    assert second.waits()
    first.let_go()
    assert second.begins()


def test_loops_of_slow_calls_take_turns_on_a_card_and_hold_up_no_other_work(executors):
    _, hold = executors(*[CARD] * 7)
    loops = [hold(loops=True, rank=(1, at)) for at in range(100)]
    assert all(each.begins() for each in loops[:4])
    assert hold(rank=(1, 100)).begins()
    assert loops[4].waits()
    loops[0].let_go()
    assert loops[4].begins()
    assert hold(loops=True, rank=URGENT).begins()


@pytest.mark.parametrize(("seconds", "repeats", "loops"), [(0.01, 500, True), (0.0001, 500, False), (1, 8, False)])
def test_a_loop_is_many_calls_that_take_seconds_together(seconds, repeats, loops):
    tickets = []
    client = Client(SimpleNamespace(submit=lambda x: tickets.append(x) or x.future), ONE, 1, math.inf, bool)
    for each in (5, seconds):  # a first call is slow
        client.note_traits(CASE, Outcome(Kind.PASS, seconds=each))
    client.submit(id, cases=[replace(CASE, repeats=repeats)])
    assert [x.loops for x in tickets] == [loops]


def test_each_card_has_its_own_turns_and_a_case_too_large_for_any_still_gets_one(executors):
    _, hold = executors(CARD, CARD, Place("another", room=CARD.room))
    first, second, third = (hold(bytes=20 * GIB) for _ in range(3))
    assert (first.begins(), second.begins(), third.waits()) == (True, True, True)


@pytest.mark.parametrize("alone", [False, True])
def test_a_cancelled_ticket_never_runs_and_holds_up_no_other(executors, alone):
    (scheduler, hold), ran = executors(ANYWHERE), []
    first = hold()
    assert first.begins()
    cancelled = submit(scheduler, lambda: ran.append("cancelled"), alone=alone)
    last = submit(scheduler, lambda: ran.append("last"))
    assert cancelled.cancel()
    first.let_go()
    last.result(30)
    assert ran == ["last"]


@pytest.mark.parametrize("place", [ANYWHERE, CARD], ids=["cpu", "card"])
def test_each_program_gets_an_executor(executors, place):
    _, hold = executors(place, place)
    first, second, third = hold(), hold(), hold()
    assert (first.begins(), second.begins()) == (True, True)
    other = hold(program=OTHER, rank=(9,))
    first.let_go()
    assert (other.begins(), third.waits()) == (True, True)


def test_an_error_goes_to_whoever_asked_and_the_executor_goes_on(executors):
    scheduler, _ = executors(ANYWHERE)
    assert isinstance(submit(scheduler, lambda: 1 / 0).exception(30), ZeroDivisionError)
    assert submit(scheduler, lambda: "next").result(30) == "next"


def wrong_past_a_k(a, b):
    return faulty.right(a, b) + (len(b) > 40)


@pytest.mark.usefixtures("untried_scripts")
@pytest.mark.parametrize(("kernel", "status"), [(faulty.right, Status.VERIFIED), (wrong_past_a_k, Status.FAULT)])
def test_a_seed_gives_the_same_results_with_any_number_of_processes(search, kernel, status):
    jobs = [search(kernel, seed=5, processes=processes) for processes in (1, 3)]
    one, three = ((x.status, x.cases, x.edges, [(y.kind, y.case, y.condition) for y in x.faults]) for x in jobs)
    assert one == three
    assert one[0] is status


def test_a_kernel_process_is_replaced_before_it_has_kept_too_much(monkeypatch, tmp_path):
    def kernel(a, b, folder=tmp_path):
        (folder / str(os.getpid())).touch()

    monkeypatch.setattr("gemmcheck.engine.workers.process._LIFETIME", 3)
    with closing(KernelProcess(Program(Target(kernel=Code.of(kernel), op="mm"), "cpu"))) as process:
        for _ in range(7):
            process.run(CASE, 30)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_programs_processes_end_with_its_work_though_the_scheduler_goes_on(executors):
    (scheduler, _), program = executors(ANYWHERE), replace(ONE)
    pid = scheduler.submit(Ticket(program, lambda slot: slot.process.start().pid, lambda waited: None)).result(60)
    process = psutil.Process(pid)
    scheduler.end(program)
    assert psutil.wait_procs([process], 30) == ([process], [])
    assert submit(scheduler, lambda: "next").result(30) == "next"


def test_with_many_rows_mere_counts_are_held_back_but_no_fault_and_no_end():
    job, sent = Job("mine", "mm", "fp32", status=Status.RUNNING), []
    publish = thinned(lambda job: sent.append(job.passed), lambda: 3600)
    found, shrunk = ([SimpleNamespace(shrunk=x)] for x in (False, True))
    states = [*[{}] * 2, *[{"faults": found}] * 2, {"faults": shrunk}, {"faults": shrunk, "status": Status.FAULT}]
    for passed, state in enumerate(states):
        publish(replace(job, passed=passed, **state))
    assert sent == [0, 2, 4, 5]


def test_a_server_for_a_card_keeps_what_a_first_launch_would_work_out_and_has_one_thread_to_fork(run):
    script = """
import threading, triton
from gemmcheck.executor.preload import preparing_launches
with preparing_launches():
    pass
kept = triton.runtime.cache.triton_key, triton.runtime.build.platform_key, triton.knobs.NvidiaTool.from_path
print(threading.active_count(), *(x.cache_info().currsize for x in kept))
"""
    assert run("-c", script, TRITON_INTERPRET="0") == (0, "1 1 1 1\n")


def test_a_path_that_leads_to_another_triton_needs_another_server(monkeypatch, tmp_path):
    monkeypatch.setattr(Spawner, "_running", [])
    (tmp_path / "fork" / "triton").mkdir(parents=True)
    (tmp_path / "fork" / "triton" / "__init__.py").touch()
    here = Surroundings.here()
    paths = here.path, [str(tmp_path), *here.path], [str(tmp_path / "fork"), *here.path]
    first, same, other = (Spawner.start("cpu", replace(here, path=path)) for path in paths)
    Spawner.stop_all()
    assert (same is first, other is first) == (True, False)


def test_a_shrink_holds_up_no_other_case(search, monkeypatch):
    """This one ends only once the search has."""
    searched, shrink, around = threading.Event(), Investigation.shrink, Row._search_around_faults
    monkeypatch.setattr(Investigation, "shrink", lambda self, **how: searched.wait(60) and shrink(self, **how))
    monkeypatch.setattr(Row, "_search_around_faults", lambda self: (searched.set(), around(self)))
    monkeypatch.setattr("gemmcheck.engine.rows.fault_list.try_script", lambda fault, *_: fault)
    assert [(fault.shrunk, fault.case["k"]) for fault in search(wrong_past_a_k).faults] == [(True, 41)]


@pytest.mark.parametrize("sets_a_variable", [False, True])
def test_later_processes_start_with_the_parts_of_torch_that_the_first_imported(tmp_path, sets_a_variable):
    def kernel(a, b, log=tmp_path / "log"):
        log.write_text(str("torch._dynamo" in sys.modules))
        os.environ.update({"TORCHDYNAMO_VERBOSE": "1"} if sets_a_variable else {})
        importlib.import_module("torch._dynamo")

    program = Program(Target(kernel=Code.of(kernel), op="mm"), "cpu", searched=True)
    with closing(KernelProcess(program)) as process:
        process.start()
        process.learn_imports()
        assert not program.imports
        process.run(CASE, 30)
        process.learn_imports()
        Spawner.start("cpu", program.surroundings, program.imports)._control.poll(60 * bool(program.imports))
        process.renew()
        process.run(CASE, 30)
    assert (tmp_path / "log").read_text() == str(not sets_a_variable)


def test_a_process_judges_by_a_reference_without_importing_torchs_compiler():
    target = Target(kernel=Code.of(lambda x, *_: x * 0), op="moe")
    with closing(KernelProcess(Program(target, "cpu"))) as process:
        assert process.run(plain_unit(target.space, "bf16").changed(values="ones"), 30).kind is Kind.WRONG_VALUE
        assert not process.compute(partial(eval, "'torch._dynamo' in __import__('sys').modules"))


def test_a_kernel_that_is_slow_to_load_has_its_next_fresh_process_ready(executors, monkeypatch):
    monkeypatch.setattr("gemmcheck.engine.workers.process._SLOW_START", 0)
    monkeypatch.setattr("gemmcheck.engine.scheduler._EXECUTORS_FOR_A_SPARE", 1)
    (scheduler, _), calls = executors(ANYWHERE), []

    def kernel(a, b):
        calls.append(None)
        return faulty.right(a, b) + (len(calls) > 1)

    def two_calls(slot):
        asked = {x.pid for x in psutil.Process().children(recursive=True)}
        slot.renew()
        kinds = [slot.process.run(CASE, 30).kind for _ in range(2)]
        assert kinds == [Kind.PASS, Kind.WRONG_VALUE]
        return (pid := slot.process.start().pid), pid in asked

    program = Program(Target(kernel=Code.of(kernel), op="mm"), "cpu")
    before = {x.pid for x in Spawner._running for x in psutil.Process(x._process.pid).children()}
    runs = [scheduler.submit(Ticket(program, two_calls, lambda waited: None)).result(60) for _ in range(4)]
    assert len({pid for pid, _ in runs}) == 4
    assert [was_running for _, was_running in runs] == [False, False, True, True]
    scheduler.close()
    assert {x.pid for x in Spawner._running for x in psutil.Process(x._process.pid).children()} <= before


def test_built_in_kernels_follow_each_other_in_one_process_and_others_get_their_own(executors):
    scheduler, _ = executors(ANYWHERE)

    def run(target, case, fresh=False):
        def work(slot):
            slot.renew() if fresh else None
            outcome = slot.process.run(case, 30)
            assert (outcome.kind, slot.process.history) == (Kind.PASS, [])
            return slot.process.start().pid, {x.kernel for x in outcome.launches}

        return scheduler.submit(Ticket(Program(target, "cpu"), work, lambda waited: None)).result(60)

    mm, grouped = (builtin_target(op, "pointer", "fixed") for op in ("mm", "grouped_mm"))
    groups = replace(CASE, op="grouped_mm", groups=(2,))
    runs = [run(mm, CASE), run(grouped, groups), run(mm, CASE, fresh=True), run(ONE.target, CASE), run(mm, CASE)]
    pids, launched = zip(*runs, strict=True)
    assert (pids[0] == pids[1], len(set(pids))) == (True, 4)
    assert launched[:3] == ({"dense_kernel"}, {"grouped_kernel"}, {"dense_kernel"})
