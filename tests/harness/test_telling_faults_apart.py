"""Conditions where a kernel has several faults, or one that shows in several ways."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import faulty
import pytest
from stand_in_rules import MM, condition, drawn, explained, prober_of

from gemmcheck.outcome import Kind, Outcome
from gemmcheck.properties.formula import Formula
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.reproducer.report import report
from gemmcheck.settings import PROFILES
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target
from gemmcheck.triage.condition import Clause, Condition
from gemmcheck.triage.evidence import Evidence
from gemmcheck.triage.explain.explainer import Explainer
from gemmcheck.triage.explain.tried import SLOW
from gemmcheck.triage.finding import Finding
from gemmcheck.triage.investigate import Investigation
from gemmcheck.triage.known import Known, Register
from gemmcheck.triage.review import Reviewer
from gemmcheck.triage.trying import Trying

pytestmark = pytest.mark.usefixtures("untried_scripts")


def test_a_fault_that_shows_in_two_ways_has_one_condition_and_loses_no_failure():
    target, stray, wrong = (
        Target(kernel=Code.of("torch:mm"), op="mm"),
        Outcome(Kind.STRAY_WRITE),
        Outcome(Kind.WRONG_VALUE),
    )

    def side(k, outcome, least):
        case, clause = replace(MM, k=k), Clause("k", f"K > {least}", f"k > {least}")
        found = Finding(target, case, outcome, case, {"device": "cpu"}, 30, condition=Condition((clause,)))
        reviewer.add(SimpleNamespace(finding=found, hid_it=lambda case: False, is_in_doubt=lambda case: False))
        evidence.add(case, outcome)
        return found

    reviewer = Reviewer(register := Register(target.space), evidence := Evidence(MM.dtype, ()))
    register.faults.append(known := Known([side(65, stray, 64)]))
    evidence.add(outside := replace(MM, k=40), wrong)
    assert list(reviewer.uncovered()) == [outside]
    known.sides.append(side(33, wrong, 32))
    evidence.add(replace(MM, k=50), stray)
    assert not reviewer.uncovered()
    assert reviewer.concluded()[known].formula == "k > 32"


@pytest.mark.parametrize(
    ("rule", "other"),
    [
        ("k > 64 and k % 64 != 0", "m > 32"),
        ("k > 32 and k % 32 != 0", "n > 64"),
        ("m > 64 and m % 64 != 0", "k > 32"),
    ],
)
def test_the_failures_of_another_fault_do_not_narrow_a_condition(rule, other):
    own, others = (Formula(x, OPS["mm"]).holds for x in (rule, other))

    def fails(case):
        return (own(case) or others(case)) and not case.empty

    explainer, seen = explained(next(x for x in drawn("mm") if own(x) and not others(x)), fails), drawn("mm")[:100]
    explainer.review([x for x in seen if fails(x)], [x for x in seen if not fails(x)])
    assert explainer.condition.formula == rule


def test_conditions_on_different_sizes_or_needs_are_different_faults():
    tail, rows = condition(MM, lambda x: x.k % 16 != 0), condition(MM, lambda x: x.m > 64)
    assert not tail.is_akin_to(rows)
    assert not tail.is_akin_to(condition(MM, lambda x: x.k > 128))
    assert not condition(MM, lambda x: x.k % 16 and x.m > 1).is_akin_to(condition(MM, lambda x: x.n % 16 and x.m > 1))
    assert tail.is_akin_to(condition(MM, lambda x: x.k > 32 and x.k % 32 != 0))
    assert not tail.is_akin_to(condition(replace(MM, aliased=True), lambda x: x.aliased and x.k % 16 != 0))


@pytest.mark.parametrize("behind", [Kind.WRONG_VALUE, Kind.CRASH])
@pytest.mark.parametrize("kind", [Kind.EXCEPTION, Kind.REFUSAL_IN_DOMAIN])
def test_an_exception_does_not_claim_the_cases_that_get_past_it_to_another_fault(kind, behind):
    def run(case, likely=None):
        return Outcome(kind, "a check") if case.n % 8 else Outcome(behind)

    target, case = Target(kernel=Code.of("torch:mm"), op="mm"), replace(MM, m=1, n=1, k=1, values="ones")
    first = Finding(target, case, run(case), case, {"device": "cpu"}, 30, "")
    runner = SimpleNamespace(
        side_by_side=lambda **_: nullcontext(run),
        run_groups=lambda groups, **_: [[run(group[0])] for group in groups],
        builds_slowly=False,
        untuned=lambda case: case,
        compute=lambda function: function(),
    )
    work = Investigation(first, target.space, runner, Register(target.space), PROFILES["quick"]["cpu"], print, 60)
    work.explain()
    assert work.finding.condition.formula == "n % 8 != 0"


@pytest.mark.parametrize("change", [{"beta": 1.0}, {"values": "nan"}, {"layouts": (("b", Layout(pad=1)),)}])
@pytest.mark.parametrize("complete", [True, False])
def test_faults_are_taken_for_one_only_if_what_sets_their_cases_apart_was_varied(change, complete):
    target, case = Target(kernel=Code.of("torch:addmm"), op="addmm"), replace(MM, op="addmm", beta=0.0)
    first = Finding(target, case, Outcome(Kind.CRASH, detail="it died"), case, {"device": "cpu"}, 30)
    first = replace(first, condition=Condition(complete=complete))
    second = replace(first, case=replace(case, dtype="fp16", **change))
    assert (report(first).signature == report(second).signature) is complete


def either_side_is_one(a, b):
    return faulty.right(a[:, :32], b[:32]) if 1 in (len(a), b.shape[1]) else faulty.right(a, b)


def two_faults_in_k(a, b):
    whole = len(b) // 32 * 32
    return faulty.right(a[:, :whole], b[:whole]) * (2 if len(b) == whole > 128 else 1)


@pytest.mark.parametrize(
    ("kernel", "conditions"),
    [
        pytest.param(
            either_side_is_one, [{"(M = 1 or N = 1) and K > 32", "(N = 1 or M = 1) and K > 32"}], marks=pytest.mark.long
        ),
        (lambda a, b: faulty.right(a, b).squeeze(), [{"M = 1 or N = 1", "N = 1 or M = 1"}]),
        (two_faults_in_k, [{"K % 32 ≠ 0"}, {"K > 128"}]),
    ],
    ids=["or", "one cause", "two faults"],
)
@pytest.mark.long(but_one_in=2)
def test_each_cause_is_one_fault_whose_condition_agrees_with_the_whole_run(search, middling, kernel, conditions):
    faults = search(kernel, profile=middling).faults
    found = sorted(fault.condition.partition(";")[0] for fault in faults)
    assert len(found) == len(conditions), found
    assert all(text in options for text, options in zip(found, conditions, strict=True)), found
    assert all("of the rest" in fault.evidence and "passed;" not in fault.evidence for fault in faults)


def test_a_side_of_a_fault_is_tested_again_once_its_shrunk_case_meets_another_side():
    def fails(case):
        return bool(case.n % 8 or case.k % 8)

    def is_anothers(case):
        return others_known and bool(case.k % 8)

    others_known, case = False, replace(MM, m=1, n=1, k=1, values="ones")
    prober = SimpleNamespace(
        may_try=lambda x: True, is_anothers=is_anothers, has_time=True, fails=lambda each: [fails(x[0]) for x in each]
    )
    explainer = Explainer(case, Outcome(Kind.EXCEPTION), Space(OPS["mm"]), prober, [], SLOW)
    explainer.learn({})
    others_known = True
    explainer.review([replace(case, n=n, k=64) for n in (3, 17, 100)], [replace(case, n=n, k=64) for n in (64, 80)])
    assert explainer.condition.formula == "n % 8 != 0"


@pytest.mark.parametrize(
    ("first", "verdict"),
    [(Outcome(Kind.CRASH, "SIGBUS"), False), (Outcome(Kind.HANG), False), (Outcome(Kind.CRASH, "SIGSEGV"), None)],
)
def test_a_wrong_value_is_outside_a_crashs_condition_unless_an_address_is_wild(first, verdict):
    trying = Trying({first.cause}, lambda groups: [[Outcome(Kind.WRONG_VALUE)]], bool, bool)
    trying.allow(60)
    assert trying.fails([[MM]]) == [verdict]


@pytest.mark.parametrize("k", [1, 2, 3, 5, 7, 9])
def test_a_period_that_another_faults_failures_have_doubled_is_halved(k):
    def fails(case):
        return bool(case.n % 8 or case.k % 8)

    others_known, case = False, replace(MM, m=1, n=1, k=k, values="ones")
    prober = prober_of(Space(MM.spec), fails)
    prober.is_anothers = lambda x: others_known and bool(x.n % 8)
    explainer = Explainer(case, Outcome(Kind.CRASH), Space(MM.spec), prober, [], SLOW)
    tried = [replace(case, k=8), replace(case, k=24), *(replace(case, n=n) for n in (8, 16, 32, 64, 128, 256))]
    explainer.start_from(tried, [replace(case, n=8, k=16 * x) for x in range(1, 9)])
    explainer._fit()
    assert explainer.condition.formula == "k % 16 != 0"
    others_known = True
    explainer.review([], [])
    assert explainer.condition.formula == "k % 8 != 0"


@pytest.mark.parametrize(("op", "accepted_by", "belongs"), [("moe", 1, True), ("moe", 0, False), ("mm", 1, False)])
def test_between_stages_simple_values_show_a_known_loss_of_precision_too(op, accepted_by, belongs):
    case, first = drawn(op)[0], Outcome(Kind.WRONG_VALUE, accepted_by=("split_k_16bit",))
    register, never = Register(Space(op_named(op))), Condition((Clause("", "never", "1 > 2"),))
    register.faults.append(Known([Finding(None, case, first, case, {}, 30, condition=never)]))
    later = replace(first, accepted_by=first.accepted_by * accepted_by)
    assert register.explains(case, later, lambda *_: True) == belongs
