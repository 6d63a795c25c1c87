"""A declaration accepts its own liberty, and nothing else."""

import math
from dataclasses import replace

import pytest
import torch
from liberties import KERNELS, atomics, by_sign, cut, flush, in_place, slices, workspace
from summation import perfect

from gemmcheck import assert_matmul_close
from gemmcheck.oracles.assembly import assemble
from gemmcheck.oracles.expectation import expect
from gemmcheck.oracles.formats import BF16, FP16, FP32, format_of
from gemmcheck.oracles.judge import judge
from gemmcheck.oracles.precision import DECLARATIONS, parse_precision
from gemmcheck.oracles.product import Product, Scale
from gemmcheck.properties import Case, tensors
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.memory.operands import build
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.outputs.lowering import lower
from gemmcheck.properties.values.families import EXACT, families_of

CPU = torch.device("cpu")
TF32, SPLIT, FLUSH, ALL = KERNELS
FLOATS = ("bf16", "fp16", "fp32")
FAMILIES = families_of(OPS["mm"])
AFFECTED = [(TF32, "fp32"), (SPLIT, "bf16"), (SPLIT, "fp16"), *((p, x) for p in (FLUSH, ALL) for x in FLOATS)]


def operands(precision, dtype, family, k, *, m=6, n=6, **more):
    return tensors(
        Case(op="mm", dtype=dtype, m=m, n=n, k=k, values=family, precision=parse_precision(precision), **more)
    )


def verdict_on(out, product, precision):
    return judge(out, expect(product, parse_precision(precision), format_of(out.dtype)))


def product_of(case):
    (((_, product),),) = lower(case, {operand.name: operand.tensor for operand in build(case, CPU)})
    return product


@pytest.mark.parametrize(
    ("given", "names"),
    [
        (None, ()),
        ("", ()),
        ("tf32", ("tf32",)),
        ("TF32, split-k-16bit", ("split_k_16bit", "tf32")),
        (iter(["tf32", "Flush-Subnormals tf32"]), ("flush_subnormals", "tf32")),
    ],
)
def test_declarations_may_be_named_as_people_name_them(given, names):
    assert parse_precision(given) == names


@pytest.mark.parametrize(
    ("given", "named"),
    [("tf32,Fast", "'Fast'"), (32, "32"), (["tf32", None], "None"), (b"tf32", "b'tf32'"), ({"tf32": False}, "False")],
)
def test_an_unknown_declaration_is_named_beside_the_known_ones(given, named):
    with pytest.raises(ValueError, match=f"{named}.*{', '.join(DECLARATIONS)}"):
        parse_precision(given)


def test_a_declaration_needs_the_outputs_format():
    with pytest.raises(ValueError, match="out should be the output's format"):
        assemble((1, 1), CPU, [(..., Product(torch.ones(1, 1), torch.ones(1, 1)))], (TF32,))


@pytest.mark.parametrize(("precision", "dtype"), AFFECTED)
def test_every_way_of_taking_a_liberty_passes(precision, dtype):
    for turn, family in enumerate(FAMILIES):
        # The last operands are not cut to fit, as a user's own are not.
        for seed, (k, fit) in enumerate([((1, 0, 3)[turn % 3], True), (300, True), (20, False)], turn):
            a, b = operands(precision if fit else None, dtype, family, k, seed=seed)
            expected = expect(Product(a, b), parse_precision(precision), format_of(dtype))
            for name, kernel in KERNELS[precision].items():
                verdict = judge(kernel(a, b, a.dtype), expected)
                assert verdict.mismatch is None, f"{name}, {family}, K={k}: {verdict.explain()}"
                assert verdict.bound_used <= 1
                assert verdict.unjudged < verdict.total or not fit, (family, k)


@pytest.mark.parametrize(
    ("liberty", "dtype", "families"),
    [
        (TF32, "fp32", ["full_width"]),
        (SPLIT, "bf16", ["integers"]),
        (SPLIT, "fp16", ["integers"]),
        (FLUSH, "bf16", ["subnormals", "tiny"]),
        (FLUSH, "fp32", ["subnormals", "tiny"]),
    ],
)
def test_a_liberty_fails_unless_it_is_the_one_declared(liberty, dtype, families):
    for precision in (None, set(DECLARATIONS) - {liberty}):
        products = [Product(*operands(precision, dtype, family, k, seed=1)) for family in families for k in (1, 64)]
        for name, kernel in KERNELS[liberty].items():
            assert any(verdict_on(kernel(x.a, x.b, x.a.dtype), x, precision).mismatch for x in products), name


@pytest.mark.parametrize(("precision", "dtype"), [(TF32, "bf16"), (TF32, "fp16"), (SPLIT, "fp32")])
def test_a_declaration_changes_nothing_for_other_dtypes(precision, dtype):
    for family in ("integers", "full_width", "normal", "near_maximum"):
        a, b = operands(precision, dtype, family, 300)
        assert all(map(torch.equal, (a, b), operands(None, dtype, family, 300)))
        declared, default = expect(Product(a, b), (precision,), format_of(dtype)), expect(Product(a, b))
        assert all(map(torch.equal, declared, default))


