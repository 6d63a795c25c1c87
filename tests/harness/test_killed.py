"""Whatever is killed, finished results stay, no process does, and nothing reads as a pass."""

import os
import signal
import time
from contextlib import closing

import psutil
import pytest

from gemmcheck.engine.workers.process import KernelProcess
from gemmcheck.engine.workers.program import Program
from gemmcheck.engine.workers.spawner import Spawner
from gemmcheck.outcome import HarnessError
from gemmcheck.properties import Case
from gemmcheck.reports.results import Conclusion, Results, Status
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

QUICK = ("--device", "cpu", "--profile", "quick")
# Right until a row has passed, and then stuck. There are more rows than run at once.
STUCK = """
import pathlib, time
def matmul(a, b, saved=pathlib.Path("gemmcheck-out/results.json")):
    if saved.exists() and '"status": "verified"' in saved.read_text():
        time.sleep(1000)
    return (a.double() @ b.double()).to(a.dtype)
"""
TARGET = '[tool.gemmcheck.targets.{}]\nkernel = "stuck.py:matmul"\nop = "mm"\ntimeout = 500\n'
PROJECT = TARGET.format("one") + TARGET.format("two")


def verified(results):
    return {(job.target, job.dtype) for job in results.jobs if job.status is Status.VERIFIED}


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.05)


