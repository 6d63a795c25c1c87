"""Kernels that round to 16 bits within an epilogue, as they have declared. The faults are model-written."""

import math
from functools import partial

import pytest
import torch
from torch.nn import functional as f

from gemmcheck.oracles.intervals import expect_of
from gemmcheck.oracles.judge import judge

SPLIT, CAST = ("split_k_16bit",), ("bias_after_cast",)
M, N, K = 9, 8, 32
in_16_bits = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def wide(x, w):
    return x.float() @ w.float()


def in_place(x, w, r, c, b):
    out = x.new_zeros(M, N, dtype=torch.float32)
    out[:4], out[4:] = wide(x[:4], w), wide(x[4:], w)
    out *= r
    return out.mul_(c).add_(b)


def moved(x, w, r, c, b):
    order = torch.arange(M).flip(0)
    found = torch.cat(wide(x[order], w).T.contiguous().T.split(4))[order]
    return found.new_empty(M, N).index_put((order,), found.flip(0)).masked_fill(r == 0, 0) * r


def scaled_mm(x, w, r, c, b):
    a, w = (y.to(torch.float8_e4m3fn) for y in (x, w))
    return torch._scaled_mm(a, w.T.contiguous().T, r, c[None], b.to(x.dtype), out_dtype=x.dtype)


# A reference, and the scale and the addend that it comes to, from a scale for each row and column, and a bias.
EPILOGUES = {
    "row": (lambda x, w, r, c, b: wide(x, w) * r, lambda r, c, b: (r, 0)),
    "row and column": (lambda x, w, r, c, b: r * wide(x, w) * c, lambda r, c, b: (r * c, 0)),
    "element": (lambda x, w, r, c, b: wide(x, w) * (r * c), lambda r, c, b: (r * c, 0)),
    "two numbers": (lambda x, w, r, c, b: wide(x, w) * 2 * 0.3, lambda r, c, b: (0.6, 0)),
    "quotient": (lambda x, w, r, c, b: -wide(x, w) / (1 / c), lambda r, c, b: (-c, 0)),
    "widened": (lambda x, w, r, c, b: (x @ w).float() * c, lambda r, c, b: (c, 0)),
    "narrowed": (lambda x, w, r, c, b: wide(x, w).to(x.dtype) * 0.3, lambda r, c, b: (0.3, 0)),
    "bias": (lambda x, w, r, c, b: wide(x, w) + b, lambda r, c, b: (1, b)),
    "scales and bias": (lambda x, w, r, c, b: wide(x, w) * r * c + b, lambda r, c, b: (r * c, b)),
    "scaled bias": (lambda x, w, r, c, b: f.linear(x.float(), w.float().T, b) * r, lambda r, c, b: (r, b * r)),
    "residual": (lambda x, w, r, c, b: torch.sub(r * b, wide(x, w), alpha=3), lambda r, c, b: (-3, r * b)),
    "int8": (lambda x, w, r, c, b: torch._int_mm(x.char(), w.char()) * r * c, lambda r, c, b: (r * c, 0)),
    "int32": (lambda x, w, r, c, b: (w.int().T @ x.int().T).T.float() * r + b, lambda r, c, b: (r, b)),
    "_scaled_mm": (scaled_mm, lambda r, c, b: (r * c, b)),
    "in place": (in_place, lambda r, c, b: (r * c, b)),
    "moved": (moved, lambda r, c, b: (r, 0)),
}


def drawn(dtype, scale=1.0, bias=1.0):
    x, w = (torch.randint(-3, 4, shape).to(dtype) for shape in ((M, K), (K, N)))
    return x, w, torch.randn(M, 1) * scale, torch.randn(N), (torch.randn(N) * scale * bias).to(dtype).float()


def expected(reference, inputs, precision=SPLIT, dtype=None):
    return expect_of(lambda *given: reference(*given).to(dtype or inputs[0].dtype), inputs, precision)[0].expected


def parts(x, w, count=16):
    return [wide(*pair) for pair in zip(x.chunk(count, 1), w.chunk(count), strict=True)]


def added(each, scale, addend, dtype):
    """The addend goes with the first part."""
    return sum((x * scale + addend * (i == 0)).to(dtype) for i, x in enumerate(each))


def added_to(each, scale, addend, dtype):
    """The output holds the addend at first, and each part is rounded twice."""
    return sum(((x.to(dtype).float() * scale).to(dtype) for x in each), (torch.zeros(M, N) + addend).to(dtype))


@in_16_bits
@pytest.mark.parametrize("name", EPILOGUES)
def test_each_part_may_go_through_an_epilogue(name, dtype):
    reference, folded = EPILOGUES[name]
    for scale, bias in ((1, 1), (1, 2000), (2.0**-23, 1), (1500, 1)):
        x, w, *rest = inputs = drawn(dtype, scale, bias)
        found = expected(reference, inputs)
        for kernel in (added, added_to):
            assert not judge(kernel(parts(x, w), *folded(*rest), dtype), found).mismatch, (scale, bias, kernel)


