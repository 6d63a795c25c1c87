"""A kernel that cannot be called as its op is gets an adapter, which works as it is printed."""

import textwrap

import pytest
import torch

from gemmcheck.properties import Case, tensors
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.targets.adapters import check_call


def scaled(a, b, a_scale, b_scale):
    return (a.double() * a_scale) @ (b.double() * b_scale)


def renamed(x, w, scale_a, scale_b, output_dtype=torch.float16):
    return scaled(x, w, scale_a, scale_b).to(output_dtype)


def swallowing(a, b, scale_a=1, scale_b=1, **options):
    return scaled(a, b, scale_a, scale_b).bfloat16()


def paired(xq, x_scale, wq, w_scale, /, out_dtype):
    return scaled(xq, wq, x_scale, w_scale).to(out_dtype)


def addend_last(a, b, c, alpha, beta):
    return torch.addmm(c, a, b, alpha=alpha, beta=beta)


class Product(torch.nn.Module):
    def forward(self, x, weight):
        return x @ weight


class Holder:
    def __init__(self, weight, tuned=False):
        self.weight = weight

    def __call__(self, x):
        return x @ self.weight


class Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx, left, right):
        return left @ right


Linear = torch.nn.Linear
REFERENCES = {
    "mm": torch.mm,
    "linear+bias": torch.nn.functional.linear,
    "addmm": lambda c, a, b, *_: a @ b,
    "scaled_mm": lambda *given: scaled(*given[:4]).bfloat16(),
    "mm+scales=row": lambda *given: scaled(*given).bfloat16(),
}


@pytest.mark.parametrize(
    ("name", "op", "complaint"),
    [
        ("renamed", "scaled_mm", "it calls out_dtype output_dtype"),
        ("swallowing", "mm+scales=row", "it calls a_scale scale_a, and b_scale scale_b"),
        ("paired", "scaled_mm", "another order, so its x_scale would get b"),
        ("addend_last", "addmm", "another order"),
        ("Product", "mm", "is an nn.Module class"),
        ("Linear", "linear+bias", "is an nn.Module class"),
        ("Linear", "mm", "is an nn.Module class"),
        ("Holder", "mm", "is a class"),
        ("Differentiable", "mm", "is a class"),
    ],
)
def test_the_printed_adapter_computes_the_op(name, op, complaint):
    spec, scope = op_named(op), dict(globals())
    with pytest.raises(ValueError, match=complaint) as raised:
        check_call(scope[name], f"mine.py:{name}", spec)
    exec(textwrap.dedent(str(raised.value).partition("\n\n")[2]), scope)
    check_call(scope["adapter"], "mine.py:adapter", spec)
    given = tensors(Case(op=spec.name, dtype=spec.dtypes[0], m=3, n=4, k=5))
    assert scope["adapter"](*given).equal(REFERENCES[op](*given))


@pytest.mark.parametrize(
    ("kernel", "op"),
    [
        (lambda w, x: 0, "mm"),
        (lambda x, y, bias=None, out=None: 0, "mm"),
        (lambda c, a, b: 0, "skinny_mm"),
        (lambda y, x, w: 0, "skinny_mm"),
        (lambda input, mat1, mat2, *, beta, alpha: 0, "addmm"),
        (lambda A, B, As, Bs, block_size, output_dtype: 0, "block_fp8_matmul"),
        (lambda *given, **more: 0, "scaled_mm"),
        (Product(), "mm"),
        (torch.mm, "mm"),
        (torch.ops.aten.addmm.default, "addmm"),
    ],
)
def test_other_names_in_the_right_places_need_none(kernel, op):
    check_call(kernel, "kernel", op_named(op))


@pytest.mark.parametrize(
    ("kernel", "op", "complaint"),
    [
        (lambda a, b, bias: 0, "mm", "add bias to the spec"),
        (lambda a, b, stream: 0, "mm", r"kernel\(a=a, b=b, stream=\.\.\.\)"),
        (lambda a, b: 0, "grouped_mm", "None of its parameters looks like offs"),
        (lambda a, b, out: 0, "skinny_mm", "another order"),
        (torch.ops.aten._scaled_mm.default, "mm+scales=row", "scale_a=a_scale, scale_b=b_scale"),
    ],
)
def test_what_is_missing_is_named(kernel, op, complaint):
    with pytest.raises(ValueError, match=complaint):
        check_call(kernel, "kernel", op_named(op))
