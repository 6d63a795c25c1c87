"""A driver that has stalled, imitated on a CPU: while a file exists nothing starts, and a kill may do nothing."""

import os
import signal
import sys
import threading
import time
from contextlib import closing, suppress
from types import SimpleNamespace

import psutil
import pytest

from gemmcheck.engine import engine
from gemmcheck.engine.rows import script_runs
from gemmcheck.engine.workers import process, spawner, watchdog
from gemmcheck.engine.workers.program import Program
from gemmcheck.engine.workers.watchdog import DRIVER_STALLED, NO_END, NO_START, Watchdog
from gemmcheck.host import capacity, driver
from gemmcheck.host.capacity import Place
from gemmcheck.outcome import HarnessError
from gemmcheck.properties import Case
from gemmcheck.reports.results import Conclusion, Results, Status
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

CASE = Case(op="mm", dtype="fp32", m=2, n=2, k=2)
BLOCKS = """
import os, pathlib, time
stalled = pathlib.Path(__file__).with_name("stalled")
while stalled.exists() and not time.sleep(0.02):
    stalled.with_name("blocked").touch()
"""
KERNELS = """
def right(a, b): return (a.double() @ b.double()).to(a.dtype)
def zero(a, b): return right(a, b).nan_to_num() * 0
def hangs(a, b): time.sleep(1000)
def crashes(a, b): stalled.touch(); os.abort()
def wrong(a, b): stalled.touch(); return right(a, b) + 1
"""
VERIFY = ("verify", "--op", "mm", "--dtype", "fp32", "--device", "cpu", "--profile", "quick", "-n", "1")
PROMPTLY = 15  # seconds, on a loaded machine. A wait that a signal did not end would take minutes.


@pytest.fixture
def stalled(monkeypatch, tmp_path):
    """The file. The kernels' import and the probe wait for it to go."""
    (tmp_path / "probe.py").write_text(BLOCKS)
    (tmp_path / "kernels.py").write_text(BLOCKS + KERNELS)
    monkeypatch.setattr(engine, "places", lambda *_: [Place("card")])
    monkeypatch.setattr(driver, "_PROBE", tmp_path / "probe.py")
    monkeypatch.setattr(driver, "DRIVER", driver.Driver())
    monkeypatch.setattr(watchdog, "_GRACE", 0.2)
    yield tmp_path / "stalled"
    (tmp_path / "stalled").unlink(missing_ok=True)


@pytest.fixture
def watchful(monkeypatch, stalled):
    """Only a stall that is imitated shows so soon, however slow this machine is."""
    look = driver.Driver.has_stalled
    monkeypatch.setattr(driver, "_QUIET", 0.2)
    monkeypatch.setattr(driver, "_STALLED", 1.0)
    monkeypatch.setattr(driver.Driver, "has_stalled", lambda self: look(self) and stalled.exists())


@pytest.fixture
def unkillable(monkeypatch):
    """The ids of the processes that were to be killed, and are when the test ends."""
    spared = set()
    monkeypatch.setattr(psutil.Process, "kill", lambda self: spared.add(self.pid))
    for module in (spawner, script_runs):
        monkeypatch.setattr(module, "kill_group", spared.add)
    yield spared
    for pid in spared:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(("kernel", "status"), [("wrong", 1), ("crashes", 1), ("right", 2)])
def test_a_run_that_meets_a_stall_says_so_in_its_reports(here, stalled, watchful, unkillable, tmp_path, kernel, status):
    if kernel == "right":
        stalled.touch()
    ended, output = here(*VERIFY, f"kernels.py:{kernel}", "--out", "out")
    (job,) = Results.read(tmp_path / "out").jobs
    assert (ended, len(job.faults)) == (status, kernel != "right"), output
    assert "driver seems to have stalled" in " ".join(output.split())
    assert DRIVER_STALLED in job.reason
    assert "driver seems to have stalled" in (tmp_path / "out" / "report.md").read_text()


