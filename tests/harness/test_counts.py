"""How a fault's conditions are held against a row's cases, and what is then printed."""

from dataclasses import replace
from itertools import permutations
from types import SimpleNamespace

import pytest

from gemmcheck.outcome import Kind, Outcome
from gemmcheck.properties import Case
from gemmcheck.properties.domain import Domain
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.space import Space
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target
from gemmcheck.triage.condition import Clause, Condition, Counts, in_words
from gemmcheck.triage.evidence import Evidence
from gemmcheck.triage.explain.needs import uses_needed
from gemmcheck.triage.finding import Finding
from gemmcheck.triage.known import Known, Register
from gemmcheck.triage.review import Reviewer
from gemmcheck.triage.shrink import shrink

MM = Case(op="mm", dtype="bf16", m=200, n=200, k=333)
WRONG, CRASH, PASS = Outcome(Kind.WRONG_VALUE), Outcome(Kind.CRASH), Outcome(Kind.PASS)


def row_with(sides, outcome=WRONG, in_doubt=()):
    """One fault. `sides` has the clauses of each shrunk case."""
    target, evidence = Target(kernel=Code.of("torch:mm"), op=next(iter(sides)).op), Evidence("bf16", ())
    reviewer = Reviewer(register := Register(target.space), evidence)
    found = [Finding(target, x, outcome, x, {}, 1, condition=Condition(tuple(own))) for x, own in sides.items()]
    for side in found:
        reviewer.add(SimpleNamespace(finding=side, hid_it=lambda x: False, is_in_doubt=in_doubt.__contains__))
        evidence.add(side.case, outcome)
    register.faults.append(known := Known(found))
    ends = {"reviewed": lambda: reviewer.concluded()[known], "cut short": lambda: reviewer.unrefuted(known.finding)}
    return evidence, ends


def clauses(*formulas):
    return [Clause(x[0], x, x) for x in formulas]


@pytest.fixture(params=["reviewed", "cut short"])
def end(request):
    return request.param


def test_undecided_passes_are_counted_and_keep_a_condition_from_saying_always(end):
    doubtful, partly_judged, blind = replace(MM, k=1), replace(MM, sampled=True), replace(MM, k=2)
    evidence, ends = row_with({MM: []}, in_doubt=[doubtful])
    for case in (doubtful, partly_judged, replace(MM, m=0)):
        evidence.add(case, PASS)
    evidence.add_batch([blind], [], [], [0])
    evidence.unpack(lambda each: [work() for work in each])
    finding = ends[end]()
    assert finding.in_words == "on some values: 1 of 4 cases failed"
    assert "1 failed, 3 passed but could have hidden it; of the rest, 0 passed" in str(finding.counts)


def test_no_pass_is_undecided_as_to_a_crash(end):
    evidence, ends = row_with({MM: []}, CRASH)
    evidence.add(replace(MM, sampled=True), PASS)
    counts = ends[end]().counts
    assert (counts.passed, counts.undecided) == (1, 0)


@pytest.mark.parametrize("order", [*permutations(range(3))])
def test_of_conditions_that_cover_each_other_only_the_truest_is_printed(end, order):
    two = Case(op="grouped_mm", dtype="bf16", m=2, n=8, k=72, groups=(1, 1))
    gap, interleaved = (two.with_layout("b", x) for x in (Layout(gap=1), Layout(interleaved=True)))
    sides = [(interleaved, clauses("g > 1", "b.interleaved")), (gap, clauses("g > 1", "not b.dense"))]
    sides += [(replace(gap, k=80), clauses("not b.dense"))]
    evidence, ends = row_with(dict(sides[at] for at in order))
    evidence.add(replace(two, groups=(2,)).with_layout("b", Layout(pad=8)), PASS)
    assert ends[end]().in_words.partition(" (this condition")[0] == "g > 1 and not b.dense"


