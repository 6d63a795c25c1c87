"""A scaled product whose parts of K are added in a 16-bit output. The faults are model-written."""

from functools import partial

import pytest
import torch

from gemmcheck.executor.examiner import Examiner
from gemmcheck.executor.expecting import by_reference
from gemmcheck.oracles.intervals import expect_of
from gemmcheck.oracles.judge import judge
from gemmcheck.properties import Case
from gemmcheck.properties.memory.operands import build
from gemmcheck.properties.moves.resizing import resized
from gemmcheck.properties.specs.spec import op_named

CPU = torch.device("cpu")
OPS = ["scaled_mm+out_scale", "mx_mm+out_scale", "mx_mm+format=nvfp4+out_scale"]


def parts(a, b):
    """Of 32 slices."""
    return [(x @ y.mT).float() for x, y in zip(a.chunk(32, 1), b.chunk(32, 1), strict=True)]


def scaled_first(each, scale, dtype):
    return sum((x * scale).to(dtype) for x in each)


def rounded_first(each, scale, dtype):
    return sum((x.to(dtype).float() * scale).to(dtype) for x in each)


def scaled_last(each, scale, dtype):
    return (sum(x.to(dtype) for x in each).float() * scale).to(dtype)


def unsplit(each, scale, dtype):
    return (sum(each) * scale).to(dtype)


RIGHT = scaled_first, rounded_first, scaled_last, unsplit
WRONG = {
    "a lost part": lambda each, *rest: scaled_first(each[:-1], *rest),
    "an unscaled part": lambda each, scale, dtype: scaled_first(each[:-1], scale, dtype) + each[-1].to(dtype),
    "scaled twice": lambda each, scale, dtype: scaled_first(each, scale * scale, dtype),
    "parts in FP8": lambda each, *rest: scaled_first([x.to(torch.float8_e5m2).float() for x in each], *rest),
}


def rejected(kernels, op, out, values, k, seed=0, precision=("split_k_16bit",)):
    spec = op_named(op)
    dtypes = {"dtype": out} if out in spec.dtypes else {"dtype": spec.dtypes[0], "out_dtype": out}
    case = Case(op=spec.name, values=values, seed=seed, precision=precision, **dtypes)
    case = resized(case, {"m": 12, "n": 12, "k": k})
    named = {x.name: x.tensor for x in build(case, CPU)}
    a, b = (spec.stages.variants(case, x, named)[0].double() for x in spec.stages.factors)
    given = parts(a, b), named["out_scale"], getattr(torch, case.out_format.torch_name)
    return [x for x in kernels if Examiner(case, named, CPU).examine([[x(*given)]]).is_fault]


@pytest.mark.parametrize("out", ["bf16", "fp16"])
@pytest.mark.parametrize("op", OPS)
def test_each_part_may_be_scaled_before_or_after_it_is_rounded(op, out):
    for values in ("signs", "full_width", "full_width_scales", "normal", "wide_range"):
        if values in op_named(op).stages.families:
            assert rejected(RIGHT, op, out, values, 32, seed=1) == [], values


@pytest.mark.parametrize("op", OPS)
def test_that_must_be_declared(op):
    assert rejected(RIGHT, op, "bf16", "positive_integers", 256, precision=()) == [*RIGHT[:-1]]


@pytest.mark.parametrize("out", ["bf16", "fp16"])
@pytest.mark.parametrize("op", OPS)
def test_a_wrong_split_fails_all_the_same(op, out):
    found = {x for values in ("signs", "integers") for x in rejected(WRONG.values(), op, out, values, 32, seed=1)}
    assert [name for name, x in WRONG.items() if x not in found] == []


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_each_part_may_be_added_to_the_bias(dtype):
    case = Case(op="dequant_mm+bias", dtype=dtype, values="ones", precision=("split_k_16bit",))
    case = resized(case, {"m": 4, "n": 8, "k": 128})
    named = {x.name: x.tensor for x in build(case, CPU)}
    each = parts(*(case.spec.stages.variants(case, x, named)[0].double() for x in case.spec.stages.factors))
    bias = named["bias"]
    bias.fill_(4 * each[0].abs().max() / torch.finfo(bias.dtype).eps)  # which absorbs each part, but not their sum
    (found,) = by_reference(case, named, None, case.precision)
    right = sum((x.to(bias.dtype) for x in each), bias)
    assert not judge(right, found.expected).mismatch
    assert judge(right + bias, found.expected).mismatch


def overwriting(a, b):
    found = a @ b
    a.zero_()
    return found * 0.3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(
    "reference",
    [
        lambda a, b: 0.3 * (a @ b),
        lambda a, b: ((a.float() @ b.float()) * 0.3).to(a.dtype),
        lambda a, b: ((b.float().T @ a.float().T).T[None] / (1 / 0.3))[0].to(a.dtype),
        overwriting,
    ],
)
def test_a_number_beside_a_product_in_a_users_reference_is_such_a_scale(reference, dtype):
    draw = partial(torch.randint, -3, 4, generator=torch.Generator().manual_seed(0), dtype=dtype)
    a, b = draw((9, 32)), draw((32, 7))
    (found,) = expect_of(reference, [a, b], ("split_k_16bit",))
    each = parts(a.double(), b.double().T)
    assert [x for x in RIGHT if judge(x(each, 0.3, dtype), found.expected).mismatch] == []
    assert judge(scaled_first(each, 0.6, dtype), found.expected).mismatch


def test_a_product_that_has_been_written_to_is_scaled_as_it_now_is():
    ones = torch.ones(2, 2, dtype=torch.bfloat16)
    (found,) = expect_of(lambda a, b: (a @ b).zero_() * 0.3, [ones, ones], ("split_k_16bit",))
    assert not found.expected.slack.any()
