"""Checks of `tl.dot_scaled` and of the MXFP4 example against fp64, for interpreted_kernels.py to run."""

import itertools
import math
import runpy
from functools import partial
from pathlib import Path

import torch
import triton
import triton.language as tl
from triton.backends.compiler import BaseBackend
from triton.compiler.errors import CompilationError
from triton.runtime.jit import JITFunction, create_function_from_signature

from gemmcheck.properties.memory.pages import fenced, place, poison

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "mxfp4.py"))
VERSION = tuple(map(int, triton.__version__.split(".")[:2]))
LEAST_SCALE = 2.0**-127 if VERSION >= (3, 9) else 0.0  # what compiled code makes of the byte 0
FP4, E8M0, E4M3 = torch.float4_e2m1fn_x2, torch.float8_e8m0fnu, torch.float8_e4m3fn
FLOATS = {"e4m3": E4M3, "e5m2": torch.float8_e5m2, "bf16": torch.bfloat16, "fp16": torch.float16}
M, N, K = 16, 32, 64
RANDOM = torch.Generator().manual_seed(0)


@triton.constexpr_function
def count(shape):
    return math.prod(shape)


@triton.jit
def whole(x, shape):
    return x + tl.arange(0, count(shape)).reshape(shape)


@triton.jit
def product(
    a,
    a_scale,
    b,
    b_scale,
    out,
    shapes,
    FORMATS: tl.constexpr,
    acc=None,
    fast_math: tl.constexpr = False,
    lhs_k_pack: tl.constexpr = True,
    rhs_k_pack: tl.constexpr = True,
    out_dtype: tl.constexpr = tl.float32,
):
    a, b, out = tl.load(whole(a, shapes[0])), tl.load(whole(b, shapes[2])), whole(out, shapes[4])
    if a_scale is not None:
        a_scale = tl.load(whole(a_scale, shapes[1]))
    if b_scale is not None:
        b_scale = tl.load(whole(b_scale, shapes[3]))
    if acc is not None:
        acc = tl.load(whole(acc, shapes[4]))
    total = tl.dot_scaled(
        a, a_scale, FORMATS[0], b, b_scale, FORMATS[1], acc, fast_math, lhs_k_pack, rhs_k_pack, out_dtype
    )
    tl.store(out, total)


def launch(tensors, shapes, formats, **options):
    product[(1,)](*tensors, tuple(x and tuple(map(tl.constexpr, x)) for x in shapes), formats, **options)


@triton.jit
def takes(x):
    tl.program_id(0)


def dot(a, a_scale, b, b_scale, formats=("e2m1", "e2m1"), **options):
    """`b` has K last, as `a` has."""
    out = torch.empty(*a.shape[:-2], M, N)
    tensors = [x if x is None else x.contiguous() for x in (a, a_scale, b.mT, b_scale, out)]
    launch(tensors, [x if x is None else x.shape for x in tensors], formats, **options)
    return out.double()


def draw(low, high, *shape):
    return torch.randint(low, high, shape, generator=RANDOM).to(torch.uint8)


def e2m1(codes):
    sign, exponent, fraction = (codes >> 3).double(), (codes >> 1 & 3).double(), (codes & 1).double() / 2
    return (1 - 2 * sign) * torch.where(exponent == 0, fraction, (1 + fraction) * 2 ** (exponent - 1))


def pack(codes):
    return codes[..., ::2] + 16 * codes[..., 1::2]


def operand(name, *shape):
    """What is stored, and what it means. The values have so few bits that sums of their products are exact in fp32."""
    codes = draw(0, 16, *shape)
    return pack(codes) if name == "e2m1" else e2m1(codes).to(FLOATS[name]), e2m1(codes)


def times(values, scale):
    if scale is None:
        return values
    scale = scale.double() if scale.is_floating_point() else scale.view(E8M0).double()
    return (values.unflatten(-1, (scale.shape[-1], -1)) * scale[..., None]).flatten(-2)


def same(x, y):
    return torch.allclose(x, y, rtol=0, atol=0, equal_nan=True)