@in_16_bits
@pytest.mark.parametrize("name", EPILOGUES)
def test_a_wrong_split_fails(name, dtype):
    reference, folded = EPILOGUES[name]
    x, w, *rest = inputs = drawn(dtype, bias=8)
    x *= torch.rand(M, K) < 0.3  # as the exact values are thinned out under this declaration
    each, (scale, addend), found = parts(x, w), folded(*rest), expected(reference, inputs)
    wrong = {
        "a lost tail": added(parts(x[:, :-1], w[:-1]), scale, addend, dtype),
        "a lost part": added(each[1:], scale, addend, dtype),
    }
    if name != "bias":
        wrong["scaled twice"] = added(each, scale * scale, addend, dtype)
        wrong["an unscaled part"] = added(each[1:], scale, addend, dtype) + each[0].to(dtype)
    if torch.is_tensor(addend):
        wrong["the addend in two parts"] = added(each, scale, 2 * addend, dtype)
    assert [fault for fault, got in wrong.items() if not judge(got, found).mismatch] == []


@pytest.mark.parametrize("name", EPILOGUES)
def test_that_must_be_declared(name):
    reference, folded = EPILOGUES[name]
    x, w, *rest = inputs = drawn(torch.bfloat16)
    assert judge(added(parts(x, w), *folded(*rest), x.dtype), expected(reference, inputs, ())).mismatch


def is_unchanged(reference, inputs, dtype=None, precision=SPLIT):
    declared, default = (expected(reference, inputs, how, dtype) for how in (precision, ()))
    return torch.equal(declared.slack, default.slack) and not declared.unjudged.any()


@pytest.mark.parametrize("name", ["row and column", "widened", "scales and bias", "int8", "in place"])
def test_an_fp32_result_gains_nothing(name):
    assert is_unchanged(EPILOGUES[name][0], drawn(torch.bfloat16), torch.float32, CAST + SPLIT)


@in_16_bits
@pytest.mark.parametrize("name", ["scales and bias", "scaled bias", "int32", "_scaled_mm", "in place"])
def test_what_16_bits_hold_in_any_order_stays_exact(name, dtype):
    x, w, r, c, b = drawn(dtype)
    inputs = x.sign(), w.sign(), r.sign() / 2, c.sign() * 4, b.round()
    assert not expected(EPILOGUES[name][0], inputs).slack.any()


@pytest.mark.parametrize(
    "reference",
    [
        lambda y, other: y * y.sigmoid(),
        lambda y, other: y / y.abs().amax(1, keepdim=True),
        lambda y, other: y - y.mean(1, keepdim=True),
        lambda y, other: f.silu(other) * y,
        lambda y, other: y.relu() * 0.3,
        lambda y, other: y.zero_() * 0.3,
        lambda y, other: 0.3 / (y * y + 1),
    ],
)
def test_a_step_that_needs_the_whole_sum_gains_nothing(reference):
    x, w, *_ = drawn(torch.bfloat16)
    assert is_unchanged(lambda x, w: reference(wide(x, w), wide(x, -w)), (x.sign(), w.sign()))


def test_a_scale_may_come_of_another_product():
    x, w, *_ = drawn(torch.bfloat16)
    router = torch.randint(-1, 2, (K, 1)).to(x.dtype) / 8
    found = expected(lambda x, w, router: wide(x, router).sigmoid() * wide(x, w), (x, w, router))
    assert not judge(added(parts(x, w), wide(x, router).sigmoid(), 0, x.dtype), found).mismatch


@in_16_bits
def test_each_part_may_be_rotated(dtype):
    def rotated(y, angle):
        return y * angle.cos() + torch.cat([-y[:, N // 2 :], y[:, : N // 2]], 1) * angle.sin()

    (x, w, *_), angle = drawn(dtype), torch.randn(M, N)
    found = expected(lambda x, w, angle: rotated(wide(x, w), angle), (x, w, angle))
    right, wrong = (sum(rotated(y, by).to(dtype) for y in parts(x, w)) for by in (angle, -angle))
    assert not judge(right, found).mismatch
    assert judge(wrong, found).mismatch


@in_16_bits
def test_a_mask_is_no_addend(dtype):
    x, w, *_ = drawn(dtype)
    for lowest in (-math.inf, torch.finfo(torch.bfloat16).min, torch.finfo(torch.float32).min):
        mask = torch.full((M, N), lowest).triu(1)
        reference = partial(lambda mask, x, w: (wide(x, w) + mask).softmax(1), mask)
        assert is_unchanged(reference, (x.sign(), w.sign()))


@in_16_bits
@pytest.mark.parametrize("name", ["scales and bias", "residual", "int32", "_scaled_mm", "in place"])
def test_an_addend_may_come_after_the_cast_if_that_is_declared(name, dtype):
    reference, folded = EPILOGUES[name]
    x, w, r, c, b = drawn(dtype)
    x, w, b = x * 5, w * 5, (b * 1000).to(dtype).float()
    inputs, (scale, addend) = (x, w, r, c, b), folded(r, c, b)
    right, wrong = ((wide(x[:, :k], w[:k]) * scale).to(dtype) + addend.to(dtype) for k in (K, K - 1))
    declared = expected(reference, inputs, CAST)
    assert not judge(right, declared).mismatch
    assert judge(wrong, declared).mismatch
    assert judge(right, expected(reference, inputs, ())).mismatch


def test_a_number_may_come_after_the_cast_as_alpha_may_but_not_a_rows_scale():
    x, w, *_ = drawn(torch.bfloat16)
    inputs, r = (x * 5, w * 5), torch.full((M, 1), 0.3)
    for scale in (0.3, r):
        reference = partial(lambda scale, x, w: wide(x, w) * scale, scale)
        got = (wide(*inputs).to(x.dtype).float() * scale).to(x.dtype)
        assert bool(judge(got, expected(reference, inputs, CAST)).mismatch) == (scale is r)
        assert judge(got, expected(reference, inputs, ())).mismatch