def test_later_checks_do_not_wait_to_learn_of_a_stall_and_run_once_it_is_over(examine, stalled, watchful):
    kernel = f"{stalled.parent}/kernels.py:right"
    stalled.touch()
    assert examine(kernel, CASE).reason == DRIVER_STALLED
    stalled.with_name("kernels.py").write_text(f"open({str(stalled)!r} + '.imported', 'w')\n{BLOCKS}{KERNELS}")
    assert (examine(kernel, CASE).reason, stalled.with_suffix(".imported").exists()) == (DRIVER_STALLED, False)
    stalled.unlink()
    assert examine(kernel, CASE).status is Status.VERIFIED


def test_only_silence_beside_a_probe_that_does_not_end_is_a_stall(monkeypatch):
    clock, probe = SimpleNamespace(monotonic=lambda: now), SimpleNamespace(has_ended=lambda: now >= began + takes)
    now = began = takes = 0

    def new_probe():
        nonlocal began
        began = now
        return probe

    def stalls_in(seconds, step=1):
        nonlocal now
        seen = []
        for _ in range(0, seconds, step):
            now += step
            seen.append(watched.has_stalled())
        return any(seen)

    monkeypatch.setattr(driver, "time", clock)
    monkeypatch.setattr(driver, "Probe", new_probe)
    watched, takes = driver.Driver(), 170
    assert not stalls_in(1800), "a slow import, where contexts start slowly too"
    takes = 10**9
    for _ in range(10):
        watched.note_life()
        assert not stalls_in(230), "workers still answer"
    assert not stalls_in(3600, step=3600), "this process was stopped"
    assert stalls_in(15)
    takes = 0
    assert not stalls_in(1), "the driver has come back"


def test_a_call_that_is_within_its_timeout_is_no_silence(examine, stalled, watchful):
    def kernel(a, b):
        if not stalled.with_name("blocked").exists():
            stalled.touch()
            time.sleep(1.6)
            stalled.rename(stalled.with_name("blocked"))
        return (a.double() @ b.double()).to(a.dtype)

    assert examine(kernel, CASE).status is Status.VERIFIED


def test_a_run_stops_when_workers_no_longer_start_though_the_driver_answers(examine, stalled, monkeypatch):
    def stop(self, stop=process.KernelProcess.stop):
        monkeypatch.setattr(process, "PATIENCE", 0.5 if stalled.exists() else watchdog.PATIENCE)
        return stop(self)

    monkeypatch.setattr(process.KernelProcess, "stop", stop)
    job = examine(f"{stalled.parent}/kernels.py:crashes", CASE)
    assert job.status is not Status.VERIFIED
    assert job.reason.endswith(NO_START)


def test_a_start_that_fails_alone_is_no_stall():
    dog, (old, new) = (
        Watchdog(on_cards=False),
        (Program(Target(kernel=Code.of("torch:mm"), op="mm"), "cpu") for _ in "12"),
    )
    before = time.monotonic()
    dog.note_start(old)
    dog.note_no_start(old, before)
    dog.note_no_start(new, time.monotonic() + 1)
    assert dog.stall == ""


def test_a_run_stops_when_a_killed_worker_does_not_end(examine, stalled, unkillable, monkeypatch):
    monkeypatch.setattr(watchdog, "DYING", 0.3)
    job = examine(lambda a, b: time.sleep(1000), CASE, timeout=0.3)
    assert (job.status, job.reason, job.faults) == (Status.UNVERIFIED, NO_END, [])


def test_a_process_has_not_ended_while_any_of_its_threads_runs(python):
    first_ends = "import ctypes, os, threading; threading.Thread(target=os.read, args=(os.pipe()[0], 1)).start(); "
    with python("-c", first_ends + "ctypes.CDLL(None).pthread_exit(0)") as child:
        watched = psutil.Process(child.pid)
        while watched.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
        ended = spawner._has_ended(watched)
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert (ended, spawner._has_ended(watched)) == (False, True)


