"""The runner's benchmark lays time at the right door, and sampling does not change the run."""

import signal
import sys
from types import SimpleNamespace

import pytest

from benchmarks.runner import shares
from benchmarks.runner.watching import watch


@pytest.fixture
def timer(monkeypatch):
    """`timer(n)` lets so many intervals pass, and then lets the handler run, as at the end of a call into C."""
    clock, handlers = [0.0], {}
    monkeypatch.setattr(shares, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    monkeypatch.setattr(signal, "setitimer", lambda *_: None)

    def pass_time(intervals):
        clock[0] += intervals * shares.INTERVAL
        handlers[signal.SIGALRM](signal.SIGALRM, sys._getframe())

    return pass_time


def test_a_long_wait_counts_in_full_for_the_first_part_on_its_stack(timer, tmp_path):
    def wait(intervals):
        timer(intervals)

    def release():
        wait(3)

    def call():
        timer(1)
        wait(20)

    shares.log_samples(str(tmp_path / "log"), lambda: {"release": [release], "wait": [wait], "call": [call]})
    timer(0.5)
    call()
    release()
    timer(2)
    intervals = {name: round(x / shares.INTERVAL) for name, x in shares.seconds_by_part(tmp_path / "log").items()}
    assert list(intervals.items()) == [("wait", 20), ("release", 3), (shares.THE_REST, 2), ("call", 1)]


def test_a_spare_process_counts_only_once_it_has_work(timer, tmp_path):
    def idle(intervals):
        timer(intervals)

    def call():
        timer(1)

    shares.log_samples(str(tmp_path / "log"), lambda: {shares.IDLE: [idle], "call": [call]})
    timer(1.5)
    idle(100)
    call()
    idle(2)
    assert (tmp_path / "log").read_text().splitlines() == ["call", shares.IDLE, shares.IDLE]


@pytest.mark.long
def test_a_sampled_run_has_the_same_cases_and_samples_of_the_kernel(tmp_path):
    words = "verify", "mm", "--dtype=fp32", "--device=cpu", "--profile=quick", "-n=2"
    plain = watch(["-m", "gemmcheck", *words], tmp_path, tmp_path / "plain")
    sampled = watch(["-m", "benchmarks.runner.sampled", tmp_path / "log", *words], tmp_path, tmp_path / "sampled")
    counts = [{job.title: (job.cases, job.bound_used) for job in run.results.jobs} for run in (plain, sampled)]
    assert counts[0] == counts[1]
    assert "the host's part of the kernel's calls" in shares.seconds_by_part(tmp_path / "log")
