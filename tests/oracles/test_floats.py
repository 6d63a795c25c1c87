import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gemmcheck.oracles.floats import quantum, round_to
from gemmcheck.oracles.formats import BF16, FORMATS, FP16, FP32, format_of


def fp64(*values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize("form", FORMATS.values(), ids=FORMATS)
def test_each_format_has_the_limits_that_torch_gives_it(form):
    dtype = getattr(torch, form.torch_name)
    if form.integer:
        assert form.largest == 2**form.bits - 1 == torch.iinfo(dtype).max
    else:
        info = torch.finfo(dtype)
        assert (form.largest, form.smallest_normal, 2.0 ** (1 - form.bits)) == (info.max, info.tiny, info.eps)


@pytest.mark.parametrize("name", ["bf16", "BF16", " bfloat16 ", "torch.bfloat16", torch.bfloat16])
def test_a_dtype_may_be_named_as_people_name_it(name):
    assert format_of(name) is BF16


def test_an_unknown_dtype_is_named_beside_the_known_ones():
    with pytest.raises(ValueError, match=r"'torch.float64'.*fp32, fp16, bf16"):
        format_of(torch.float64)


@given(st.floats(width=32, allow_nan=False), st.sampled_from([BF16, FP16, FP32]))
def test_an_fp32_number_rounds_as_torch_rounds_it(x, form):
    assert round_to(fp64(x), form).item() == torch.tensor(x).to(getattr(torch, form.torch_name)).item()


def test_rounding_happens_once():
    just_above_a_tie = 1 + 2.0**-8 + 2.0**-40
    assert fp64(just_above_a_tie).float().bfloat16().item() == 1
    assert round_to(fp64(just_above_a_tie), BF16).item() == 1 + 2.0**-7


def test_rounding_overflows_from_half_a_step_above_the_largest_number():
    assert round_to(fp64(65519.9, 65520, -1e300), FP16).tolist() == [65504, math.inf, -math.inf]


@given(st.floats(allow_nan=False, allow_infinity=False).filter(bool))
def test_a_number_is_an_odd_multiple_of_its_quantum(x):
    assert abs(Fraction(x) / Fraction(quantum(fp64(x)).item())) % 2 == 1
