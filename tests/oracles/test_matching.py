"""Outputs that equal their rounded fp64 results pass together, and no other does."""

import math

import pytest
import torch

from gemmcheck.oracles.matching import start_matching
from gemmcheck.oracles.verdict import Verdict

DTYPES = torch.bfloat16, torch.float16, torch.bfloat16, torch.int32, torch.float32


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def calls(request):
    """Each has two parts, one not contiguous. 2,049 needs rounding in 16 bits."""
    true = torch.tensor([[0, 2049, 3], [4, 5, 6]], dtype=torch.float64, device=request.param)
    return [[(true.to(x).T, true.T), (true.to(x)[1, :count], true[1, :count])] for count, x in enumerate(DTYPES)]


def test_each_call_is_rounded_to_its_own_dtype_and_counted_alone(calls):
    assert start_matching(calls)() == [Verdict(exact=6 + x, exact_nonzero=5 + x) for x in (0, 1, 2, 3, 3)]


@pytest.mark.parametrize(("part", "index"), [(0, (0, 0)), (1, (-1,))], ids=["first", "last"])
@pytest.mark.parametrize("wrong", range(1, len(DTYPES)))
def test_one_wrong_element_withholds_the_pass_of_its_call_alone(calls, wrong, part, index):
    calls[wrong][part][0][index] += 1
    assert [at for at, verdict in enumerate(start_matching(calls)()) if verdict is None] == [wrong]


def test_what_is_not_finite_matches_only_its_like_and_shows_nothing():
    values = [math.nan, math.inf, -math.inf, 0.0]
    calls = [[(torch.tensor([got]), torch.tensor([true]).double())] for got in values for true in values]
    assert start_matching(calls)() == [Verdict(exact=1) if i == j else None for i in range(4) for j in range(4)]
