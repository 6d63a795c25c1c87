"""Wrong products, each of which makes one mistake and sums perfectly otherwise. They return fp64."""

import torch
from liberties import cut, cut_to_even


def true(a, b):
    return a.double() @ b.double()


def _with_operands(change):
    return lambda a, b: true(change(a), change(b))


def _accumulated_in(dtype):
    def kernel(a, b):
        total = torch.zeros(len(a), b.shape[1], dtype=dtype)
        for x, y in zip(a.split(32, 1), b.split(32), strict=True):
            total = (total + true(x, y)).to(dtype)
        return total.double()

    return kernel


def _one_wrong_element(a, b):
    out = true(a, b)
    out[-1, 1] += out.abs().mean() / 16
    return out


OF_ANY = {
    "bf16 accumulator": _accumulated_in(torch.bfloat16),
    "fp16 accumulator": _accumulated_in(torch.float16),
    "one term dropped": lambda a, b: true(a[:, 1:], b[1:]),
    "eight terms dropped": lambda a, b: true(a[:, :-8], b[:-8]),
    "three terms doubled": lambda a, b: true(a, b) + true(a[:, 40:43], b[40:43]),
    "one wrong element": _one_wrong_element,
    "through bf16": lambda a, b: true(a, b).bfloat16().double(),
    "through fp16": lambda a, b: true(a, b).half().double(),
}
OF_FP32 = {
    "tf32 truncated": _with_operands(cut),
    "tf32 rounded": _with_operands(cut_to_even),
    "bf16 operands": _with_operands(torch.Tensor.bfloat16),
    "fp16 operands": _with_operands(torch.Tensor.half),
}


def mistakes_for(dtype):
    return OF_ANY | (OF_FP32 if dtype == torch.float32 else {})


def usual_test_fails(out, a, b):
    try:
        torch.testing.assert_close(out, true(a, b).to(out.dtype))
    except AssertionError:
        return True
    return False
