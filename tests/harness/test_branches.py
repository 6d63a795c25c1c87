"""What a kernel's own Python does: the branches that it takes, and a race that seldom shows."""

import importlib
import inspect
import subprocess
import sys
from random import Random

import pytest
from test_coverage import plain

from gemmcheck.executor.batch import run_batch
from gemmcheck.executor.branches import branches, home_of, is_the_kernels
from gemmcheck.executor.executor import Executor
from gemmcheck.patches.lines import Lines
from gemmcheck.plan.fills.fill import Fill
from gemmcheck.plan.fills.picks import Pick
from gemmcheck.properties import Case
from gemmcheck.reports.sections.notes import notes
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

LUCK = Random(3)


def right(a, b):
    return (a.double() @ b.double()).to(a.dtype)


def branching(a, b):
    if a.ndim != 2:
        raise ValueError("a is no matrix")
    if len(a) == 7:
        a = a.clone()  # seven
    if a.is_sparse:
        a = a.to_dense()  # sparse
        if a.is_meta:
            return a
    return right(a, b)


def place_of(mark):
    lines, first = inspect.getsourcelines(branching)
    return f"test_branches.py:{first + next(at for at, line in enumerate(lines) if f'# {mark}' in line)}"


def test_a_batch_says_which_cases_first_reached_a_branch():
    target, lead = Target(kernel=Code.of(branching), op="mm"), Case(op="mm", dtype="fp32", m=2, n=2, k=2)
    picks = tuple(Pick((("m", m), ("n", n)), "nan") for m, n in ((3, 2), (4, 2), (7, 2), (7, 3)))
    batch = run_batch(Executor(target, "cpu", lambda _: None), Fill(lead, (), target.space, 4, picks=picks))
    assert batch.passed == [0, 1, 2, 3]
    assert [(x.case.m, place_of("seven") in x.outcome.branches) for x in batch.firsts] == [(3, False), (7, True)]


def test_the_report_names_the_outermost_branches_that_nothing_reached(search):
    job = search(branching)
    assert set(job.coverage.unreached) - {place_of("seven")} == {place_of("sparse")}
    assert any(place_of("sparse") in note.text for note in notes([job]))


def test_nothing_is_seen_outside_a_call_or_in_unwatched_work():
    lines = Lines(is_the_kernels)
    with lines.watching():
        lines.unwatched(place_of, "seven")
    place_of("seven")
    assert branches(lines.hit) == (frozenset(), frozenset())


def test_a_debuggers_tracer_stays():
    before, lines = sys.gettrace(), Lines(is_the_kernels)
    sys.settrace(tracer := lambda *_: None)
    try:
        with lines.watching():
            during = lines.unwatched(sys.gettrace)
        assert during is tracer is sys.gettrace()
    finally:
        sys.settrace(before)


def races_in_a_tail(a, b):
    out = right(a, b)
    if a.shape[1] > 128 and a.shape[1] % 32 and min(out.shape) > 128 and LUCK.random() < 0.01:
        out[-1, -1] += 64
    return out


@pytest.mark.parametrize("seed", range(3))
def test_a_race_in_one_call_of_a_hundred_is_found_by_the_default_repeats(seed):
    LUCK.seed(seed)
    executor = Executor(Target(kernel=Code.of(races_in_a_tail), op="mm"), "cpu", lambda _: None)
    assert any(executor.run(case).is_fault for case in plain("mm") if case.repeats > 1)


@pytest.mark.parametrize("target", ["own_ops.gemm", "own_adapter"])
def test_only_the_branches_of_the_targets_own_package_are_said_to_be_unreached(tmp_path, monkeypatch, target):
    calls = {"own_adapter": "own_ops.gemm", "own_ops/gemm": "own_ops.tuner", "own_ops/tuner": "a_database.engine"}
    for name in (*calls, "a_database/engine"):
        (file := tmp_path / f"{name}.py").parent.mkdir(exist_ok=True)
        onward = f"from {calls[name]} import run; run()" if name in calls else ""
        file.write_text(f"def run(odd=False):\n    if odd:\n        return\n    {onward}\n")
    for package in ("own_ops", "a_database"):
        (tmp_path / package / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    for name in [x for x in sys.modules if x.startswith(("own_ops", "own_adapter", "a_database"))]:
        monkeypatch.delitem(sys.modules, name)
    run, lines = importlib.import_module(target).run, Lines(is_the_kernels)
    with lines.watching():
        run()
    taken, passed_by = branches(lines.hit, home_of(run))
    assert passed_by - {"own_adapter.py:3"} == {"own_ops/gemm.py:3", "own_ops/tuner.py:3"}
    assert ("a_database/engine.py:1" in taken, "own_adapter.py:3" in passed_by) == (True, target == "own_adapter")


def test_a_process_that_has_watched_lines_ends_quietly():
    program = (
        "import logging, sys, gemmcheck.patches.lines as lines\n"
        "with lines.Lines(lambda module: False).watching(): sys.kept = lines"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stderr == b""
