import pytest
import torch
from liberties import cut

from gemmcheck.oracles.accuracy import start_measuring
from gemmcheck.oracles.expectation import expect
from gemmcheck.oracles.product import Product
from gemmcheck.reports.measures import Errors, k_range

A, B = (torch.randn(x, generator=torch.Generator().manual_seed(len(x) + x[0])) for x in ((64, 200), (200, 64)))


def errors(out, a=A, b=B):
    return Errors(**vars(start_measuring([(out, expect(Product(a, b)))])()))


def test_a_correctly_rounded_result_has_the_least_error():
    found = errors((A.double() @ B.double()).float())
    assert (found.elements, found.rms, found.bound_used, found.ulps) == (4096, 1, 0, [4096])
    assert (abs(found.bias) < 0.05, 0.49 < found.most_ulps <= 0.5) == (True, True)
    assert found.bound == pytest.approx(202 * 2.0**-23, rel=1e-3)


def test_a_truncating_cast_has_twice_the_error_and_a_bias_toward_zero():
    found = errors(((A @ B).view(torch.int32) & -65536).view(torch.float32).bfloat16())
    assert (found.rms, found.ulps_within(0.99)) == (pytest.approx(2, rel=0.1), 1)
    assert found.bias < -0.5


def test_the_error_is_a_share_of_the_terms_sizes_whatever_their_scale():
    small, large = (errors((cut(A) @ cut(B)) * by, A * by) for by in (1, 2.0**40))
    assert small == large
    assert 2.0**-14 < small.error < 2.0**-10


def test_figures_add_up_as_if_they_had_been_measured_together():
    out = cut(A) @ B
    whole, parts = errors(out), errors(out[:20], A[:20]) + errors(out[20:], A[20:])
    assert (parts.ulps, parts.error, parts.elements) == (whole.ulps, pytest.approx(whole.error), 4096)
    assert (parts.rms, parts.bias) == pytest.approx((whole.rms, whole.bias), rel=0.02)


def test_a_range_of_k_ends_at_a_power_of_four():
    assert [k_range(k) for k in (1, 4, 5, 16, 17, 4096, 4097)] == [4, 4, 16, 16, 64, 4096, 16384]
