"""The default model and the families, for scales, addends and dtypes of every kind."""

import math
from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from epilogues import RIGHT, case_of, in_turn, products_of, verdict_on
from summation import fp8_tensor_core, in_order

from gemmcheck.oracles.expectation import expect
from gemmcheck.oracles.product import Product, Scale
from gemmcheck.properties import tensors
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.properties.values.families import EXACT, families_of

CALLS = [
    ("scaled_mm+scales=tensor+bias+out_dtype=fp16", "e4m3"),
    ("scaled_grouped_mm+c", "e5m2"),
    ("scaled_mm+a_scale=1x16+b_scale=256x2+out_dtype=fp32", "e4m3"),
    ("k_grouped_mm+a_dtype=e4m3+scales=row+out_dtype=fp32", "e4m3"),
    ("mm+a_dtype=e4m3+out_dtype=fp16", "e4m3"),
    ("mm+a_dtype=int8+scales=row+out_dtype=fp16", "int8"),
    ("linear+b_dtype=int8+b_scale=channel+bias", "bf16"),
    ("mm+b_dtype=int8", "fp16"),
    ("masked_grouped_mm+b_dtype=bf16+out_dtype=fp16", "fp32"),
]


@pytest.mark.parametrize(("op", "dtype"), CALLS)
def test_right_kernels_pass_every_family(op, dtype):
    for seed, family in enumerate(families_of(op_named(op))):
        product, out = products_of(case_of(op, dtype, 140, values=family, seed=seed))[-1]
        for kernel in RIGHT:
            verdict = verdict_on(kernel(product, out), product)
            assert verdict.mismatch is None, f"{kernel.__name__}, {family}: {verdict.explain()}"
            assert not verdict.unjudged, family


@pytest.mark.parametrize(("op", "dtype"), [*CALLS, ("int_mm+c", "int8")])
def test_the_exact_families_are_exact_and_mostly_nonzero(op, dtype):
    for turn, family in enumerate(name for name in families_of(op_named(op)) if name in EXACT):
        for seed, k in enumerate((40, 7168), turn):
            product, out = products_of(case_of(op, dtype, k, m=6, values=family, seed=seed))[0]
            verdict = verdict_on(torch.zeros(product.shape, dtype=out), product)
            assert verdict.exact == verdict.total < 2 * verdict.exact_nonzero, (family, k)


@pytest.mark.parametrize("family", ["ones", "signs", "full_width_scales", "power_of_two_scales"])
@pytest.mark.parametrize("out", ["bf16", "fp16"])
def test_per_tensor_scales_differ_from_one_and_between_sides_groups_and_seeds(family, out):
    case = case_of(f"k_grouped_mm+scales=tensor+out_dtype={out}", "bf16", 8, values=family)
    each = [[x.flatten() for x in tensors(replace(case, seed=seed))[3:]] for seed in range(6)]
    for (sa, sb), (next_sa, next_sb) in pairwise(each):
        assert ((sa != 1) & (sb != 1) & (sa != sb) & (sa != next_sa) & (sb != next_sb)).all()
        assert ((sa.diff() != 0) & (sb.diff() != 0)).all()


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("scale", ["a_scale", "b_scale"])
def test_a_lone_scale_is_the_one_that_is_tested(scale, seed):
    case = case_of(f"mm+{scale}=1x1+out_dtype=fp32", "bf16", 4, m=12, n=12, seed=seed)
    wide, bad = (tensors(replace(case, values=family))[2] for family in ("full_width_scales", "nan_scales"))
    assert (wide != wide.bfloat16()).any()
    assert 0 < bad.isnan().sum() < bad.numel() / 4


@pytest.mark.parametrize("seed", [0, 1])
def test_beside_int8_the_float_holds_the_nan(seed):
    a, _ = tensors(case_of("mm+b_dtype=int8", "bf16", 9, m=32, values="nan", seed=seed))
    assert 0 < a.isnan().any(1).sum() < 16


