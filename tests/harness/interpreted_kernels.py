"""Run with TRITON_INTERPRET=1: prints, as JSON, whether the interpreter gets each operation right."""

import json
import sys

import scaled_dots
import torch
import triton
import triton.language as tl

SIZE = tl.constexpr(256)
NARROW = (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2)


@triton.jit
def apply(x, out, OPERATION: tl.constexpr):
    at = tl.arange(0, SIZE)
    value = tl.load(x + at)
    if OPERATION == "arithmetic":
        value = (value * value - 0.5) * -value
    elif OPERATION == "compare":
        value = tl.where(value < 0, value, 1.0)
    elif OPERATION == "sum":
        value = tl.sum(value, 0, dtype=tl.bfloat16) + tl.zeros_like(value)
    elif OPERATION == "dot":
        value = tl.dot(value.reshape(16, 16), value.reshape(16, 16)).reshape(SIZE)
    elif OPERATION == "truncate":
        value = value.to(out.dtype.element_ty, fp_downcast_rounding="rtz")
    if OPERATION == "atomic":
        tl.atomic_add(out + at % 128, value)
    else:
        tl.store(out + at, value.to(out.dtype.element_ty))


@triton.autotune([triton.Config({"STEP": 1}), triton.Config({"STEP": 2})], key=["count"], reset_to_zero=["out"])
@triton.jit
def count_up(out, count, twice, STEP: tl.constexpr):
    for _ in range(count):
        tl.store(out, tl.load(out) + (2 if twice else 1))
    tl.store(out + 1, STEP)


@triton.jit
def sum_halves(out, HALF: tl.constexpr):
    for k in range(6):
        tl.store(out, tl.load(out) + (k * HALF).to(tl.int32) + k.to(tl.int32))


def loop_cast():
    sum_halves[(1,)](out := torch.zeros(1, dtype=torch.int32), 0.5)
    return out.item() == 6 + 15


def same(operation, x, expected):
    out = torch.zeros(256, dtype=expected.dtype)
    apply[(1,)](x, out, operation)
    return torch.equal(out.float().nan_to_num(0.3), expected.float().nan_to_num(0.3))


def tuned_loop():
    outs = torch.zeros(12, 2)
    for count, out in enumerate(outs):
        count_up[(1,)](out, count, True)
    return outs[:, 0].tolist() == list(range(0, 24, 2)) and set(outs[:, 1].tolist()) == {1, 2}


def checks():
    real = torch.randn(256, generator=torch.Generator().manual_seed(0)) * 3
    half, whole = real.bfloat16(), real.round().clamp(-7, 7)
    yield "arithmetic", lambda: same("arithmetic", half, (half * half - 0.5) * -half)
    yield "compare", lambda: same("compare", half, half.where(half < 0, 1))
    yield "sum", lambda: same("sum", whole.bfloat16(), whole.sum().bfloat16().expand(256))
    yield "atomic", lambda: same("atomic", half, torch.cat([half[:128] + half[128:], half[:128] * 0]))
    yield "truncate", lambda: same("truncate", real, (real.view(torch.int32) & ~0xFFFF).view(torch.float32).bfloat16())
    yield "tuned loop", tuned_loop
    yield "loop cast", loop_cast
    yield "tf32", lambda: same("dot", torch.full((256,), 1 + 2.0**-11), torch.full((256,), 16.0))
    for dtype in NARROW:
        square, top = whole.view(16, 16), torch.finfo(dtype).max
        codes = torch.arange(256).to(torch.uint8).view(dtype) if dtype.itemsize == 1 else half
        yield f"{dtype} dot", lambda d=dtype, s=square: same("dot", whole.to(d), (s @ s).flatten())
        yield f"{dtype} encode", lambda d=dtype, t=top: same("cast", real * 99, (real * 99).clamp(-t, t).to(d))
        yield f"{dtype} decode", lambda c=codes: same("cast", c, c.float())


def attempt(check):
    try:
        return check()
    except Exception as error:
        return repr(error)


if __name__ == "__main__":
    every = [*checks(), *scaled_dots.checks()]
    if "mended" in sys.argv:
        from gemmcheck.interpreter import stray_accesses  # the import applies the repairs, as in a reproducer

        every += scaled_dots.example_checks(stray_accesses)
    print(json.dumps({name: attempt(check) for name, check in every}))
