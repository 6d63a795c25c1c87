"""Kernels whose arguments decide whether they compile. As a script, it prints what each gives under the interpreter."""

import json
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.compiler.errors import CompilationError


class Pair(NamedTuple):
    size: int
    stride: int


@triton.jit
def widen(x):
    return x.to(tl.int64)


@triton.jit
def either(x, y):
    if y > 0:
        return x
    return y


@triton.jit
def add(x, y):
    return x + y


@triton.jit
def call(function, x):
    return function(x)


@triton.constexpr_function
def twice(x):
    return 2 * x


@triton.jit(do_not_specialize=["general", 3])
def use(out, n, general, by_place, typed: tl.int32, HOW: tl.constexpr, CALLEE: tl.constexpr = widen):
    result = tl.full((), 0, tl.int64)
    if HOW == "method":
        result = n.to(tl.int64)
    elif HOW == "attribute":
        result = tl.full((), 3, n.dtype)
    elif HOW == "method of a sum":
        result = (n + 1).to(tl.int64)
    elif HOW == "cast":
        result = tl.cast(n, tl.int64)
    elif HOW == "assigned":
        m = n
        result = m.to(tl.int64)
    elif HOW == "exempt":
        result = general.to(tl.int64) + by_place.to(tl.int64) + typed.to(tl.int64)
    elif HOW == "passed on":
        result = CALLEE(n)
    elif HOW == "returned":
        result = tl.cdiv(n, 2).to(tl.int64)
    elif HOW == "one of two returns":
        result = either(n, general).to(tl.int64)
    elif HOW == "branch not taken":
        if general > 5:
            result = n.to(tl.int64)
    elif HOW == "carried":
        for _ in range(general):
            n += 1
        result = n
    elif HOW == "changed in a branch":
        if general > 5:
            n = general
        result = n.to(tl.int64)
    elif HOW == "widened in a loop":
        total = 0
        for _ in range(general):
            total += n
        result = total
    elif HOW == "width":
        result = tl.full((), 100, tl.int8) * n * 2
    elif HOW == "division":
        result = (n - 4) // 2
    elif HOW == "as a size":
        result = tl.arange(0, twice(n)).sum() + tl.reduce(tl.full((2,), 3, tl.int32), 0, add)
    elif HOW == "element":
        result = n[1].to(tl.int64)
    elif HOW == "field":
        result = n.size.to(tl.int64) + n.stride
    elif HOW == "function":
        result = call(n, general)
    elif HOW == "optional" and n is not None:
        result = n.to(tl.int64)
    tl.store(out, result)


ON_A_NUMBER = (
    *("method", "attribute", "method of a sum", "cast", "assigned", "exempt", "passed on", "returned"),
    *("one of two returns", "branch not taken", "carried", "changed in a branch", "width", "division", "as a size"),
)
LAUNCHES = [
    *((how, n) for how in ON_A_NUMBER for n in (2, 1)),
    *(("method", n) for n in (True, 1.0, None, 0)),
    *(("widened in a loop", n) for n in (1, 2, 2**31)),
    *(("element", n) for n in ((1, 2), (2, 1), (2, None), (1, True))),
    *(("field", n) for n in (Pair(2, 1), Pair(1, 2))),
    *(("optional", n) for n in (None, 1, 2)),
    ("function", widen),
]


def outcome(launch, how, n):
    """What `launch` returns, or the last line of the compiler's first error."""
    try:
        return launch(torch.zeros(1, dtype=torch.int64), n, 1, 1, 1, how)
    except CompilationError as error:
        while isinstance(error.__cause__, CompilationError):
            error = error.__cause__
        return error.error_message


def interpret(out, *arguments):
    use[(1,)](out, *arguments)
    return out.item()


if __name__ == "__main__":
    import gemmcheck.interpreter  # noqa: F401

    print(json.dumps([outcome(interpret, *each) for each in LAUNCHES]))
