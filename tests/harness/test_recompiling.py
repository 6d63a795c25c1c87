"""Following up a fault of a kernel that compiles for each size, and a run that stops before it has."""

import signal
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from gemmcheck.cli.main import main
from gemmcheck.engine.ledger import Ledger
from gemmcheck.engine.scheduler import Scheduler
from gemmcheck.outcome import Kind, Outcome
from gemmcheck.properties import Case
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.space import Space
from gemmcheck.settings import PROFILES
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target
from gemmcheck.triage.finding import Finding
from gemmcheck.triage.investigate import Investigation
from gemmcheck.triage.known import Register
from gemmcheck.triage.postponing import Postponed
from gemmcheck.triage.recompiling import held_sides

TARGET = Target(kernel=Code.of("torch:mm"), op="mm")
CASE = Case(op="mm", dtype="fp16", m=128, n=240, k=640, values="signs")


def finding(case, outcome):
    return Finding(TARGET, case, outcome, case, {"device": "cuda"}, 30)


@pytest.mark.parametrize(
    ("code", "held"),
    [
        (lambda x: (x.n, x.k), "nk"),
        (lambda x: (x.n, x.m.bit_length()), "n"),
        (lambda x: (x.m > 90, x.n % 64 == 0, x.k % 32 == 0), ""),
    ],
)
def test_a_side_is_held_if_each_value_has_its_own_code_and_not_for_a_threshold_or_a_tail(code, held):
    def run(cases):
        return {x: Outcome(Kind.PASS, specialisations=frozenset({str(code(x))})) for x in cases}

    assert held_sides(CASE, Space(OPS["mm"]), run) == {*held}


def followed_up(fails, code):
    """The finding, and the N and K that shrinking alone has run or started."""
    sizes = set()

    def run(case, likely=lambda most: ()):
        sizes.update((x.n, x.k) for x in (case, *likely(8)))
        return Outcome(Kind.WRONG_VALUE if fails(case) else Kind.PASS, specialisations=frozenset({str(code(case))}))

    runner = SimpleNamespace(
        side_by_side=lambda **_: nullcontext(run),
        run_groups=lambda groups, **_: [[run(group[0])] for group in groups],
        in_one_process=lambda steps, cases: steps(lambda case, fresh: run(case)),
        builds_slowly=False,
        compute=lambda function: function(),
    )
    first, effort = finding(CASE, run(CASE)), PROFILES["default"]["cuda"]
    work = Investigation(first, TARGET.space, runner, Register(TARGET.space), effort, lambda found: None, 600)
    work.shrink()
    compiled = len(sizes)
    work.explain()
    return work.finding, compiled


@pytest.mark.parametrize(
    ("fails", "least", "formula"),
    [
        (lambda x: x.n > 128 and x.m > 2, (3, 129, 1), "m > 2 and n > 128"),
        (lambda x: x.n > 100 and x.k > 300, (1, 128, 512), "n > 100 and k > 300"),
    ],
)
def test_held_sizes_shrink_to_round_ones_in_fewer_compilations_and_the_condition_is_still_exact(fails, least, formula):
    (found, compiled), (_, unrationed) = (followed_up(fails, code) for code in (lambda x: (x.n, x.k), lambda x: 0))
    assert (found.shrunk, (found.case.m, found.case.n, found.case.k), found.formula) == (True, least, formula)
    assert compiled < unrationed


def test_a_stopped_run_counts_the_failures_that_it_cannot_tell_from_a_fault_or_from_each_other():
    far = CASE.with_layout("b", Layout(far=31))
    wrong, stray, crash = Outcome(Kind.WRONG_VALUE), Outcome(Kind.STRAY_WRITE, "out"), Outcome(Kind.CRASH, "SIGSEGV")
    waiting = [(far, wrong), (CASE, wrong), (far, stray), (CASE, stray), (CASE, crash), (far, crash)]
    postponed = Postponed()
    for seed, (case, outcome) in enumerate(waiting):
        postponed.add(finding(case.changed(seed=seed), outcome), ())
    listed, others = postponed.take_unexamined([finding(CASE, wrong), finding(CASE, crash)])
    assert ([x.case.seed for x in listed], others) == ([3, 5], 4)
    assert postponed.take_unexamined([]) == ([], 0)


@pytest.mark.parametrize("owner", [Ledger, Scheduler])
def test_an_interrupt_as_the_run_ends_does_not_lose_its_verdict(monkeypatch, tmp_path, capsys, owner):
    close, handlers = owner.close, {x: signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)}
    monkeypatch.setattr(owner, "close", lambda *given: (close(*given), signal.raise_signal(signal.SIGTERM))[0])
    monkeypatch.setattr("gemmcheck.engine.rows.row.Row._load", lambda self: "it needs another card")
    monkeypatch.chdir(tmp_path)
    try:
        main(["verify", "torch:mm", "--op", "mm", "--dtype", "fp32", "--device", "cpu"])
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    said = "".join(capsys.readouterr())
    assert ("it needs another card" in said, "gemmcheck: interrupted" in said) == (True, False), said
