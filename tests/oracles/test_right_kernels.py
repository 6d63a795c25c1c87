"""No check fails on a kernel that is right, whatever order it sums in."""

import pytest
import torch
from summation import ORDERS

from gemmcheck.oracles.expectation import expect
from gemmcheck.oracles.judge import judge
from gemmcheck.oracles.product import Product
from gemmcheck.properties import Case, tensors
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.values.families import EXACT, families_of

DTYPES = ["bf16", "fp16", "fp32"]
FAMILIES = families_of(OPS["mm"])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_order_of_summing_passes(family, dtype):
    for seed, k in enumerate([0, 1, 2, 3, 17, 64, 129, 700]):
        a, b = tensors(Case(op="mm", dtype=dtype, m=7, n=9, k=k, values=family, seed=seed))
        expected = expect(Product(a, b))
        for order in ORDERS:
            verdict = judge(order(a, b).to(a.dtype), expected)
            assert verdict.mismatch is None, f"{order.__name__} at K={k}: {verdict.explain()}"
            assert verdict.bound_used <= 1
            assert verdict.unjudged < verdict.total


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", [name for name in FAMILIES if name in EXACT])
@pytest.mark.parametrize("k", [1, 5, 128, 7168, 16384, 140_000])
def test_the_exact_families_are_exact_and_visible_at_every_k(family, dtype, k):
    for seed in range(6 if k < 10_000 else 2):
        a, b = tensors(Case(op="mm", dtype=dtype, m=4, n=4, k=k, values=family, seed=seed))
        verdict = judge((a.double() @ b.double()).to(a.dtype), expect(Product(a, b)))
        assert (verdict.exact, verdict.mismatch) == (16, None)
        assert verdict.exact_nonzero > 0 or (family, dtype, k) == ("ones", "fp16", 140_000)  # overflows


@pytest.mark.parametrize("family", ["signs", "normal", "wide_range", "infinity"])
@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (0.5, -2), (0.1, 0.3), (3, 0), (0, 1)])
def test_an_addend_may_be_added_first_or_last(family, alpha, beta):
    a, b = tensors(Case(op="mm", dtype="bf16", m=7, n=9, k=40, values=family))
    c, _ = tensors(Case(op="mm", dtype="bf16", m=7, n=1, k=9, values=family, seed=2))
    expected = expect(Product(a, b, alpha=alpha, beta=beta, c=c))
    addend = beta * c.float() if beta else 0
    for out in (alpha * ORDERS[0](a, b) + addend, addend + ORDERS[1](alpha * a.float(), b)):
        assert judge(out.bfloat16(), expected).mismatch is None


@pytest.mark.parametrize("factor", ["alpha", "beta"])
def test_a_product_that_fp64_happens_to_round_to_a_whole_number_is_not_exact(factor):
    assert 0.3 * 100 == 30 != (torch.tensor(0.3) * 100).item()
    one, other = torch.ones(1, 1), torch.full((1, 1), 100.0)
    product = Product(other, one, alpha=0.3) if factor == "alpha" else Product(one, one, beta=0.3, c=other)
    assert expect(product).slack.item() > 0


def test_alpha_may_be_applied_to_an_operand_first():
    a, b = torch.tensor([[3e38]]), torch.tensor([[0.25]])
    assert judge((2 * a) @ b, expect(Product(a, b, alpha=2))).unjudged == 1


def test_a_perfect_kernel_uses_none_of_the_bound():
    a, b = tensors(Case(op="mm", dtype="bf16", m=32, n=32, k=300, values="wide_range"))
    verdict = judge((a.double() @ b.double()).to(torch.bfloat16), expect(Product(a, b)))
    assert verdict.bounded > 0
    assert verdict.bound_used < 0.01
