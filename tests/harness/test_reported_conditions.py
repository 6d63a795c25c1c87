"""How far a report trusts a condition: in its words, in a known fault, and in its advice."""

from dataclasses import replace
from types import SimpleNamespace

import faulty
import pytest
from stand_in_rules import EXACT, MM, condition

from gemmcheck.oracles.verdict import Verdict
from gemmcheck.outcome import Kind, Outcome
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target
from gemmcheck.triage.advice import to_declare
from gemmcheck.triage.condition import Clause, Condition, Counts, in_words
from gemmcheck.triage.evidence import Evidence
from gemmcheck.triage.finding import Finding
from gemmcheck.triage.known import Known, Register
from gemmcheck.triage.review import Reviewer

pytestmark = pytest.mark.usefixtures("untried_scripts")


def test_a_condition_that_is_not_exact_or_not_tested_says_so():
    tail = condition(MM, lambda x: x.k % 16 != 0)
    said = in_words([tail], Counts(40, 18, 2, 500, 3))
    assert (
        said
        == "no precise condition was found: 40 of 60 cases failed where K % 16 ≠ 0, and so did 3 that do not meet it"
    )
    assert "a guess" in in_words([tail], None)
    assert "a guess" in in_words([replace(tail, complete=False)], EXACT)


@pytest.mark.parametrize(("counts", "when"), [(EXACT, "k % 16 != 0"), (Counts(40, 0, 0, 500, 3), "")])
def test_a_condition_that_misses_failures_is_not_offered_for_a_known_fault(counts, when):
    target, tail = Target(kernel=Code.of("torch:mm"), op="mm"), condition(MM, lambda x: x.k % 16 != 0)
    assert Finding(target, MM, Outcome(Kind.CRASH), MM, {}, 1, condition=tail, counts=counts).known_when == when


@pytest.mark.parametrize("passes", [True, False])
def test_advice_is_given_only_if_a_search_under_it_passes(examine, passes):
    def kernel(a, b):
        return faulty.right(a, b) + bool(len(b) % 16) if passes or len(a) < 40 or len(b) % 16 else None

    (fault,) = examine(kernel, replace(MM, m=3, n=3, k=17)).faults
    assert ("--multiple k=16" in fault.message, fault.advice) == (passes, {"multiples": {"k": 16}} if passes else {})


@pytest.mark.parametrize(("k", "kept"), [(16, True), (17, False)])
def test_a_row_that_is_cut_short_prints_no_condition_that_a_pass_refutes(k, kept):
    target, case = Target(kernel=Code.of("torch:mm"), op="mm"), replace(MM, m=1, n=1, k=1)
    finding = Finding(target, case, Outcome(Kind.EXCEPTION), case, {"device": "cpu"}, 30)
    finding = replace(finding, condition=Condition((Clause("k", "K % 16 ≠ 0", "k % 16 != 0"),)))
    reviewer = Reviewer(Register(target.space), evidence := Evidence(case.dtype, ()))
    reviewer.add(SimpleNamespace(finding=finding, hid_it=lambda case: False, is_in_doubt=lambda case: False))
    evidence.add(replace(case, k=k), Outcome(Kind.PASS))
    assert reviewer.unrefuted(finding).in_words.startswith("K % 16" if kept else "no precise condition was found")


TALL = Clause("m large", "M > 20", "m > 20", claims={"ranges": {"m": (0, 20)}})


def side(case, *clauses):
    target = Target(kernel=Code.of("torch:mm"), op="mm")
    return Finding(target, case, Outcome(Kind.WRONG_VALUE), case, {"device": "cpu"}, 30, condition=Condition(clauses))


@pytest.mark.parametrize(("other", "said"), [("n <= 8", "M > 20"), ("n <= 4", "(n > 8 or n <= 4) and M > 20")])
def test_alternatives_of_which_every_case_meets_one_are_left_out(other, said):
    sides = [side(replace(MM, m=21, n=n), TALL, Clause("n", x, x)) for n, x in ((9, "n > 8"), (1, other))]
    reviewer = Reviewer(register := Register(sides[0].target.space), evidence := Evidence(MM.dtype, ()))
    register.faults.append(Known(sides))
    for each in sides:
        reviewer.add(SimpleNamespace(finding=each, hid_it=lambda case: False, is_in_doubt=lambda case: False))
        evidence.add(each.case, each.outcome)
    evidence.add(replace(MM, m=2, n=6), Outcome(Kind.PASS, verdict=Verdict(exact=12, exact_nonzero=12)))
    assert [x.in_words for x in reviewer.concluded().values()] == [said]


def test_one_declaration_that_avoids_every_side_is_advised_alone():
    tail = Clause("n %", "N % 16 = 3", "n % 16 == 3", claims={"multiples": {"n": 2}})
    first, second = side(replace(MM, m=21, n=3), TALL, tail), side(replace(MM, m=21), TALL, Clause("k", "", "k > m"))
    assert to_declare(replace(first, akin=(second,)), first.target.space, Evidence(MM.dtype, ())) == TALL.claims


def test_a_side_that_its_own_fault_and_another_cover_is_not_fitted_to_what_they_leave():
    tail = side(replace(MM, m=1, k=129), Clause("k", "", "k > 64"))
    widened = side(replace(MM, m=1, k=65), Clause("product", "", "m * k > 32"))
    tall = side(replace(MM, m=33, k=1), Clause("m", "", "m > 32"))
    reviewer = Reviewer(register := Register(tail.target.space), evidence := Evidence(MM.dtype, ()))
    register.faults += [Known([widened, tail]), Known([tall])]
    reviewed = []
    for each in (widened, tail, tall):
        reviewer.add(SimpleNamespace(finding=each, review=lambda _, each=each: reviewed.append(each)))
        evidence.add(each.case, each.outcome)
    evidence.add(replace(MM, m=2, k=40), Outcome(Kind.PASS, verdict=Verdict(exact=12, exact_nonzero=12)))
    reviewer.review()
    assert reviewed == [tail, tall]
