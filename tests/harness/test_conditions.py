"""The sizes, layouts and ways of calling that a condition names. A rule stands in for the kernel."""

from dataclasses import replace
from random import Random
from zlib import crc32

import pytest
from stand_in_rules import MM, condition, drawn, explained, prober_of, words

from gemmcheck.outcome import Kind, Outcome
from gemmcheck.properties import Case
from gemmcheck.properties.formula import Formula
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.moves.sizing import plain_unit
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.triage.condition import Clause, Condition, Counts, in_words
from gemmcheck.triage.explain.explainer import Explainer
from gemmcheck.triage.explain.tried import CHEAP, COMPILED, COSTLY, SLOW
from gemmcheck.triage.explain.variations import Variations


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
        (
            "grouped_mm",
            "any(group > 64 and after_empty)",
            "M > 64 and a group's predecessor is empty in the same group",
        ),
        ("grouped_mm", "any(group > 0 and group_start % 8 != 0)", "a group's start % 8 ≠ 0"),
        ("grouped_gemm", "any(m > 32 and k % 16 != 0)", "M > 32 and K % 16 ≠ 0 in the same problem"),
        ("grouped_mm", "g > 1 and b.matrix_stride != k * b.row_stride", "G > 1 and b.stride(0) ≠ K × b.stride(1);"),
        ("grouped_mm", "later_group and b.matrix_stride != k * b.row_stride", "a group after the first is not empty"),
        ("bmm", "batch > 1 and a.matrix_stride != m × k", "batch > 1 and a.stride(0) ≠ M × K;"),
        ("dequant_mm", "k > group_size and scale.row_stride != zero.row_stride", "scale.stride(0) ≠ zero.stride(0);"),
        ("mm", "a.row_stride % 4 != 0 and m > 1", "a.stride(0) % 4 ≠ 0"),
        ("bmm", "batch > 1 and b.matrix_stride == 0", "batch > 1 and b.stride(0) = 0;"),
        ("linear", "batch * m > 128 and batch * m % 128 != 0", "batch × M > 128 and (batch × M) % 128 ≠ 0;"),
        ("m_grouped_mm", "mixed_blocks and k > 64", "K > 64 and blocks belong to different groups"),
    ],
)
@pytest.mark.long(but_one_in=2)
def test_a_rule_is_recovered(op, rule, text):
    holds = Formula(rule, op_named(op)).holds

    def fails(case):
        return holds(case) and not case.empty

    explainer = explained(next(filter(fails, drawn(op)), MM), fails)
    explainer.review([x for x in drawn(op)[:100] if fails(x)], [x for x in drawn(op)[:100] if not fails(x)])
    assert text in words(explainer.condition)
    assert [x for x in drawn(op) if explainer.condition.holds(x) != fails(x)] == []


@pytest.mark.parametrize("thrift", [COMPILED, SLOW, COSTLY])
def test_a_layout_that_fails_only_with_a_longer_tail_than_the_shrunk_one_is_not_taken_to_pass(thrift):
    rule = "k > 256 and 0 < k % 128 < 4 and (n > 1 and b.column_stride != 1 or k % 128 > 1 and b.row_stride != n)"
    holds, failed = Formula(rule, MM.spec).holds, set()

    def fails(case):
        if holds(case) and case.placements[1].stride[-1] == 1:
            failed.update(case.layout("b").kinds(2))
        return holds(case)

    found = explained(replace(MM, k=257).with_layout("b", Layout(transposed=True)), fails, thrift).condition
    assert "padded" in failed or found.holds(replace(MM, k=259).with_layout("b", Layout(pad=16)))


def test_a_remainder_of_m_is_tried_with_twice_the_batch():
    case = Case(op="linear", dtype="bf16", rank=3, batch=2, m=65, n=1, k=1)
    halfway = Variations(Space(case.spec), [case], 0, Random(0)).halfway(case, "m", "m % 64 != 0")
    assert [(x.batch, x.m) for x in halfway] == [(2, 96), (4, 96)]


