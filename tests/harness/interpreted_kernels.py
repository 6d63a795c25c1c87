"""Run with TRITON_INTERPRET=1: prints, as JSON, whether the interpreter gets each operation right."""

import json
import sys
import traceback

import python_forms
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
        square = value.reshape(16, 16)
        twice = tl.join(square, square)  # FP8 needs 32 terms
        value = tl.dot(twice.reshape(16, 32), twice.permute(0, 2, 1).reshape(32, 16)).reshape(SIZE) / 2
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


@triton.jit(do_not_specialize=["general"])
def use_arguments(out, x, general, wide: tl.int64, exact: tl.float64, HOW: tl.constexpr):
    if HOW == "float":
        tl.store(out, x * tl.full((), 1, tl.float16))
    elif HOW == "float in a mask":
        tl.store(out + tl.arange(0, 2), 1, (tl.arange(0, 2) < 1) & (x.to(tl.float32) > 0))
    elif HOW == "square":
        tl.store(out, x * x)
    elif HOW == "annotations":
        tl.store(out, wide * wide + exact)
    elif HOW == "cut short":
        tl.store(out + 1, x - 1 > 0 and tl.atomic_add(out, 1) > 0)
        tl.store(out + 1, general > 1 and tl.atomic_add(out, 10) > 0)
    elif HOW == "step":
        for _ in range(3, 0, x):
            tl.atomic_add(out, 1)
    elif HOW == "while":
        while tl.condition(x > 0, disable_licm=True):
            tl.assume(x > 0)  # the interpreter checks this, and so does not loop for ever
            x -= 1
            tl.atomic_add(out, 1)
    elif HOW == "assert":
        assert tl.arange(0, 2) < x, "is too small"


@triton.jit
def count_lanes(out, LANES: triton.language.constexpr):
    tl.store(out, tl.sum(tl.arange(0, LANES) * 0 + 1))


def constexpr_spelt_in_full():
    count_lanes[(1,)](out := torch.zeros(1), 4)
    return out.item() == 4


def result_with(how, x, **options):
    use_arguments[(1,)](out := torch.zeros(2, dtype=torch.float64), x, 1, 2**16, 0.1, how, **options)
    return out[0].item()


def argument_checks():
    yield "float argument", lambda: result_with("float", 1 + 2.0**-20) == 1 + 2.0**-20
    yield "float in a mask", lambda: result_with("float in a mask", 5) == 1
    yield "argument of 2**31", lambda: result_with("square", 2**31) == 2**62
    yield "annotated arguments", lambda: result_with("annotations", 0) == 2**32 + 0.1
    yield "constexpr spelt in full", constexpr_spelt_in_full
    yield "argument of 1", lambda: [result_with("cut short", x) for x in (0, 1)] == [11, 10]
    yield "negative step at run time", lambda: result_with("step", -1) == 0
    yield "while with a hint", lambda: result_with("while", 3) == 3
    yield "debug mode", lambda: "is too small" in str(attempt(lambda: result_with("assert", 1, debug=True)))


@triton.jit
def misled(x):
    for k in range(2):
        x += min(
            k,
            k >= 0 and assumed(k > 0),
        )


@triton.jit
def assumed(x):
    tl.assume(x)
    return x


def error_has_its_line():
    try:
        misled[(1,)](2)
    except triton.runtime.errors.InterpreterError as error:
        frames = traceback.extract_tb(error.__cause__.__traceback__)
        return next(frame.line for frame in frames if frame.filename == __file__) == "k >= 0 and assumed(k > 0),"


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
    yield from argument_checks()
    yield "line of an error", error_has_its_line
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
    every = [*checks(), *scaled_dots.checks(), *python_forms.checks()]
    if "mended" in sys.argv:
        from gemmcheck.interpreter import stray_accesses  # the import applies the repairs, as in a reproducer

        every += scaled_dots.example_checks(stray_accesses)
    print(json.dumps({name: attempt(check) for name, check in every}))
