"""Each of the oracle's checks can fail, and says which check it was."""

import math

import pytest
import torch
from summation import in_order, perfect

from gemmcheck.oracles.expectation import expect
from gemmcheck.oracles.judge import count, judge
from gemmcheck.oracles.product import Product
from gemmcheck.oracles.verdict import Verdict
from gemmcheck.properties import Case, tensors


def drops_the_last_term(a, b):
    return perfect(a[:, :-1], b[:-1])


def splits_k_in_16_bits(a, b):
    return sum(perfect(a[:, i::2], b[i::2]).to(a.dtype).float() for i in range(2))


def truncates_to_bf16(a, b):
    return (perfect(a, b).view(torch.int32) & ~0xFFFF).view(torch.float32)


def keeps_20_bits(a, b):
    return (perfect(a, b).view(torch.int32) & ~0xF).view(torch.float32)


def uses_tf32(a, b):
    return perfect(*((x.view(torch.int32) & ~0x1FFF).view(torch.float32) for x in (a, b)))


def flushes_subnormals(a, b):
    return perfect(*(x.where(x.abs() >= torch.finfo(x.dtype).tiny, 0) for x in (a, b)))


def is_one_percent_off(a, b):
    return perfect(a, b) * 1.01


def returns_zeros(a, b):
    return torch.zeros(len(a), b.shape[1])


def swallows_nan(a, b):
    return perfect(a, b).nan_to_num(0, math.inf, -math.inf)


def saturates(a, b):
    return perfect(a, b).clamp(-torch.finfo(a.dtype).max, torch.finfo(a.dtype).max)


def loses_the_sign_of_infinity(a, b):
    return perfect(a, b).nan_to_num(math.nan, math.inf, math.inf)


def skips_zeros(a, b):
    terms = a.float()[:, :, None] * b.float()
    return terms.where((a[:, :, None] != 0) & (b != 0), 0).sum(1)


def spreads_nan(a, b):
    return perfect(a, b) + 0 * a.float().sum() + 0 * b.float().sum()


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("kernel", "dtype", "family", "k", "check"),
    [
        (drops_the_last_term, "bf16", "signs", 7168, "exact"),
        (returns_zeros, "bf16", "signs", 16384, "exact"),
        (splits_k_in_16_bits, "bf16", "integers", 4096, "exact"),
        (splits_k_in_16_bits, "fp16", "integers", 64, "exact"),
        (truncates_to_bf16, "bf16", "integers", 4096, "exact"),
        (keeps_20_bits, "fp32", "positive_integers", 4096, "exact"),
        (uses_tf32, "fp32", "full_width", 16384, "exact"),
        (flushes_subnormals, "fp16", "subnormals", 16384, "exact"),
        (flushes_subnormals, "bf16", "subnormals", 64, "exact"),
        (flushes_subnormals, "fp32", "subnormals", 64, "exact"),
        (is_one_percent_off, "fp16", "positive", 4096, "bounded"),
        (uses_tf32, "fp32", "normal", 64, "bounded"),
        (returns_zeros, "bf16", "wide_range", 512, "bounded"),
        (saturates, "fp16", "near_maximum", 256, "bounded"),
        (swallows_nan, "bf16", "nan", 64, "non-finite"),
        (saturates, "fp32", "infinity", 64, "non-finite"),
        (loses_the_sign_of_infinity, "fp16", "infinity", 64, "non-finite"),
        (skips_zeros, "bf16", "infinity", 64, "non-finite"),
        (spreads_nan, "bf16", "nan", 64, "exact"),
    ],
)
def test_a_wrong_kernel_fails_the_check_that_is_meant_for_it(kernel, dtype, family, k, check, seed):
    a, b = tensors(Case(op="mm", dtype=dtype, m=24, n=24, k=k, values=family, seed=seed))
    expected = expect(Product(a, b))
    assert judge(perfect(a, b).to(a.dtype), expected).mismatch is None
    verdict = judge(kernel(a, b).to(a.dtype), expected)
    assert verdict.mismatch
    assert {element.check for element in verdict.mismatch.first} == {check}


def test_one_element_that_is_one_step_off_is_named():
    a, b = tensors(Case(op="mm", dtype="fp32", m=5, n=6, k=3, values="ones"))
    out = a @ b
    out[3, 4] = out[3, 4].nextafter(torch.tensor(4.0))
    assert judge(out, expect(Product(a, b))).explain() == (
        "the exact check fails: 1 of 30 elements wrong, within out[3, 4]\n  out[3, 4] is 3.00000024, but should be 3"
    )


@pytest.mark.parametrize(("share", "right"), [(0.98, True), (1.02, False)])
def test_the_bound_ends_where_the_formula_says(share, right):
    a, b = tensors(Case(op="mm", dtype="fp32", m=1, n=1, k=1000, values="positive"))
    exact = a.double() @ b.double()
    verdict = judge((exact * (1 + share * math.expm1(1002 * 2.0**-23))).float(), expect(Product(a, b)))
    assert (verdict.mismatch is None) == right
    assert verdict.bound_used == pytest.approx(share, abs=0.002)


def test_exactness_ends_at_2_to_the_24_quanta():
    b = torch.ones(2, 1)
    assert expect(Product(torch.tensor([[2.0**24 - 2, 1]]), b)).slack.item() == 0
    assert expect(Product(torch.tensor([[2.0**24, 1]]), b)).slack.item() > 0


def test_a_sum_that_may_overflow_on_the_way_is_unjudged():
    a, b = torch.tensor([[3e38, 3e38, -3e38]]), torch.ones(3, 1)
    verdict = judge(in_order(a, b), expect(Product(a, b)))
    assert (verdict.unjudged, verdict.mismatch) == (1, None)


def test_a_weak_element_is_counted_apart_but_can_still_fail():
    a, b = torch.tensor([[0.1, -0.1]]), torch.full((2, 1), 0.3)
    assert judge(torch.zeros(1, 1), expect(Product(a, b))).counts["weak"] == 1
    assert judge(torch.full((1, 1), 1e-4), expect(Product(a, b))).mismatch


def test_an_addend_is_not_read_when_beta_is_zero():
    a, c = torch.ones(2, 2), torch.full((2, 2), math.nan)
    expected = expect(Product(a, a, alpha=2, c=c))
    assert judge(2 * a @ a, expected).mismatch is None
    assert judge(2 * a @ a + 0 * c, expected).mismatch


def test_outputs_that_are_judged_together_get_the_verdict_of_each_alone():
    shapes = {"signs": (3, 5, 7), "normal": (40, 1, 300), "nan": (9, 8, 6), "integers": (0, 4, 4)}
    operands = [tensors(Case(op="mm", dtype="bf16", m=m, n=n, k=k, values=x)) for x, (m, n, k) in shapes.items()]
    pairs = [(perfect(a, b).bfloat16(), expect(Product(a, b))) for a, b in operands]
    wrong, together = count(pairs)
    assert not wrong
    assert together == sum((judge(*pair) for pair in pairs), Verdict())
    assert all((together.exact, together.bounded, together.non_finite))
    pairs[1][0][-1, -1] += 1
    assert count(pairs)[0] == 1
