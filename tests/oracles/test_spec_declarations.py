"""The declarations about scales, addends and FP8: each accepts its own liberty, and still shows real faults."""

import math
from dataclasses import replace

import pytest
import torch
from epilogues import LIBERTIES, case_of, eager, operands_first, products_of, rescaling, verdict_on

from gemmcheck.oracles.expectation import expect
from gemmcheck.oracles.formats import BF16, FP32, format_of
from gemmcheck.oracles.judge import judge
from gemmcheck.oracles.precision import DECLARATIONS, parse_precision
from gemmcheck.oracles.product import Product, Scale
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.properties.values.families import EXACT, families_of

FAST, CAST, DEQUANTISED, DIVIDED, RESCALED_FAST, TF32 = LIBERTIES
CALLS = [
    (FAST, "scaled_mm+out_dtype=fp32", "e4m3"),
    (CAST, "addmm", "fp16"),
    (CAST, "scaled_mm+bias", "e4m3"),
    (DEQUANTISED, "mm+b_dtype=int8+b_scale=128x1+out_dtype=fp32", "fp16"),
    (DIVIDED, "scaled_mm+scales=block+out_dtype=fp32", "e4m3"),
    (RESCALED_FAST, "scaled_mm+scales=block+out_dtype=fp32", "e4m3"),
    (TF32, "mm+b_dtype=int8+b_scale=channel", "fp32"),
]


def test_dequantised_may_be_spelt_with_a_z():
    assert parse_precision("Dequantized-16bit") == (DEQUANTISED,)


@pytest.mark.parametrize(("precision", "op", "dtype"), CALLS)
def test_a_liberty_passes_whether_or_not_the_values_are_cut_to_fit(precision, op, dtype):
    for seed, family in enumerate(families_of(op_named(op))):
        scalars = {"alpha": 0.1, "beta": 0.3} if op == "addmm" and seed % 3 else {}
        for fit in (None, precision) if family in EXACT else (precision,):
            ((product, out),) = products_of(case_of(op, dtype, 260, values=family, seed=seed, precision=fit, **scalars))
            expected = expect(product, parse_precision(precision), format_of(out))
            for kernel in LIBERTIES[precision]:
                verdict = judge(kernel(product, out), expected)
                assert verdict.mismatch is None, f"{family}, {kernel}: {verdict.explain()}"
                assert verdict.unjudged < verdict.total or not fit, family


@pytest.mark.parametrize(
    ("call", "family"),
    [(0, "positive_integers"), (1, "integers"), (2, "signs"), (3, "full_width_scales"), (4, "integers")],
)
def test_an_undeclared_liberty_fails_by_default_and_passes_once_declared(call, family):
    precision, op, dtype = CALLS[call]
    ((product, out),) = products_of(case_of(op, dtype, 1024, m=8, n=8, values=family))
    result = LIBERTIES[precision][0](product, out)
    assert verdict_on(result, product).mismatch
    assert not verdict_on(result, product, precision).mismatch


@pytest.mark.parametrize(("precision", "op", "dtype"), [*CALLS, (",".join(DECLARATIONS), *CALLS[2][1:])])
def test_the_exact_families_stay_exact_under_it(precision, op, dtype):
    for seed, family in enumerate(name for name in families_of(op_named(op)) if name in EXACT):
        ((product, out),) = products_of(case_of(op, dtype, 7168, values=family, seed=seed, precision=precision))
        verdict = verdict_on(torch.zeros(product.shape, dtype=out), product, precision)
        assert verdict.exact == verdict.total < 2 * verdict.exact_nonzero, family


@pytest.mark.parametrize(("precision", "op", "dtype"), CALLS)
def test_a_dropped_term_or_a_wrong_scale_still_fails_exactly(precision, op, dtype):
    side = 28 if precision in (CAST, RESCALED_FAST) else 4  # these thin the terms, which more elements then cover
    ((product, out),) = products_of(case_of(op, dtype, 7168, m=side, n=side, precision=precision))
    expected = expect(product, parse_precision(precision), format_of(out))
    wrong = [replace(product, a=product.a.float().index_fill(1, torch.tensor(3333), 0))]
    if scale := product.b_scale:
        wrong.append(
            replace(product, b_scale=replace(scale, values=scale.values.flatten().roll(1).view_as(scale.values)))
        )
    for faulty in wrong:
        result = operands_first(faulty, out, dot=lambda a, b: a.float() @ b.float())
        assert judge(result, expected).mismatch.first[0].check == "exact"


@pytest.mark.parametrize(
    ("precision", "op", "dtype"),
    [
        (FAST, "scaled_mm+scales=block", "e4m3"),
        (FAST, "mm+a_dtype=int8+scales=row", "int8"),
        (CAST, "addmm+out_dtype=fp32", "bf16"),
        (f"{CAST},{DEQUANTISED},{DIVIDED},{FAST}", "mm", "fp16"),
        (",".join(DECLARATIONS), "int_mm+c", "int8"),
    ],
)
def test_a_declaration_changes_nothing_where_its_liberty_cannot_be_taken(precision, op, dtype):
    for family in ("integers", "normal"):
        ((plain, out),), ((cut, _),) = (
            products_of(case_of(op, dtype, 300, values=family, precision=x)) for x in (None, precision)
        )
        default, declared = expect(plain, (), format_of(out)), expect(cut, parse_precision(precision), format_of(out))
        assert all(map(torch.equal, declared, default))


def test_an_early_cast_widens_only_a_sum_that_it_rounds_and_that_meets_an_addend():
    b = torch.tensor([[256, 256, 256], [1, 1, 2]]).bfloat16()
    product = Product(torch.ones(1, 2).bfloat16(), b, beta=1, c=torch.tensor([[3, 0, 3]]).bfloat16())
    assert expect(product, (CAST,), BF16).slack[0].tolist() == pytest.approx([1, 0, 0], abs=1e-4)


def test_an_early_cast_that_overflows_is_unjudged():
    a = torch.full((1, 1), 300).half()
    product = Product(a, a, beta=1, c=-200 * a)
    assert verdict_on(eager(product, a.dtype), product).mismatch
    assert verdict_on(eager(product, a.dtype), product, CAST).unjudged == 1


def test_a_zero_scale_may_give_nan_once_scales_are_divided_but_a_bad_one_may_not_vanish():
    scale = Scale(torch.tensor([[1, 0, 2], [1, math.inf, 2]]), (1, 1))
    product = Product(torch.ones(2, 3), torch.ones(3, 1), scale)
    assert verdict_on(rescaling(product, torch.float32), product).mismatch
    assert verdict_on(rescaling(product, torch.float32), product, DIVIDED).mismatch is None
    assert verdict_on(torch.full((2, 1), 3.0), product, DIVIDED).mismatch.box[0] == (1, 1)
    assert verdict_on(torch.full((2, 1), 4.0), product, DIVIDED).mismatch.count == 2


def test_scales_whose_quotient_overflows_are_unjudged():
    product = Product(torch.ones(1, 2), torch.ones(2, 1), Scale(torch.tensor([[2.0**70, 2.0**-70]]), (1, 1)))
    assert rescaling(product, torch.float32).isinf()
    assert expect(product, (DIVIDED,), FP32).unjudged


def test_a_narrow_sum_of_any_length_has_a_finite_bound():
    a = torch.ones(1, 20_000).to(torch.float8_e4m3fn)
    assert 0 < expect(Product(a, a.T), (FAST,), FP32).slack < 20_200