@pytest.mark.parametrize("out", ["bf16", "fp16"])
def test_a_bias_neither_hides_a_dropped_term_nor_is_hidden(out):
    ((product, out),) = products_of(case_of(f"scaled_mm+scales=tensor+bias+out_dtype={out}", "e4m3", 200))
    for wrong in (replace(product, beta=0), replace(product, a=product.a[:, 1:], b=product.b[1:])):
        assert verdict_on(in_turn(wrong, out), product).mismatch.count > 12


def test_an_empty_sum_under_a_non_finite_scale_may_be_zero_or_nan():
    scale = Scale(torch.tensor([[math.inf], [math.inf], [math.inf], [2]]), (1, None))
    out = torch.tensor([[0], [math.nan], [1], [math.nan]])
    assert verdict_on(out, Product(torch.ones(4, 0), torch.ones(0, 1), scale)).mismatch.box[0] == (2, 3)


def test_an_fp8_run_may_start_anywhere_unless_blocks_align_it():
    a = torch.tensor([[0.0] * 64 + [15] * 128 + [0] * 64]).to(torch.float8_e4m3fn)
    b = torch.tensor([[15.0]] * 191 + [[14]] * 65).to(a.dtype)
    out = fp8_tensor_core(a[:, 64:192], b[64:192])
    assert verdict_on(out, Product(a, b)).mismatch is None
    assert verdict_on(out, Product(a, b, Scale(torch.ones(1, 2), (1, 128)))).mismatch


def test_only_two_fp8_operands_get_the_narrow_accumulator():
    a = torch.full((1, 128), 15.0)
    for dtype, exact in ((torch.float8_e4m3fn, False), (torch.int8, True), (torch.bfloat16, True)):
        assert (expect(Product(a.to(torch.float8_e4m3fn), a.T.to(dtype))).slack.item() == 0) == exact


@pytest.mark.parametrize("family", families_of(op_named("int_mm")))
def test_int32_is_exact_in_every_family(family):
    ((product, out),) = products_of(case_of("int_mm+c", "int8", 7168, values=family))
    right = (2 * (product.a.long() @ product.b.long()) - product.c).to(out)
    assert (verdict_on(right, product).exact, verdict_on(right, product).mismatch) == (24, None)
    assert verdict_on(right + 1, product).mismatch.count == 24


@pytest.mark.parametrize("family", ["positive_integers", "full_width"])
def test_an_fp32_accumulator_fails_for_int32(family):
    ((product, out),) = products_of(case_of("int_mm", "int8", 2048, values=family))
    assert verdict_on(in_order(product.a, product.b).to(out), product).mismatch


@pytest.mark.parametrize("family", ["integers", "normal"])
def test_int8_is_filled_to_both_ends(family):
    for x in tensors(case_of("int_mm", "int8", 7168, values=family)):
        assert x.min() < -120 < 120 < x.max()
        assert family == "normal" or (x.min(), x.max()) == (-128, 127)


@pytest.mark.parametrize("precision", [None, "dequantised_16bit"])
def test_the_lowest_int8_is_tried_exactly_under_scales(precision):
    case = case_of("linear+b_dtype=int8+b_scale=channel", "bf16", 40, values="full_width", seed=1, precision=precision)
    ((product, out),) = products_of(case)
    verdict = verdict_on(in_turn(replace(product, b=product.b.clamp(min=-127)), out), product, precision)
    assert verdict.mismatch.first[0].check == "exact"


def test_int32_is_unjudged_only_where_it_may_overflow_and_no_exact_family_does():
    a = torch.full((2, 2**17), -128, dtype=torch.int8)
    a[0, 0] = 0
    assert expect(Product(a, a[1:].T)).unjudged.tolist() == [[False], [True]]
    ((product, _),) = products_of(case_of("int_mm", "int8", 150_000, m=1, n=1, values="full_width"))
    assert not expect(product).unjudged.any()
