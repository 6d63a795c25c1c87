"""Simulated kernels for any op of the spec. Each takes a product and returns the dtype `out`."""

from functools import partial

import torch
from liberties import cut
from summation import fp8_tensor_core, perfect, tensor_core

from gemmcheck.oracles.expectation import expect
from gemmcheck.oracles.formats import format_of
from gemmcheck.oracles.judge import judge
from gemmcheck.oracles.precision import parse_precision
from gemmcheck.oracles.product import Product, Scale
from gemmcheck.properties import Case
from gemmcheck.properties.memory.operands import build
from gemmcheck.properties.outputs.lowering import lower
from gemmcheck.properties.specs.spec import op_named


def case_of(op, dtype, k, *, m=4, n=6, precision=None, **fields):
    spec = op_named(op)
    if spec.preset == "k_grouped_mm":
        step = spec.grouping.multiple(spec, "k")
        part = max(k // 4 // step, 1) * step
        fields["groups"], k = (part, 0, 3 * part), 4 * part + 5
    elif "groups" in spec.fields:
        fields["groups"] = (m // 2, 0, m - m // 2)
    if "c" in spec.arguments:
        fields = {"alpha": 2.0, "beta": -1.0} | fields
    return Case(op=spec.name, dtype=dtype, m=m, n=n, k=k, precision=parse_precision(precision), **fields)


def products_of(case):
    """Each as plain matrices, with the output's dtype."""
    (parts,) = lower(case, {operand.name: operand.tensor for operand in build(case, torch.device("cpu"))})

    def flat(x):
        if isinstance(x, Scale):
            return Scale(flat(x.values), x.block)
        return x[0] if isinstance(x, torch.Tensor) and x.ndim == 3 else x

    out = getattr(torch, case.out_format.torch_name)
    return [(Product(**{name: flat(x) for name, x in vars(product).items()}), out) for _, product in parts]


def verdict_on(result, product, precision=None):
    return judge(result, expect(product, parse_precision(precision), format_of(result.dtype)))


def scales_of(product):
    """For each term, or for one more where there is none."""
    shapes = (len(product.a), product.k or 1), (product.k or 1, product.shape[-1])
    pairs = zip((product.a_scale, product.b_scale), shapes, strict=True)
    return [x.spread(torch.empty(at)).float() if x and x.values.numel() else torch.ones(at) for x, at in pairs]


def dot(a, b):
    """As the card would: narrow for FP8, in int32 for int8, and with int8 widened to the other's dtype."""
    a_form, b_form = format_of(a.dtype), format_of(b.dtype)
    if a_form.integer and b_form.integer:
        return (a.long() @ b.long()).float()
    if a_form.fp8 and b_form.fp8:
        return fp8_tensor_core(a, b)
    return tensor_core(*(x if x.is_floating_point() else x.half() for x in (a, b)), at_once=64)


def blocks(product, *, run=128, dot=dot):
    """Each scale block's sum, promoted every `run` terms, with its two scales."""
    sa, sb = scales_of(product)
    length = product.scale_run or product.k or 1
    for start in range(0, product.k or 1, length):
        total = torch.zeros(product.shape)
        for k in range(start, min(start + length, product.k), run):
            part = slice(k, min(k + run, start + length))
            total += dot(product.a[:, part], product.b[part])
        yield total, sa[:, start, None], sb[start]


def addend(product):
    return product.beta * product.c.float() if product.beta else torch.zeros(())


def finish(total, product, out):
    return (product.alpha * total + addend(product)).to(out)


def scaled_sum(product, **how):
    return sum(total * sb * sa for total, sa, sb in blocks(product, **how))


def in_turn(product, out, **how):
    """CUTLASS: one scale, the other, and then the bias."""
    return finish(scaled_sum(product, **how), product, out)


def one_factor(product, out):
    """cuBLASLt: alpha and both scales as one number, and a fused multiply-add."""
    result = addend(product)
    for total, sa, sb in blocks(product):
        result = (total.double() * (product.alpha * sa * sb).double() + result).float()
    return result.to(out)


def operands_first(product, out, change=lambda x, scale: x.float() * scale, dot=perfect):
    pairs = zip((product.a, product.b), scales_of(product), (product.a_scale, product.b_scale), strict=True)
    a, b = (change(x, scales) if scale else x for x, scales, scale in pairs)
    return finish(dot(a, b), product, out)


def dequantising(product, out, *, to, scale_too=False):
    def change(x, scale):
        return x.to(to) * scale.to(to) if scale_too else (x.float() * scale).to(to)

    def in_16_bits(a, b):
        return dot(*(x.to(to) if x.dtype == torch.float32 and product.scaled else x for x in (a, b)))

    return operands_first(product, out, change, in_16_bits) if product.scaled else in_turn(product, out)


def scaling_then_tf32(product, out):
    if torch.float32 not in (product.a.dtype, product.b.dtype):
        return in_turn(product, out)
    return operands_first(product, out, dot=lambda a, b: perfect(cut(a), cut(b)))


def rescaling(product, out, *, fast=False):
    """The sum is held in units of the current block's scales, by the tensor core itself if `fast`."""
    held, before, length = torch.zeros(product.shape), None, product.scale_run or product.k
    for i, (total, sa, sb) in enumerate(blocks(product)):
        held = held if before is None else held * (before[0] * (1 / sa)) * (before[1] * (1 / sb))
        part, before = slice(i * length, (i + 1) * length), (sa, sb)
        narrow = fast and format_of(product.a.dtype).fp8 and format_of(product.b.dtype).fp8
        held = fp8_tensor_core(product.a[:, part], product.b[part], held) if narrow else held + total
    return finish(held / (1 / sa) / (1 / sb), product, out)


def eager(product, out):
    """`alpha * (a @ b) + beta * c`, with each step in the output's dtype."""
    scaled = (product.alpha * scaled_sum(product).to(out).float()).to(out)
    return scaled + addend(product).to(out)


def cast_then_fused(product, out):
    return finish(scaled_sum(product).to(out).float(), product, out)


def cast_after_alpha(product, out):
    return ((product.alpha * scaled_sum(product)).to(out).float() + addend(product)).to(out)


RIGHT = [in_turn, one_factor, operands_first]
LIBERTIES = {
    "fast_fp8": [partial(in_turn, run=2**30)],
    "bias_after_cast": [eager, cast_then_fused, cast_after_alpha],
    "dequantised_16bit": [
        partial(dequantising, to=to, scale_too=scale_too)
        for to in (torch.bfloat16, torch.float16)
        for scale_too in (False, True)
    ],
    "divided_scales": [rescaling],
    "divided_scales,fast_fp8": [partial(rescaling, fast=True)],
    "tf32": [scaling_then_tf32],
}