@pytest.mark.parametrize(("precision", "dtype"), AFFECTED)
def test_the_exact_families_stay_exact_and_reject_zeros(precision, dtype):
    for family in (name for name in FAMILIES if name in EXACT):
        for seed, k in enumerate([1, 9, 257, 7168]):
            a, b = operands(precision, dtype, family, k, m=3, n=4, seed=seed)
            verdict = verdict_on(torch.zeros(3, 4, dtype=a.dtype), Product(a, b), precision)
            assert verdict.exact == 12, (family, k)
            assert verdict.mismatch.count == verdict.exact_nonzero > 2, (family, k)


@pytest.mark.parametrize(("precision", "dtype"), AFFECTED)
def test_a_dropped_term_is_seen_at_a_long_k(precision, dtype):
    a, b = operands(precision, dtype, "signs", 7168)
    expected = expect(Product(a, b), parse_precision(precision), format_of(dtype))
    for k in (0, 3333, 7167):
        out = a.double() @ b.double() - a[:, k, None].double() * b[k].double()
        assert judge(out.to(a.dtype), expected).mismatch.first[0].check == "exact"


@pytest.mark.parametrize(
    ("m", "n", "layouts"),
    [
        (1, 28, {}),
        (28, 1, {}),
        (4, 7, {}),
        (6, 5, {}),
        (30, 28, {"a": Layout(broadcast=(0,))}),
        (28, 30, {"b": Layout(broadcast=(0,))}),
    ],
)
def test_under_a_split_28_elements_hold_every_place_of_7168(m, n, layouts):
    a, b = (x.double().abs() for x in operands(SPLIT, "bf16", "signs", 7168, m=m, n=n, layouts=tuple(layouts.items())))
    assert (a @ b).max() <= 256
    assert (a.sum(0) * b.sum(1)).min() > 0


@pytest.mark.parametrize(
    ("precision", "dtype", "family", "k", "wrong"),
    [
        (TF32, "fp32", "full_width", 7168, lambda a, b: perfect(cut(a, bits=14), cut(b, bits=14))),
        (TF32, "fp32", "integers", 7168, lambda a, b: cut(perfect(a, b))),
        (TF32, "fp32", "positive", 512, lambda a, b: perfect(a, b) * 1.002),
        (SPLIT, "bf16", "full_width", 7168, lambda a, b: cut(perfect(a, b), bits=16)),
        (SPLIT, "fp16", "full_width", 7168, lambda a, b: atomics(slices(a, b, count=4), torch.bfloat16)),
        (SPLIT, "fp16", "subnormals", 7168, lambda a, b: flush(perfect(a, b).half())),
        (SPLIT, "fp16", "positive", 512, lambda a, b: perfect(a, b) * 1.04),
        (FLUSH, "bf16", "subnormals", 7168, lambda a, b: perfect(flush(a / 2) * 2, flush(b / 2) * 2)),
        (FLUSH, "fp16", "positive", 512, lambda a, b: perfect(a, b) * 1.002),
        (ALL, "bf16", "nan", 64, lambda a, b: perfect(a, b).nan_to_num()),
    ],
)
def test_a_kernel_that_goes_further_than_it_declared_fails(precision, dtype, family, k, wrong):
    a, b = operands(precision, dtype, family, k)
    assert verdict_on(wrong(a, b).to(a.dtype), Product(a, b), precision).mismatch


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("alpha", "beta"), [(2, 0.5), (-0.5, -2), (0.1, 0.3), (0, 1)])
def test_alpha_and_the_addend_may_come_before_or_after_the_liberties(dtype, alpha, beta):
    case = Case(op="grouped_gemm", dtype=dtype, problems=((5, 6, 300),), alpha=alpha, beta=beta)
    for seed, family in enumerate([*(x for x in FAMILIES if x in EXACT), "normal", "tiny", "near_maximum", "infinity"]):
        product = product_of(replace(case, values=family, seed=seed, precision=parse_precision(ALL)))
        a, b, addend, out = flush(product.a), flush(product.b), beta * flush(product.c).float(), product.c.dtype
        parts = slices(cut(a), cut(b), length=32)
        early = flush(alpha * a.float())
        expected = expect(product, parse_precision(ALL), format_of(out))
        for result in (
            in_place([addend, *(alpha * part for part in parts)], out),
            (alpha * workspace(parts, out).float() + addend).to(out),
            atomics([*slices(cut(early) if dtype == "fp32" else early, cut(b), count=5), addend], out, flush),
        ):
            verdict = judge(flush(result), expected)
            assert verdict.mismatch is None, f"{family}: {verdict.explain()}"
            assert family not in EXACT or alpha == 0.1 or verdict.exact == 30, family