def e8m0_scales(*shape):
    return draw(126, 130, *shape, K // 32)


def e4m3_scales(*shape):
    return (draw(1, 8, *shape, K // 16) / 4).to(E4M3)


def agrees(formats=("e2m1", "e2m1"), scales=(e8m0_scales, e8m0_scales), batch=(), as_bits=False, **options):
    (a, left), (b, right) = operand(formats[0], *batch, M, K), operand(formats[1], *batch, N, K)
    a_scale, b_scale = (make and make(*batch, rows) for make, rows in zip(scales, (M, N), strict=True))
    if as_bits:
        a, b = (x.view(torch.uint8 if x.itemsize == 1 else torch.uint16) for x in (a, b))
    expected = times(left, a_scale) @ times(right, b_scale).mT + options.get("acc", 0)
    return same(dot(a, a_scale, b, b_scale, formats, **options), expected)


def packed_across(a_along_k, b_along_k):
    left, right, a_scale, b_scale = draw(0, 16, M, K), draw(0, 16, N, K), e8m0_scales(M), e8m0_scales(N)
    a, b = (pack(x) if along_k else pack(x.T).T for x, along_k in ((left, a_along_k), (right, b_along_k)))
    out = dot(a, a_scale, b, b_scale, lhs_k_pack=a_along_k, rhs_k_pack=b_along_k)
    return same(out, times(e2m1(left), a_scale) @ times(e2m1(right), b_scale).T)


def every_code(name):
    """Each sum has one term that is not zero."""
    ones = torch.ones(N, K, dtype=torch.bfloat16)
    for codes in torch.arange(256).to(torch.uint8).view(-1, M, 1):
        out = dot(torch.nn.functional.pad(codes, (0, K - 1)), None, ones, None, (name, "bf16"))
        if not same(out, codes.view(FLOATS[name]).double().expand(M, N)):
            return False
    return True


def scaled_ones(byte, other_byte, expected, other="bf16", code=2, **options):
    """The e2m1 code 2 is 1."""
    a, b = pack(torch.full((M, K), code, dtype=torch.uint8)), torch.ones(N, K, dtype=FLOATS[other])
    a_scale, b_scale = (torch.full((n, K // 32), x, dtype=torch.uint8) for n, x in ((M, byte), (N, other_byte)))
    return same(dot(a, a_scale, b, b_scale, ("e2m1", other), **options), torch.full((M, N), K * expected).double())


def refuses(message, **arguments):
    try:
        agrees(**arguments)
    except (CompilationError, RuntimeError) as error:
        return message in str(error)
    return False


def takes_what_compiled_code_does(dtype):
    def accepts(launch, x):
        try:
            launch(x)
        except KeyError:
            return False
        return True

    compiled, x = JITFunction(takes.fn), torch.empty(4, dtype=dtype)
    bind = create_function_from_signature(compiled.signature, compiled.params, BaseBackend)
    forms = x, x.view(torch.uint8), triton.reinterpret(x, tl.uint8)
    return [accepts(takes[(1,)], x) for x in forms] == [accepts(bind, x) for x in forms] == [False, True, True]


def checks():
    for formats in itertools.product(("e2m1", *FLOATS), repeat=2):
        yield f"dot_scaled {formats}", partial(agrees, formats)
    for name in FLOATS:
        yield f"dot_scaled {name} as bits", partial(agrees, (name, name), as_bits=True)
    for name in ("e4m3", "e5m2"):
        yield f"dot_scaled {name} codes", partial(every_code, name)
    for along_k in ((False, True), (True, False), (False, False)):
        yield f"dot_scaled k_pack {along_k}", partial(packed_across, *along_k)
    for at, scales in enumerate(((None, None), (e8m0_scales, None), (None, e8m0_scales))):
        yield f"dot_scaled absent scales {at}", partial(agrees, scales=scales)
    signed, wide = (lambda rows, to=to: e8m0_scales(rows).to(to) for to in (torch.int8, torch.int32))
    yield "dot_scaled int8 scales", partial(agrees, scales=(signed, signed))
    yield "dot_scaled e4m3 scales", partial(agrees, scales=(e4m3_scales, e4m3_scales))
    yield "dot_scaled constexpr format", partial(agrees, (tl.constexpr("e2m1"), "bf16"))
    yield "dot_scaled acc", partial(agrees, acc=draw(0, 256, M, N).float(), out_dtype=tl.float32)
    yield "dot_scaled batch", partial(agrees, scales=(None, None), batch=(2,))
    scaled_batch = agrees if VERSION >= (3, 7) else partial(refuses, "must be a tensor of shape")
    yield "dot_scaled batch with scales", partial(scaled_batch, batch=(2,))
    yield "dot_scaled far scales", partial(scaled_ones, 1, 254, 2.0)
    yield "dot_scaled scale 0", partial(scaled_ones, 0, 254, LEAST_SCALE * 2.0**127)
    yield "dot_scaled scale 255", partial(scaled_ones, 255, 127, math.nan)
    yield "dot_scaled scale 255 of zeros", partial(scaled_ones, 255, 127, math.nan, code=0)
    yield "dot_scaled scale 255, fast", partial(scaled_ones, 255, 127, math.inf, fast_math=True)
    yield "dot_scaled range of bf16", partial(scaled_ones, 254, 1, math.inf, code=4)
    yield "dot_scaled range of fp16", partial(scaled_ones, 127 + 16, 127, math.inf, "fp16")
    yield "dot_scaled int32 scales", partial(refuses, "during parsing", scales=(wide, wide))
    yield "dot_scaled fp16 out", partial(refuses, "Only float32", out_dtype=tl.float16)
    for dtype in (FP4, E8M0):
        yield f"argument of {dtype}", partial(takes_what_compiled_code_does, dtype)


def in_poison(x, dtype, by_columns):
    rows, columns = x.shape
    strides = (2, 2 * rows + 3) if by_columns else (columns + 5, 1)
    placed = place(poison(4 * (rows + 3) * (columns + 5) + 8, "cpu"), 0, x.shape, strides, 3, dtype)
    placed.view(torch.uint8).copy_(x)
    return placed


def example_checks(stray_accesses):
    def run(m, n, k, dtype, by_columns):
        (a, left), (b, right) = operand("e2m1", m, k), operand("e2m1", n, k)
        a_scale, b_scale = draw(126, 129, m, k // 32), draw(126, 129, n, k // 32)
        given = {"a": (a, FP4), "b": (b, FP4), "a_scale": (a_scale, E8M0), "b_scale": (b_scale, E8M0)}
        given = {name: in_poison(*x, by_columns) for name, x in given.items()}
        with stray_accesses(**given) as strays:
            out = EXAMPLE["mxfp4_matmul"](**given, out_dtype=dtype)
        expected = (times(left, a_scale) @ times(right, b_scale).T).to(dtype) if k else torch.zeros(m, n, dtype=dtype)
        return not strays and out.shape == (m, n) and same(out, expected)

    def far_apart(far):
        """One operand's last row and last column each lie past 2³¹, though its strides fit in 32 bits."""
        (a, left), (b, right) = operand("e2m1", 3, 96), operand("e2m1", 3, 96)
        given = [a, b, draw(126, 129, 3, 3), draw(126, 129, 3, 3)]
        expected, x = times(left, given[2]) @ times(right, given[3]).T, given[far]
        strides = 2**30 + 64, 2**31 // (x.shape[1] - 1) + 1
        given[far] = place(fenced(2**32 + 2**12, "cpu", False), 0, x.shape, strides, 0, x.dtype).copy_(x)
        out = EXAMPLE["mxfp4_matmul"](*map(torch.Tensor.view, given, (FP4, FP4, E8M0, E8M0)), torch.float32)
        return same(out.double(), expected)

    def overrun(dtype):
        x = in_poison(draw(0, 16, 2, 2), dtype, False)
        with stray_accesses(x=x) as strays:
            torch.zeros(2, dtype=dtype)
            tensors = x.view(torch.uint8), None, torch.zeros(2, 2, dtype=torch.uint8), None, torch.empty(2, 2)
            launch(tensors, [(2, 2)] * 5, ("e2m1", "e2m1"))
        return strays == {"read": ["x", 2]}

    yield "mxfp4 one block", partial(run, 1, 1, 32, torch.float16, False)
    yield "mxfp4 tails", partial(run, 65, 70, 160, torch.float32, False)
    yield "mxfp4 by columns", partial(run, 3, 129, 224, torch.bfloat16, True)
    yield "mxfp4 no terms", partial(run, 2, 3, 0, torch.float32, False)
    yield "mxfp4 no rows", partial(run, 0, 3, 32, torch.float32, False)
    for far in range(4):
        yield f"mxfp4 far offsets {far}", partial(far_apart, far)
    for dtype in (FP4, E8M0):
        yield f"stray read of {dtype}", partial(overrun, dtype)
