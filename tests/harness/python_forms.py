"""Python that means one thing to Triton's compiler and another to Python. Each form folds to a constant if compiled."""

from functools import partial

import torch
import triton
import triton.language as tl

THREE, HALF, NOTHING, KIND = tl.constexpr(3), tl.constexpr(0.5), tl.constexpr(None), tl.constexpr(tl.float16)
FORMS = {}


def gives(expected):
    return lambda function: FORMS.setdefault(function.__name__, (triton.jit(function), expected))


@triton.jit
def block(value):
    return tl.full((4,), value, tl.int32)


@gives(0)
def and_of_blocks(SEVEN):
    return block(1) > 2 and block(1) > 0


@gives(1)
def or_of_blocks(SEVEN):
    return block(1) > 2 or block(1) > 3 or block(1) > 0


@gives(0)
def and_with_a_true_constant(SEVEN):
    return block(1) > 2 and SEVEN == 7


@gives(7)
def or_cut_short_by_a_constant(SEVEN):
    return block(1) > 2 or SEVEN or tl.static_assert(False)


@gives(0)
def and_cut_short_by_a_constant(SEVEN):
    return (SEVEN < 0 and tl.static_assert(False)) or (block(1) > 2 and block(1) > 0)


@gives(4)
def and_broadcasts_a_scalar(SEVEN):
    x = 0.5
    return (x > 1 and block(1) > 0).numel


@gives(1)
def not_of_a_block(SEVEN):
    return not block(1) > 2


@gives(1)
def not_of_a_scalar(SEVEN):
    x = 1
    return (not x > 2).to(tl.int32)


@gives(2)
def min_of_blocks(SEVEN):
    return min(block(2), block(5), SEVEN)


@gives(5)
def max_of_blocks(SEVEN):
    return max(block(5), 2)


@gives(2**33)
def min_promotes(SEVEN):
    return min(tl.full((), 9, tl.int64), tl.full((), 8, tl.int32)) * 2**30


@gives(2)
def max_passes_over_a_nan(SEVEN):
    return max(tl.full((4,), 2.0, tl.float32), float("nan")) + min(float("nan"), tl.full((4,), 0.0, tl.float32))


@gives(-3)
def conditional_expression(SEVEN):
    x = 1
    return (-SEVEN if x > 0 else SEVEN) // 2


@gives(7)
def false_assertions(SEVEN):
    assert SEVEN == 8
    assert block(1) > 2, "is not checked"
    return SEVEN


@gives(-3)
def augmented_assignment(SEVEN):
    SEVEN -= 14
    return SEVEN // 2


@gives(-3 * 10 - 4)
def annotated_assignment(SEVEN):
    x: tl.int32 = -SEVEN
    y: tl.constexpr = -SEVEN
    return x // 2 * 10 + y // 2


@gives(-3 - 1)
def unpacking(SEVEN):
    x, y = -SEVEN, -SEVEN
    return x // 2 + y % 2


@gives(-3 - 1)
def counter_divides_toward_zero(SEVEN):
    x = 0
    for k in range(-SEVEN, -6):
        x += k // 2 + k % 2
    return x


@gives(-(2**31))
def counter_wraps(SEVEN):
    x = tl.full((), 0, tl.int64)
    for k in tl.range(2, 1, step=-1, num_stages=2):
        x += k * 2**30
    return x


@gives(2**31)
def counter_is_as_wide_as_its_bounds(SEVEN):
    stride = 2**30
    x = tl.full((), 0, tl.int64)
    for k in range(2, tl.full((), 3, tl.int64)):
        x += k * stride
    return x


@gives(3 + 7 - 4)
def counter_is_cast_unless_static(SEVEN):
    x = 0
    for k in range(SEVEN, 8):
        x += (k * HALF).to(tl.int32) + k.to(tl.int32)
    for k in tl.static_range(-SEVEN, -6):
        x += k // 2
    return x


@gives(6 + 1 + 8)
def operators_on_a_global(SEVEN):
    return (THREE * block(2)).to(tl.int32) + SEVEN % THREE + (1 << THREE)


@gives(1)
def identity_of_a_global(SEVEN):
    return NOTHING is None


@gives(16 + 7 + 3)
def attributes_of_constants(SEVEN):
    return KIND.primitive_bitwidth + SEVEN.value + THREE.value


@gives(2)
def builtins_on_a_global(SEVEN):
    return int(HALF) + float(HALF) * 4


@triton.jit
def store(out, FORM: tl.constexpr):
    tl.store(out + tl.arange(0, 4), tl.cast(FORM(7), tl.int64))


def is_right(form, expected):
    store[(1,)](out := torch.full((4,), -99), form)
    return out.tolist() == [expected] * 4


def checks():
    return [(name, partial(is_right, *form)) for name, form in FORMS.items()]
