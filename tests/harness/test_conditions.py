"""What is said of why a case fails. Mostly a rule stands in for the kernel."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from itertools import islice
from random import Random
from types import SimpleNamespace

import faulty
import pytest

from gemmcheck.outcome import Kind, Outcome
from gemmcheck.plan.leads import draw
from gemmcheck.properties import Case
from gemmcheck.properties.formula import Formula
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.sizing import plain_unit
from gemmcheck.properties.space import Space
from gemmcheck.properties.spec import op_named
from gemmcheck.reproducer.report import report
from gemmcheck.settings import PROFILES
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target
from gemmcheck.triage.condition import Clause, Condition, Counts, in_words
from gemmcheck.triage.evidence import Evidence
from gemmcheck.triage.explain.explainer import Explainer
from gemmcheck.triage.explain.tried import COMPILED, COSTLY, SLOW
from gemmcheck.triage.finding import Finding
from gemmcheck.triage.investigate import Investigation
from gemmcheck.triage.known import Known, Register
from gemmcheck.triage.review import Reviewer
from gemmcheck.triage.shrink import shrink
from gemmcheck.triage.trying import Trying

pytestmark = pytest.mark.usefixtures("untried_scripts")

MM = Case(op="mm", dtype="bf16", m=200, n=200, k=333)
EXACT = Counts(1, 0, 0, 1, 0)


@cache
def drawn(op):
    space = Space(op_named(op))
    cases = islice(draw(space, space.dtypes[1], PROFILES["default"]["cpu"].extent, "1"), 200)
    return [replace(case, values="signs", calls="once") for case in cases if not case.empty]


def prober_of(space, fails):
    """`fails` gives None for a case that is refused."""
    return SimpleNamespace(
        has_time=True,
        may_try=lambda x: x in space and x.fits,
        is_anothers=lambda x: False,
        fails=lambda groups: [None if fails(x[0]) is None else any(map(fails, x)) for x in groups],
    )


def explained(case, fails, thrift=COMPILED):
    space, tried = Space(case.spec), {}
    *_, shrunk = case, *shrink(case, space, lambda x, following: tried.setdefault(x, bool(fails(x))))
    prober = prober_of(space, fails)
    explainer = Explainer(shrunk, Outcome(Kind.WRONG_VALUE), space, prober, drawn(case.op)[:20], thrift)
    explainer.learn({x: True for x in tried if tried[x]})
    return explainer


def condition(case, fails):
    return explained(case, fails).condition


def words(*either):
    return in_words(either, EXACT)


@pytest.mark.parametrize(
    ("op", "rule", "text"),
    [
        ("mm", "always", "always; any dtype and layout"),
        ("mm", "k > 128 and k % 128 != 0", "K > 128 and K % 128 ≠ 0; any dtype and layout"),
        ("mm", "100 < k <= 300", "K > 100 and K ≤ 300"),
        ("mm", "k % 128 == 64", "K % 128 = 64"),
        ("mm", "m == n and m > 7", "M = N and M > 7"),
        ("mm", "m * n > 8192 and b.transposed", "M × N > 8192 and b is transposed; any dtype"),
        ("mm", "cdiv(m, 64) * cdiv(n, 64) > 6 and k % 16 != 0", "K % 16 ≠ 0 and cdiv(M, 64) × cdiv(N, 64) > 6"),
        ("mm", "5 <= k % 32 <= 17 and a.misaligned", "K % 32 > 4 and K % 32 ≤ 17 and a is misaligned"),
        ("mm", "m > n and k % 8 == 0 and a.padded", "M > N and K % 8 = 0 and a is padded"),
        ("mm", "m > 64 and dtype != fp32", "M > 64 and the dtype is bf16 or fp16; any layout"),
        ("mm", "not a.aligned", "a is not 16-byte aligned"),
        ("bmm", "not a.dense", "not a.is_contiguous()"),
        ("addmm", "beta != 0 and c.transposed and n > 37", "N > 37 and beta is not 0 and c is transposed"),
        ("grouped_mm", "group == 0 and n > 16", "a group is empty"),
        ("grouped_mm", "any(group > 64 and group % 64 != 0)", "M % 64 ≠ 0 in the same group"),
        ("grouped_gemm", "any(m > 32 and k % 16 != 0)", "M > 32 and K % 16 ≠ 0 in the same problem"),
        ("m_grouped_mm", "mixed_blocks and k > 64", "K > 64 and blocks belong to different groups"),
    ],
)
def test_a_rule_is_recovered(op, rule, text):
    holds = Formula(rule, OPS[op]).holds

    def fails(case):
        return holds(case) and not case.empty

    explainer = explained(next(filter(fails, drawn(op)), MM), fails)
    explainer.review([x for x in drawn(op)[:100] if fails(x)], [x for x in drawn(op)[:100] if not fails(x)])
    assert text in words(explainer.condition)
    assert [x for x in drawn(op) if explainer.condition.holds(x) != fails(x)] == []


def test_a_remainder_is_not_printed_on_the_strength_of_one_value():
    def fails(case):
        return case.k > 1 and not case.empty and case.placements[0].stride[-1] == 2

    found = condition(MM.with_layout("a", Layout(step=2)), fails)
    assert "the column stride of a is 2" in words(found)
    assert not found.holds(MM.with_layout("a", Layout(step=18)))


def test_the_cases_of_the_run_correct_what_few_trials_suggest():
    def fails(case):
        return case.m > 64 and case.k <= 2**20

    explainer, beyond_trials = explained(MM, fails, COSTLY), replace(MM, m=65, n=1, k=2**20 + 1)
    assert explainer.condition.holds(beyond_trials)
    explainer.review([MM, replace(beyond_trials, k=2**20)], [beyond_trials])
    assert [explainer.condition.holds(x) for x in (MM, beyond_trials)] == [True, False]


def test_a_size_at_the_limit_of_its_op_can_be_explained():
    skinny = Case(op="skinny_mm", dtype="bf16", m=16, n=16, k=5)
    assert words(condition(replace(MM, m=2**21 + 9, n=1, k=1), lambda x: x.m > 2**21)).startswith(f"M > {2**21}")
    space = Space(skinny.spec)
    prober = prober_of(space, lambda x: x.m == 16)
    explainer = Explainer(skinny, Outcome(Kind.CRASH), space, prober, [], COMPILED)
    explainer.learn({})
    assert [explainer.condition.holds(replace(skinny, m=m, n=99)) for m in (15, 16)] == [False, True]


def test_a_fault_that_needs_repeats_does_not_claim_the_other_ways_to_call():
    rare = condition(replace(MM, repeats=64), lambda x: x.count > 1)
    assert rare.holds(replace(MM, repeats=48))
    assert not rare.holds(replace(MM, repeats=2, calls="graph"))


def test_the_values_that_a_fault_needs_are_named():
    found = condition(replace(MM, values="subnormals"), lambda x: x.values in ("subnormals", "tiny"))
    assert words(found).startswith("the values are subnormals or tiny")


@pytest.mark.parametrize("accepted_by", [(), ("tf32",)])
def test_values_that_show_a_fault_only_in_a_corner_are_not_named_as_sure(accepted_by):
    def fails(case):
        return case.values == "tiny" or (case.values == "normal" and case.k < 4)

    space, outcome = Space(MM.spec), Outcome(Kind.WRONG_VALUE, accepted_by=accepted_by)
    explainer = Explainer(
        replace(MM, values="normal", m=1, n=1, k=1), outcome, space, prober_of(space, fails), [], COMPILED
    )
    explainer.learn({})
    found = explainer.condition
    assert words(found).startswith("the values are tiny (or normal, at some sizes only)")
    assert found.holds(replace(MM, values="normal", k=2))


def test_values_that_are_right_by_luck_do_not_blur_the_rule():
    def fails(case):
        return case.k > 64 and case.k % 64 != 0 and (case.values != "ones" or case.k < 256)

    explainer, lucky = explained(MM, fails), replace(MM, values="ones")
    explainer.review([], [lucky])
    assert words(explainer.condition).startswith("K > 64 and K % 64 ≠ 0;")
    assert explainer.hiding.hid_it(lucky)


@pytest.mark.parametrize("seed", range(3))
def test_where_a_nan_happens_to_lie_is_no_part_of_a_condition(seed):
    def fails(case):
        planted = case.values in ("nan", "infinity", "nan_slices") and case.seed % 2 == 0 and not case.empty
        return planted and Random(repr((seed, case.seed, case.m, case.k))).random() > 0.75**case.m

    explainer = explained(replace(MM, values="nan"), fails, SLOW)
    in_b = [replace(x, values="infinity", seed=1, m=x.m + more) for x in drawn("mm") for more in (0, 1)]
    explainer.review([], in_b)
    assert words(explainer.condition).startswith("the values hold NaN or infinity;")
    assert all(map(explainer.hiding.hid_it, in_b))


@pytest.mark.parametrize("seed", range(3))
def test_a_nan_that_many_shapes_never_show_gets_the_clauses_that_it_needs_and_no_others(seed):
    def fails(case):
        by_chance = Random(repr((seed, case.m, case.n, case.k))).random() > 0.15 or case.elements < 10
        return case.values in ("nan", "infinity", "nan_slices") and case.k % 64 != 0 and not case.empty and by_chance

    explainer = explained(replace(MM, m=1, n=1, k=1, values="nan"), fails)
    run = [replace(x, values="nan") for x in drawn("mm")]
    explainer.review([x for x in run if fails(x)], [x for x in run if not fails(x)])
    assert words(explainer.condition).startswith("K % 64 ≠ 0 and the values hold NaN or infinity")


@pytest.mark.parametrize(
    ("hides", "formula"),
    [(lambda a: a.stride[0] == 0, "m > 8"), (lambda a: a.stored_shape != a.shape, "m > 8 and not a.broadcast")],
    ids=["equal rows", "another path"],
)
def test_a_broadcast_that_only_makes_rows_equal_is_no_part_of_a_condition(hides, formula):
    def fails(case):
        return case.m > 8 and case.k > 1 and not case.empty and not hides(case.placements[0])

    explainer, equal_rows = explained(MM, fails), MM.with_layout("a", Layout(broadcast=(0,)))
    explainer.review([x for x in drawn("mm") if fails(x)], [equal_rows])
    assert explainer.condition.formula.replace(" and k > 1", "") == formula
    assert explainer.hiding.hid_it(equal_rows) is (formula == "m > 8")


@pytest.mark.parametrize("block", [(128, 256), (32, 64)])
def test_a_size_that_counts_in_blocks_is_not_tied_to_the_block_of_the_shrunk_case(block):
    case = Case(op="block_fp8_matmul", dtype="e4m3", m=1, n=1, k=block[1] // 2, block_size=block)
    space = Space(case.spec)
    prober = prober_of(space, lambda x: x.k % x.block_size[1] == x.block_size[1] // 2)
    explainer = Explainer(case, Outcome(Kind.WRONG_VALUE), space, prober, [], COMPILED)
    explainer.learn({})
    assert words(explainer.condition).startswith("K % block_k = block_k // 2")


@pytest.mark.parametrize("op", ["mm", "block_fp8_matmul", "grouped_mm", "m_grouped_mm"])
def test_a_kernel_that_takes_only_round_sizes_does_not_always_fail(op):
    def fails(case):
        return True if case.n % 8 else None if case.k % 128 or case.m % 4 else False

    space = Space(OPS[op])
    prober = prober_of(space, fails)
    explainer = Explainer(plain_unit(space, space.dtypes[0]), Outcome(Kind.EXCEPTION), space, prober, [], SLOW)
    explainer.learn({})
    assert explainer.condition.formula == "n % 8 != 0"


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


def test_conditions_on_different_sizes_or_needs_are_different_faults():
    tail, rows = condition(MM, lambda x: x.k % 16 != 0), condition(MM, lambda x: x.m > 64)
    assert not tail.is_akin_to(rows)
    assert not tail.is_akin_to(condition(MM, lambda x: x.k > 128))
    assert not condition(MM, lambda x: x.k % 16 and x.m > 1).is_akin_to(condition(MM, lambda x: x.n % 16 and x.m > 1))
    assert tail.is_akin_to(condition(MM, lambda x: x.k > 32 and x.k % 32 != 0))
    assert not tail.is_akin_to(condition(replace(MM, aliased=True), lambda x: x.aliased and x.k % 16 != 0))


def test_a_condition_that_is_not_exact_or_not_tested_says_so():
    tail = condition(MM, lambda x: x.k % 16 != 0)
    said = in_words([tail], Counts(40, 18, 2, 500, 3))
    assert said == "no precise condition was found: 40 of 60 cases failed where K % 16 ≠ 0, and 3 elsewhere"
    assert "a guess" in in_words([tail], None)
    assert "a guess" in in_words([replace(tail, complete=False)], EXACT)


@pytest.mark.parametrize(("counts", "when"), [(EXACT, "k % 16 != 0"), (Counts(40, 0, 0, 500, 3), "")])
def test_a_condition_that_misses_failures_is_not_offered_for_a_known_fault(counts, when):
    target, tail = Target(kernel=Code.of("torch:mm"), op="mm"), condition(MM, lambda x: x.k % 16 != 0)
    assert Finding(target, MM, Outcome(Kind.CRASH), MM, {}, 1, condition=tail, counts=counts).known_when == when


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


def test_padding_that_only_gets_a_case_accepted_is_not_what_a_fault_needs():
    case = replace(MM, m=65, n=1, k=1).with_layout("a", Layout(align=16))
    found = condition(case, lambda x: None if x.placements[0].stride[0] % 8 else x.m > 64)
    assert found.formula == "m > 64"


@pytest.mark.parametrize(("field", "spared"), [("alpha", 1.0), ("beta", 1.0)])
def test_a_fault_that_spares_one_value_claims_those_that_were_not_tried(field, spared):
    case = Case(op="addmm", dtype="bf16", m=1, n=1, k=1, alpha=2.0)
    found = condition(case, lambda x: getattr(x, field) != spared)
    assert [found.holds(replace(case, **{field: value})) for value in (0.77, spared)] == [True, False]


def either_side_is_one(a, b):
    return faulty.right(a[:, :32], b[:32]) if 1 in (len(a), b.shape[1]) else faulty.right(a, b)


def two_faults_in_k(a, b):
    whole = len(b) // 32 * 32
    return faulty.right(a[:, :whole], b[:whole]) * (2 if len(b) == whole > 128 else 1)


@pytest.mark.parametrize(
    ("kernel", "conditions"),
    [
        (either_side_is_one, [{"(M = 1 or N = 1) and K > 32", "(N = 1 or M = 1) and K > 32"}]),
        (lambda a, b: faulty.right(a, b).squeeze(), [{"M = 1 or N = 1", "N = 1 or M = 1"}]),
        (two_faults_in_k, [{"K % 32 ≠ 0"}, {"K > 128"}]),
    ],
    ids=["or", "one cause", "two faults"],
)
def test_each_cause_is_one_fault_whose_condition_agrees_with_the_whole_run(search, middling, kernel, conditions):
    faults = search(kernel, profile=middling).faults
    found = sorted(fault.condition.partition(";")[0] for fault in faults)
    assert len(found) == len(conditions), found
    assert all(text in options for text, options in zip(found, conditions, strict=True)), found
    assert all("of the rest" in fault.evidence and "passed;" not in fault.evidence for fault in faults)


@pytest.mark.parametrize("passes", [True, False])
def test_advice_is_given_only_if_a_search_under_it_passes(examine, passes):
    def kernel(a, b):
        return faulty.right(a, b) + bool(len(b) % 16) if passes or len(a) < 40 or len(b) % 16 else None

    (fault,) = examine(kernel, replace(MM, m=3, n=3, k=17)).faults
    assert ("--multiple k=16" in fault.message, fault.advice) == (passes, {"multiples": {"k": 16}} if passes else {})


def test_a_bound_claims_no_huge_size_that_could_not_be_judged():
    def fails(case):
        return case.n > 4_194_240 or (None if case.n > 2**16 else False)

    found = condition(replace(MM, m=1, n=2**23, k=1, sampled=True), fails)
    assert [found.holds(replace(MM, m=1, n=n, k=1)) for n in (4_194_240, 2**23)] == [False, True]


@pytest.mark.parametrize(("k", "kept"), [(16, True), (17, False)])
def test_a_row_that_is_cut_short_prints_no_condition_that_a_pass_refutes(k, kept):
    target, case = Target(kernel=Code.of("torch:mm"), op="mm"), replace(MM, m=1, n=1, k=1)
    finding = Finding(target, case, Outcome(Kind.EXCEPTION), case, {"device": "cpu"}, 30)
    finding = replace(finding, condition=Condition((Clause("k", "K % 16 ≠ 0", "k % 16 != 0"),)))
    reviewer = Reviewer(Register(target.space), evidence := Evidence(case.dtype, ()))
    reviewer.add(SimpleNamespace(finding=finding, hid_it=lambda case: False, is_in_doubt=lambda case: False))
    evidence.add(replace(case, k=k), Outcome(Kind.PASS))
    assert reviewer.unrefuted(finding).in_words.startswith("K % 16" if kept else "no precise condition was found")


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