@pytest.mark.parametrize(
    ("formulas", "counts", "said"),
    [
        (["g > 1"], Counts(981, 21, 2, 3241, 0), "nearly always when g > 1: 981 of 1,004 such cases failed"),
        ([], Counts(33, 0, 0, 0, 0, 1), "nearly always: 33 of 34 cases failed"),
        ([], Counts(8, 0, 2, 0, 0), "usually: 8 of 10 cases failed"),
        (["g > 1"], Counts(8, 0, 0, 5, 0, 9), "on some values when g > 1: 8 of 17 such cases failed"),
        (["g > 1"], Counts(8, 0, 2, 5, 0), "g > 1"),
        (
            ["g > 1"],
            Counts(40, 0, 0, 9, 3),
            "usually when g > 1: 40 of 40 such cases failed, and so did 3 that do not meet it",
        ),
        ([], Counts(8, 1, 0, 0, 0, 1), "usually: 8 of 10 cases failed"),
        (["g > 1"], Counts(8, 1, 0, 0, 0, 9), "no precise condition was found: 8 of 18 cases failed where g > 1"),
        (["g > 1"], Counts(8, 9, 0, 5, 0), "sometimes when g > 1: 8 of 17 such cases failed, and no other did so"),
        ([], Counts(3, 101, 0, 0, 0), "no precise condition was found: 3 of 104 cases failed"),
    ],
)
def test_a_condition_that_is_nearly_right_comes_before_its_counts(formulas, counts, said):
    assert in_words([Condition(tuple(clauses(*formulas)))], counts) == said


HUGE = Case(op="grouped_mm", dtype="bf16", m=66064, n=32768, k=16, groups=(66064,), sampled=True)


def test_a_huge_output_whose_far_rows_are_unused_is_outside_the_condition(end):
    def fails(case):
        return tried.setdefault(case, case.used * case.n > 2**31)

    tried, space = {}, Space(HUGE.spec, Domain(ranges={"m": (1, None)}))
    *_, shrunk = shrink(HUGE, space, lambda case, _: fails(case))
    evidence, ends = row_with({shrunk: uses_needed(shrunk, 0)}, CRASH)
    for case, failed in tried.items():
        evidence.add(case, CRASH if failed else PASS)
    assert sum(x.reach >= 2**31 and x.unused > 0 for x in evidence.passed) > 20
    finding = ends[end]()
    assert finding.in_words.partition(" (this condition")[0] == "the output spans over 2³¹ elements"
    assert (finding.formula, finding.condition.claims) == ("out.past_int32", {"without": ["past_int32"]})


@pytest.mark.parametrize(
    ("failed", "passed", "formula"), [("a", "b", "a.past_int32"), ("a", "", "past_int32"), ("ab", "b", "past_int32")]
)
def test_a_tensor_is_named_only_if_the_cases_single_it_out(failed, passed, formula):
    far = {name: MM.with_layout(name, Layout(far=31)) for name in "ab"}
    evidence, ends = row_with({far["a"]: uses_needed(far["a"], 0)}, CRASH)
    for names, outcome, seed in ((failed, CRASH, 0), (passed, PASS, 1)):
        for name in names:
            evidence.add(replace(far[name], seed=seed), outcome)
    assert ends["reviewed"]().formula == formula


def two_faults(first, second):
    """Each is a shrunk case with its clauses, and has a wrong value."""
    target, evidence = Target(kernel=Code.of("torch:mm"), op="mm"), Evidence("bf16", ())
    reviewer = Reviewer(register := Register(target.space), evidence)
    for case, own in (first, second):
        side = Finding(target, case, WRONG, case, {}, 1, condition=Condition(tuple(own)))
        reviewer.add(SimpleNamespace(finding=side, hid_it=lambda x: False, is_in_doubt=lambda x: False))
        evidence.add(case, WRONG)
        register.faults.append(Known([side]))
    return evidence, reviewer, register.faults


def test_a_row_that_is_cut_short_drops_a_fault_that_a_later_condition_covers():
    _, reviewer, faults = two_faults((MM, clauses("k % 6 == 3")), (replace(MM, k=400), clauses("k > 256")))
    assert reviewer.covered() == faults[:1]


def test_no_other_is_said_to_have_failed_only_if_none_did_so_for_another_fault():
    evidence, reviewer, faults = two_faults((MM, clauses("k > 256")), (replace(MM, k=1), clauses("k == 1")))
    for k in (2, 257, 258, 259):
        evidence.add(replace(MM, k=k), PASS)
    assert not reviewer.covered()
    assert reviewer.concluded()[faults[0]].in_words == "sometimes when k > 256: 1 of 4 such cases failed"


def test_a_condition_with_counts_still_says_that_it_was_not_tested():
    untested = Condition(tuple(clauses("k > 256")), complete=False)
    assert in_words([untested], Counts(1, 3, 0, 1, 0)).endswith("is a guess: it was not tested in full)")