def test_one_tensor_read_with_the_strides_of_another_gets_one_condition():
    def fails(case):
        ids, weights = case.placements[-2:]
        steps = zip(ids.shape, ids.stride, weights.stride, strict=True)
        return not case.empty and any(size > 1 and own != other for size, own, other in steps)

    found = condition(next(filter(fails, drawn("moe"))), fails)
    assert words(found).startswith("topk_ids.stride() ≠ topk_weights.stride();")
    assert [x for x in drawn("moe") if found.holds(x) != fails(x)] == []


def test_rare_passes_that_no_clause_explains_cost_a_condition_no_failures():
    def fails(case):
        return not case.empty and case.k % 16 != 0 and crc32(repr((case.n,)).encode()) % 20 != 0

    explainer = explained(next(filter(fails, drawn("mm"))), fails)
    explainer.review([x for x in drawn("mm")[:100] if fails(x)], [x for x in drawn("mm")[:100] if not fails(x)])
    assert explainer.condition.formula == "k % 16 != 0"


def test_a_side_of_an_or_is_not_taken_for_a_coincidence():
    def fails(case):
        return not case.empty and case.m > 16 and bool(case.n % 8 or case.k % 8)

    explainer = explained(next(filter(fails, drawn("mm"))), fails, CHEAP)
    explainer.review([x for x in drawn("mm")[:100] if fails(x)], [x for x in drawn("mm")[:100] if not fails(x)])
    assert explainer.condition.formula in ("m > 16 and k % 8 != 0", "m > 16 and n % 8 != 0")


def test_an_operand_with_a_digit_in_its_name_is_varied_at_the_edge_of_a_condition():
    assert "w1" in Variations(Space(op_named("moe")), drawn("moe"), 0, Random(0)).parts_in("not w1.dense")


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

    space = Space(op_named(op))
    prober = prober_of(space, fails)
    explainer = Explainer(plain_unit(space, space.dtypes[0]), Outcome(Kind.EXCEPTION), space, prober, [], SLOW)
    explainer.learn({})
    assert explainer.condition.formula == "n % 8 != 0"


def test_padding_that_only_gets_a_case_accepted_is_not_what_a_fault_needs():
    case = replace(MM, m=65, n=1, k=1).with_layout("a", Layout(align=16))
    found = condition(case, lambda x: None if x.placements[0].stride[0] % 8 else x.m > 64)
    assert found.formula == "m > 64"


@pytest.mark.parametrize(("field", "spared"), [("alpha", 1.0), ("beta", 1.0)])
def test_a_fault_that_spares_one_value_claims_those_that_were_not_tried(field, spared):
    case = Case(op="addmm", dtype="bf16", m=1, n=1, k=1, alpha=2.0)
    found = condition(case, lambda x: getattr(x, field) != spared)
    assert [found.holds(replace(case, **{field: value})) for value in (0.77, spared)] == [True, False]


def test_a_bound_claims_no_huge_size_that_could_not_be_judged():
    def fails(case):
        return case.n > 4_194_240 or (None if case.n > 2**16 else False)

    found = condition(replace(MM, m=1, n=2**23, k=1, sampled=True), fails)
    assert [found.holds(replace(MM, m=1, n=n, k=1)) for n in (4_194_240, 2**23)] == [False, True]


@pytest.mark.parametrize(
    ("sides", "text"),
    [
        (["b is stepped", "b is transposed"], "b is transposed or stepped and N > 1"),
        (["b is padded or stepped", "b is transposed or stepped"], "b is transposed, padded or stepped and N > 1"),
        (["a is stepped", "b is stepped"], "(a is stepped or b is stepped) and N > 1"),
        (["b is stepped", "b is not padded"], "(b is stepped or b is not padded) and N > 1"),
    ],
)
def test_sides_that_name_layouts_of_one_operand_are_joined(sides, text):
    either = [Condition((Clause("n", "N > 1", "n > 1"), Clause("", side, side))) for side in sides]
    assert in_words(either, Counts(9, 0, 0, 9, 0)) == text
