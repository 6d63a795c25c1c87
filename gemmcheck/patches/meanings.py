"""What each piece of Python means in `triton/compiler/code_generator.py`. Kernels that `syntax.py` rewrote call these.

The interpreter holds a constexpr as a plain value, and a run-time value as a `tl.tensor`. What the compiler refuses
does not get here: see `front_end.py`.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np
import triton.language as tl
from triton.compiler.code_generator import CodeGenerator
from triton.runtime import interpreter as it

_semantic = it.interpreter_semantic


def plain(x: Any) -> Any:
    """A global constant, or a size in a shape, is wrapped. The wrapper lacks operators, and would swallow a tensor."""
    return x.value if isinstance(x, tl.constexpr) else x


def owner(x: Any, attribute: str) -> Any:
    """A number that is asked for a tensor's attribute is a tensor if compiled: other branches give other values."""
    x = plain(x)
    return variable(x) if isinstance(x, int | float) and not hasattr(x, attribute) else x


def value_of(x: Any) -> Any:
    """`x.value`, of a constexpr that may not be wrapped."""
    return getattr(x, "value", x)


def variable(x: Any) -> Any:
    """Each number that is assigned becomes a tensor, even within a tuple."""
    if isinstance(x, tl.tensor):
        return x
    if isinstance(x, tuple | list | tl.tuple):
        return getattr(type(x), "_make", type(x))([*map(variable, x)])
    return _semantic.to_tensor(plain(x), False)


def annotated(x: Any, annotation: Any) -> Any:
    return x if annotation is tl.constexpr else variable(x)


def returned(x: Any) -> Any:
    """Before 3.7, a jit function cannot return a constexpr."""
    return x if hasattr(CodeGenerator, "decide_return_type") else variable(x)


def _logical(join: Callable[..., Any], decisive: bool, *operands: Callable[[], Any]) -> Any:
    """Only a constexpr cuts it short. Tensors are all evaluated, scalars too, and joined element by element."""
    tensors = []
    for operand in operands:
        if isinstance(x := operand(), tl.tensor):
            tensors.append(x)
        elif bool(x) is decisive:
            return x
    if len(tensors) < 2:
        return tensors[0] if tensors else x
    return reduce(join, map(_truth, tensors))


and_, or_ = partial(_logical, operator.and_, False), partial(_logical, operator.or_, True)


def not_(x: Any) -> Any:
    return ~_truth(x) if isinstance(x, tl.tensor) else not x


def _truth(x: Any) -> Any:
    return x if x.dtype.is_int1() else x.to(tl.int1)


def choose(test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """What is chosen at run time is no constexpr."""
    chosen = then() if test else otherwise()
    return variable(chosen) if isinstance(test, tl.tensor) else chosen


def extreme(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """A call of whatever is named `min` or `max`. Python's own work element by element, and promote their types."""
    if function is not min and function is not max:
        return function(*args, **options)
    values = [*map(plain, args)]
    if len(values) < 2 or not any(isinstance(x, tl.tensor) for x in values):
        return function(*values, **options)
    operation = tl.core.minimum if function is min else tl.core.maximum
    return reduce(lambda *pair: operation(*pair, **options, _semantic=_semantic), values)


def counters(arg1: Any, arg2: Any = None, step: Any = None, **hints: Any) -> Iterator[Any]:
    """`range` and `tl.range`. A counter is a tensor of the bounds' type, and only a constexpr step counts down."""
    first, second, step = plain(arg1), plain(arg2), 1 if plain(step) is None else plain(step)
    bounds = [*map(variable, (0, first, step) if second is None else (first, second, step))]
    if not all(isinstance(x, tl.tensor) and x.dtype.is_int() and x.handle.data.size == 1 for x in bounds):
        raise ValueError("a loop's bounds and step must be integer scalars")
    dtype = reduce(_semantic.integer_promote_impl, (x.dtype for x in bounds))
    is_within = operator.gt if not isinstance(step, tl.tensor) and step < 0 else operator.lt
    at, end, step = (x.handle.data.item() for x in bounds)
    while is_within(at, end):
        yield tl.tensor(it.TensorHandle(np.array([at]).astype(it._get_np_dtype(dtype)), dtype), dtype)
        at += step


def condition(x: Any) -> Any:
    return x.condition if isinstance(x, tl.condition) else x


def assert_(*test_and_message: Any) -> None:
    """It does nothing outside debug mode, even on constexprs."""
    tl.core.device_assert(*test_and_message, _semantic=_semantic)