@pytest.mark.parametrize("out_dtype", FLOATS)
@pytest.mark.parametrize(("dtype", "b_dtype"), [("e4m3", "e5m2"), ("e5m2", None)])
def test_scaled_blocks_may_be_flushed_and_added_in_the_outputs_dtype(dtype, b_dtype, out_dtype):
    case = Case(op="block_fp8_matmul", dtype=dtype, b_dtype=b_dtype, out_dtype=out_dtype, m=4, n=6, k=640)
    for seed, family in enumerate(families_of(case.spec)):
        precision = parse_precision(SPLIT if seed % 2 == (dtype == "e4m3") else ALL)
        product = product_of(replace(case, values=family, seed=seed // 2, precision=precision))
        change = flush if FLUSH in precision else torch.clone
        blocks = enumerate(slices(change(product.a), change(product.b), length=128)[:5])
        parts = [x * change(product.a_scale.values[:, i, None] * product.b_scale.values[i]) for i, x in blocks]
        verdict = verdict_on(atomics(parts, getattr(torch, case.out_format.torch_name), change), product, precision)
        assert verdict.mismatch is None, f"{family}: {verdict.explain()}"
        assert family not in EXACT or (verdict.exact == 24 and verdict.exact_nonzero > 8), family


def row_times_ones(*terms, dtype, by=1.0):
    return Product(torch.tensor([terms], dtype=dtype), torch.full((len(terms), 1), by, dtype=dtype))


def test_exactness_under_a_split_ends_where_the_output_stops_holding_every_sum():
    assert expect(row_times_ones(255, 1, -256, dtype=torch.bfloat16), (SPLIT,), BF16).slack.item() == 0
    assert expect(row_times_ones(256, 1, -256, dtype=torch.bfloat16), (SPLIT,), BF16).slack.item() > 1


def test_a_split_that_loses_all_it_can_nearly_fills_the_bound():
    product = row_times_ones(256, *[1] * 31, dtype=torch.bfloat16)
    verdict = verdict_on(atomics(slices(product.a, product.b, length=1), torch.bfloat16), product, SPLIT)
    assert verdict.mismatch is None
    assert verdict.bound_used > 0.8


@pytest.mark.parametrize("terms", [(40_000, 40_000, -40_000), (math.inf, -40_000, -40_000)])
def test_fp16_partial_sums_that_may_overflow_are_unjudged(terms):
    product = row_times_ones(*terms, dtype=torch.float16)
    out = atomics(by_sign(product.a, product.b), torch.float16)
    assert verdict_on(out, product, None).mismatch
    assert verdict_on(out, product, SPLIT).unjudged == 1


@pytest.mark.parametrize(("precision", "term", "finish"), [(SPLIT, 2.0**-11, torch.clone), (ALL, 0.5, flush)])
def test_fp16_partial_sums_may_underflow_although_the_total_does_not(precision, term, finish):
    product = row_times_ones(*[term] * 16, dtype=torch.float16, by=2.0**-14)
    out = atomics(slices(product.a, product.b, length=1), torch.float16, finish)
    assert verdict_on(out, product, FLUSH if precision == ALL else None).mismatch
    assert (out.item(), verdict_on(out, product, precision).mismatch) == (0, None)


def test_an_operand_that_tf32_may_round_to_infinity_is_unjudged():
    product = row_times_ones(FP32.largest, dtype=torch.float32, by=0.25)
    assert verdict_on(cut(product.a, add=0x1000) @ product.b, product, TF32).unjudged == 1


@pytest.mark.parametrize("precision", [TF32, FLUSH])
def test_an_infinity_times_an_operand_that_may_vanish_may_be_nan(precision):
    product = Product(torch.tensor([[math.inf]]), torch.tensor([[2.0**-140, 1, math.inf]]))
    assert verdict_on(torch.tensor([[math.nan, math.inf, math.inf]]), product, precision).mismatch is None
    assert verdict_on(torch.tensor([[0, math.nan, -math.inf]]), product, precision).mismatch.count == 3


def test_a_subnormal_scale_or_addend_may_be_flushed():
    one = torch.ones(1, 1)
    scaled = Product(one, one, Scale(one * 2.0**-130, (1, 1)), Scale(one * 2.0**100, (1, 1)))
    added = Product(one, one * 0, beta=1024, c=(one * 2.0**-20).half())
    for product in (scaled, added):
        assert judge(0 * one, expect(product)).mismatch
        assert judge(0 * one, expect(product, (FLUSH,), FP32)).mismatch is None


def test_a_subnormal_that_meets_only_zeros_leaves_an_element_exact():
    a, b = torch.tensor([[2.0**-15, 1]]).half(), torch.tensor([[0.0, 1], [1, 1]]).half()
    assert (expect(Product(a, b), (FLUSH,), FP16).slack == 0).tolist() == [[True, False]]


def test_assert_matmul_close_takes_declarations():
    a, b = operands(None, "fp32", "normal", 40)
    out = cut(a) @ cut(b)
    assert_matmul_close(out, a, b, precision="TF32")
    assert_matmul_close(out, a, b[None], offs=torch.tensor([6]), precision=[TF32, FLUSH])
    with pytest.raises(AssertionError):
        assert_matmul_close(out, a, b, precision=SPLIT)
    with pytest.raises(ValueError, match="unknown precision 'tf16'"):
        assert_matmul_close(out, a, b, precision="tf16")
