"""What is said of why a case fails. A rule stands in for the kernel."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gemmcheck.outcome import Kind, Outcome
from gemmcheck.properties import Case
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.space import Space
from gemmcheck.reproducer.report import report
from gemmcheck.settings import PROFILES
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target
from gemmcheck.triage.condition import Condition
from gemmcheck.triage.explain.explainer import Explainer
from gemmcheck.triage.explain.fitting import fit
from gemmcheck.triage.finding import Finding
from gemmcheck.triage.investigate import Investigation
from gemmcheck.triage.known import Register
from gemmcheck.triage.shrink import shrink

MM = Case(op="mm", dtype="bf16", m=200, n=200, k=333)
GROUPED = Case(op="grouped_mm", dtype="bf16", m=90, n=20, k=20, groups=(40, 0, 50))


def condition(case, fails):
    *_, shrunk = case, *shrink(case, Space(case.spec), lambda x, following: fails(x))
    return Explainer(shrunk, Space(case.spec), fails, Outcome(Kind.WRONG_VALUE)).condition()


@pytest.mark.parametrize(
    ("fails", "text"),
    [
        (lambda k: k > 128 and k % 128, "K > 128 and K % 128 ≠ 0"),
        (lambda k: k > 100, "K > 100"),
        (lambda k: k % 16, "K % 16 ≠ 0"),
        (lambda k: k % 64 == 0, "K % 64 = 0"),
        (lambda k: k % 128 == 64, "K % 128 = 64"),
        (lambda k: k == 7168, "K = 7168"),
        (lambda k: 16 < k <= 40, "K > 16 and K ≤ 40"),
        (lambda k: True, ""),
    ],
)
def test_the_rule_for_a_size_is_recovered(fails, text):
    rule = fit(next(k for k in range(1, 9000) if fails(k)), 1, lambda k: bool(fails(k)))
    assert rule.describe("K", 1) == text
    assert all(rule.holds(k) == bool(fails(k)) for k in range(1, 9000))


@pytest.mark.parametrize(
    ("case", "fails", "text"),
    [
        (MM, lambda x: x.k > 128 and x.k % 128 != 0, "K > 128 and K % 128 ≠ 0; any dtype and layout"),
        (MM, lambda x: x.m > 64 and x.dtype != "fp32", "M > 64 and the dtype is fp16 or bf16; any layout"),
        (MM, lambda x: x.m == x.n > 7, "M = N; any dtype and layout"),
        (MM.with_layout("b", Layout(pad=3, step=2)), lambda x: x.layout("b").pad > 0, "b is padded; any dtype"),
        (
            replace(MM, values="subnormals"),
            lambda x: x.values in ("subnormals", "tiny"),
            "the values are subnormals or tiny",
        ),
        (GROUPED, lambda x: 0 in x.groups[1:], "a group is empty"),
    ],
)
def test_the_condition_names_what_matters(case, fails, text):
    found = condition(case, fails)
    assert text in str(found)
    assert found.holds(case)


def test_a_size_at_the_limit_of_its_op_can_be_explained():
    skinny = Case(op="skinny_mm", dtype="bf16", m=16, n=16, k=5)
    assert str(condition(skinny, lambda x: x.m == x.n > 8)).startswith("M = N")
    long = replace(MM, m=1, n=2**31, k=1, sampled=True)
    assert str(condition(long, lambda x: x.n > 2**30)).startswith(f"N > {2**30}")


def test_a_fault_that_needs_repeats_does_not_claim_the_other_ways_to_call():
    rare = condition(replace(MM, repeats=64), lambda x: x.count > 1)
    assert rare.holds(replace(MM, repeats=48))
    assert not rare.holds(replace(MM, repeats=2, calls="graph"))


def test_values_that_are_right_by_luck_do_not_blur_the_rule():
    def fails(case):
        return case.k > 64 and case.k % 64 != 0 and (case.values != "ones" or case.k < 256)

    assert str(condition(MM, fails)).startswith("K > 64 and K % 64 ≠ 0;")


def test_conditions_on_different_sizes_or_needs_are_different_faults():
    tail, rows = condition(MM, lambda x: x.k % 16 != 0), condition(MM, lambda x: x.m > 64)
    assert not tail.is_akin_to(rows)
    assert not condition(MM, lambda x: x.k % 16 and x.m > 1).is_akin_to(condition(MM, lambda x: x.n % 16 and x.m > 1))
    assert tail.is_akin_to(condition(MM, lambda x: x.k > 32 and x.k % 32 != 0))
    assert not tail.is_akin_to(condition(replace(MM, aliased=True), lambda x: x.aliased and x.k % 16 != 0))


@pytest.mark.parametrize("behind", [Kind.WRONG_VALUE, Kind.STRAY_WRITE, Kind.CRASH])
@pytest.mark.parametrize("kind", [Kind.EXCEPTION, Kind.REFUSAL_IN_DOMAIN])
def test_an_exception_does_not_claim_the_cases_that_get_past_it_to_another_fault(kind, behind):
    def run(case, likely=None):
        return Outcome(kind, "a check") if case.n % 8 else Outcome(behind)

    target, case = Target(kernel=Code.of("torch:mm"), op="mm"), replace(MM, m=1, n=1, k=1, values="ones")
    first = Finding(target, case, run(case), case, {"device": "cpu"}, 30, "")
    runner = SimpleNamespace(side_by_side=lambda **_: nullcontext(run))
    work = Investigation(first, target.space, runner, Register(target.space), PROFILES["default"]["cpu"], print, 60)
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


@pytest.mark.parametrize(
    ("fails", "needs"),
    [(lambda x: x.m > 64, set()), (lambda x: x.m > 64 and x.placements[0].stride[0] != x.k, {"layout of a"})],
)
@pytest.mark.parametrize("align", [16, 128])
def test_padding_that_only_gets_a_case_accepted_is_not_what_a_fault_needs(fails, needs, align):
    case = replace(MM, m=65, n=1, k=1).with_layout("a", Layout(align=align))

    def probe(other):
        return None if other.placements[0].stride[0] * 2 % align else fails(other)

    assert Explainer(case, Space(case.spec), probe, Outcome(Kind.WRONG_VALUE)).condition().needs == needs


@pytest.mark.parametrize(("field", "spared", "untried"), [("alpha", 0.0, -0.5), ("beta", 1.0, 0.3)])
def test_a_fault_that_spares_one_value_claims_those_that_were_not_tried(field, spared, untried):
    case = Case(op="addmm", dtype="bf16", m=1, n=1, k=1)
    found = Explainer(case, Space(case.spec), lambda x: getattr(x, field) != spared, Outcome(Kind.WRONG_VALUE))
    assert found.condition().holds(replace(case, **{field: untried}))
    assert not found.condition().holds(replace(case, **{field: spared}))