def survivors(family):
    deadline = time.monotonic() + 30
    while (alive := [x for x in family if _is_alive(x)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    return alive


def _is_alive(member):
    try:
        return member.is_running() and member.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("under", "workers", "send", "number"),
    [
        ("command", "1", os.killpg, signal.SIGINT),
        pytest.param("command", "2", os.killpg, signal.SIGINT, marks=pytest.mark.long),
        pytest.param("command", "2", os.kill, signal.SIGTERM, marks=pytest.mark.long),
        ("command", "2", os.kill, signal.SIGKILL),
        pytest.param("pytest", "0", os.kill, signal.SIGTERM, marks=pytest.mark.long),
        ("pytest", "2", os.kill, signal.SIGTERM),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_a_signal_keeps_the_finished_rows(python, users_pytest, tmp_path, under, workers, send, number):
    (tmp_path / "stuck.py").write_text(STUCK)
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (out := tmp_path / "gemmcheck-out").mkdir()
    (out / "report.md").write_text("VERIFIED, yesterday")
    saved = out / "results.json"
    command = ("-m", "gemmcheck", "verify", *QUICK, "-n", workers)
    with python(*command) if under == "command" else users_pytest("-n", workers) as process:
        wait_until(lambda: saved.exists() and '"status": "verified"' in saved.read_text(), process)
        family, finished = psutil.Process(process.pid).children(recursive=True), verified(Results.read(saved))
        send(process.pid, number)
        output = process.communicate(timeout=60)[0]
    assert family
    assert survivors(family) == []
    results = Results.read(saved)
    assert results.conclusion() is Conclusion.COULD_NOT_VERIFY
    assert finished <= verified(results)
    assert 0 < len(finished) <= len(verified(results)) <= 4
    if number == signal.SIGKILL:
        assert (results.unfinished, list(out.glob("report.*"))) == (["the run was killed, or is still going"], [])
    else:
        assert (process.returncode, "Traceback" in output) == (2, False), output
        assert "COULD NOT VERIFY" in (out / "report.md").read_text()


def test_a_worker_that_dies_is_neither_a_fault_nor_a_pass(users_pytest, tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import os, time, gemmcheck\n"
        "def test_dies():\n"
        "    def matmul(a, b, worker=os.getpid()): os.kill(worker, 9); time.sleep(1000)\n"
        "    gemmcheck.verify(matmul, 'mm', domain=gemmcheck.Domain(dtypes='fp32'), timeout=500)\n"
        "def test_right(): gemmcheck.verify('torch:mm', 'mm', domain=gemmcheck.Domain(dtypes='fp32'))\n"
    )
    output = users_pytest("-n", "1").communicate(timeout=300)[0]
    assert "COULD NOT VERIFY: 1 of 2 rows" in output, output
    assert sorted(job.status for job in Results.read(tmp_path / "gemmcheck-out").jobs) == ["unverified", "verified"]


@pytest.mark.long
def test_a_worker_that_dies_before_its_test_has_planned_a_row_is_no_pass_either(users_pytest, tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import os, gemmcheck\n"
        "def test_dies(): os._exit(1)\n"
        "def test_right(): gemmcheck.verify('torch:mm', 'mm', domain=gemmcheck.Domain(dtypes='fp32'))\n"
    )
    output = users_pytest("-n", "1").communicate(timeout=300)[0]
    assert "COULD NOT VERIFY: a worker died;" in output
    assert [job.status for job in Results.read(tmp_path / "gemmcheck-out").jobs] == [Status.VERIFIED]


@pytest.mark.long
def test_a_hung_reproducer_does_not_outlive_a_killed_run_and_its_fault_does(python, tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import sys\n"
        "def matmul(a, b):\n"
        "    if 'repro_' in sys.argv[0]:\n"
        "        open('hung', 'w')\n"
        "        while True: pass\n"
        "    return (a @ b).nan_to_num() * 0\n"
    )
    arguments = ("verify", "stuck.py:matmul", "--op", "mm", "--dtype", "fp32", *QUICK, "--timeout", "500", "-x")
    with python("-m", "gemmcheck", *arguments) as process:
        wait_until((tmp_path / "hung").exists, process)
        family = psutil.Process(process.pid).children(recursive=True)
        assert any("repro_" in " ".join(member.cmdline()) for member in family)
        process.kill()
    assert survivors(family) == []
    assert Results.read(tmp_path / "gemmcheck-out").conclusion() is Conclusion.FAULT


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_process_killed_from_outside_is_not_blamed_on_the_kernel(search, number):
    def kernel(a, b, number=int(number)):
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # as it is unless the tests run under nohup
        os.kill(os.getpid(), number)

    job = search(kernel)
    assert (job.status, job.faults) == (Status.UNVERIFIED, [])
    assert "killed from outside" in job.reason


def test_a_process_whose_server_another_found_dead_has_not_crashed():
    def kernel(a, b):
        time.sleep(1000)

    def tick():
        if running:
            Spawner.stop_all()

    running = False
    with closing(KernelProcess(Program(Target(kernel=Code.of(kernel), op="mm"), "cpu"), tick=tick)) as process:
        running = process.start()
        with pytest.raises(HarnessError, match="server of kernel processes has stopped"):
            process.run(Case(op="mm", dtype="fp32"), 30)


def test_a_second_sigterm_does_not_keep_a_script_from_writing_its_reports(run, tmp_path):
    script = """
import signal, gemmcheck
from gemmcheck.engine.ledger import Ledger
from gemmcheck.engine.engine import Engine
close = Ledger.close
Engine.run = lambda *arguments: signal.raise_signal(signal.SIGTERM)
Ledger.close = lambda *arguments: signal.raise_signal(signal.SIGTERM) or close(*arguments)
gemmcheck.verify("torch:mm", "mm", device="cpu")
"""
    assert "KeyboardInterrupt" in run("-c", script)[1]
    assert "COULD NOT VERIFY" in (tmp_path / "gemmcheck-out" / "report.md").read_text()


def test_sigterm_in_a_later_test_still_writes_the_reports_and_a_second_waits(users_pytest, tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import pathlib, signal, gemmcheck\n"
        "def test_right(): gemmcheck.verify('torch:mm', 'mm', domain=gemmcheck.Domain(dtypes='fp32'))\n"
        "def test_other():\n"
        "    try: signal.raise_signal(signal.SIGTERM)\n"
        "    finally: signal.raise_signal(signal.SIGTERM); pathlib.Path('cleaned up').touch()\n"
    )
    users_pytest().communicate(timeout=300)
    assert (tmp_path / "cleaned up").exists()
    assert "pytest stopped before its last test" in (tmp_path / "gemmcheck-out" / "report.md").read_text()


def test_what_a_kernel_has_started_goes_with_a_killed_fork_server(search, tmp_path):
    def kernel(a, b, record=str(tmp_path / "pid")):
        with open(record, "w") as file:
            file.write(str(psutil.Popen(["sleep", "1000"]).pid))
        psutil.Process().parent().kill()
        time.sleep(1000)

    job = search(kernel)
    assert (job.status, job.faults) == (Status.UNVERIFIED, [])
    pid = int((tmp_path / "pid").read_text())
    assert survivors([member for member in psutil.process_iter() if member.pid == pid]) == []