def test_a_large_target_does_not_block_on_a_worker_that_never_reads_it(monkeypatch):
    def spawn(*arguments, spawn=spawner.Spawner.spawn):
        server, pid, channel = spawn(*arguments)
        os.kill(pid, signal.SIGSTOP)
        dog.stall = DRIVER_STALLED
        return server, pid, channel

    monkeypatch.setattr(spawner.Spawner, "spawn", spawn)
    dog, large = Watchdog(on_cards=False), os.urandom(2**22)
    program = Program(Target(kernel=Code.of(lambda a, b: large), op="mm"), "cpu")
    with closing(process.KernelProcess(program, watchdog=dog)) as worker, pytest.raises(HarnessError, match="stalled"):
        worker.start()


@pytest.mark.parametrize("cancelled", [False, True])
def test_the_cards_are_not_counted_for_ever(stalled, monkeypatch, cancelled):
    stalled.touch()
    monkeypatch.setattr(capacity, "_PROBE_SECONDS", 1000 if cancelled else 0.1)
    assert capacity._cards(driver.Probe(), lambda: cancelled) == []


@pytest.fixture
def ctrl_c():
    """A signal that acts as SIGINT does, which a background job ignores."""
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    yield signal.SIGUSR1
    signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize(("kernel", "timeout"), [("right", 60), ("hangs", 0.3)], ids=["in a start", "in a death"])
def test_an_interrupt_waits_for_no_worker(ctrl_c, here, stalled, unkillable, tmp_path, kernel, timeout):
    def interrupt():
        while not ended.wait(0.02) and not sent:
            if unkillable or (tmp_path / "blocked").exists():
                sent.append(time.monotonic())
                signal.pthread_kill(threading.main_thread().ident, ctrl_c)

    if kernel == "right":
        stalled.touch()
    sent, ended = [], threading.Event()
    threading.Thread(target=interrupt).start()
    try:
        status, output = here(*VERIFY, f"kernels.py:{kernel}", "--out", "out", "--timeout", timeout)
    finally:
        ended.set()
    assert time.monotonic() - sent[0] < PROMPTLY
    assert (status, "Seen, but not confirmed" in output) == (2, kernel == "hangs"), output


# In every Python of a run, only the end of its parent then kills a process.
NO_KILLS = """
import os, pathlib, sys
stalled = pathlib.Path(__file__).with_name("stalled")
if any("repro_" in word for word in sys.orig_argv):
    stalled.touch()
def unless_stalled(kill): return lambda pid, number: None if number == 9 and stalled.exists() else kill(pid, number)
os.kill, os.killpg = unless_stalled(os.kill), unless_stalled(os.killpg)
"""


@pytest.mark.long
@pytest.mark.parametrize("under", ["command", "pytest"])
def test_sigterm_ends_the_program_with_its_fault_though_nothing_can_be_killed(
    python, users_pytest, stalled, tmp_path, under
):
    (tmp_path / "sitecustomize.py").write_text(NO_KILLS)
    (tmp_path / "pyproject.toml").write_text(
        '[tool.gemmcheck.targets.one]\nkernel = "kernels.py:zero"\nop = "mm"\ntimeout = 500\n'
    )
    path = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    command = ("-m", "gemmcheck", "verify", "--device", "cpu", "--profile", "quick", "-n", "2")
    with python(*command, **path) if under == "command" else users_pytest("-n", "2", **path) as program:
        while not (tmp_path / "blocked").exists():
            assert program.poll() is None, program.stdout.read()
            time.sleep(0.05)
        program.terminate()
        try:
            output = program.communicate(timeout=PROMPTLY)[0]
        finally:
            stalled.unlink()
            program.kill()
    assert "Traceback" not in output
    assert Results.read(tmp_path / "gemmcheck-out").conclusion() is Conclusion.FAULT
    assert "FAULT" in (tmp_path / "gemmcheck-out" / "report.md").read_text()
