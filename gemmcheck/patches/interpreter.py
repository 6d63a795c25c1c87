"""Repairs to Triton's interpreter, without which it is silently wrong or cannot run common kernels."""

# mypy: disable-error-code="no-untyped-def, var-annotated"

from collections.abc import Callable

from .dot_scaled import mend_dot_scaled
from .syntax import mend_syntax
from .wild_accesses import mend_wild_loads, mend_wild_stores


def mend_scalars() -> None:
    """Let a kernel argument bound a loop under NumPy 2.4, let one be a bool, and give the grid those of the host."""
    import inspect

    import numpy as np
    import triton.language as tl
    from triton.runtime import interpreter as it

    patch_tensor, convert, launch = it._patch_lang_tensor, it._implicit_cvt, it.GridExecutor.__call__

    def launching(self, *args, **kwargs):
        grid, own = self.grid, {name: value for name, value in kwargs.items() if name in self.arg_names}
        kernel = self.fn  # a grid that referred to `self` would keep the arguments alive in a cycle
        self.grid = lambda _: tuple(grid(inspect.getcallargs(kernel, *args, **own)) if callable(grid) else grid)
        return launch(self, *args, **kwargs)

    it.GridExecutor.__call__ = launching
    it._patch_lang_tensor = lambda tensor, scope: (
        patch_tensor(tensor, scope),
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item())),
    )
    it._implicit_cvt = lambda x: (
        tl.tensor(it.TensorHandle(np.array([x]), tl.int1), tl.int1) if isinstance(x, bool) else convert(x)
    )


def mend_argument_types() -> None:
    """Refuse a launch that does not compile, and give each argument its compiled type. An integer 1 may be a constexpr.

    In 3.6 and 3.7 a float stays Python's, an annotation counts only if spelt `tl.constexpr`, and 2**31 has 32 bits.
    """
    import re

    import numpy as np
    import triton.language as tl
    from triton.runtime import interpreter as it

    from .front_end import compile_types, keep_patches_together

    convert, run, launch, types = it._implicit_cvt, it.InterpretedFunction.run, it.GridExecutor.__call__, {}

    def scalar(x, dtype):
        wide = tl.float64 if isinstance(x, float) else tl.int64 if x < 2**63 else tl.uint64
        value = tl.tensor(it.TensorHandle(np.array([x], it._get_np_dtype(wide)), wide), wide)
        return it.interpreter_semantic.cast(value, dtype)

    def typed(x, kind):
        if isinstance(kind, tuple):
            return it._tuple_create(x, map(typed, x, kind))
        if kind == "u1":
            return it._implicit_cvt(bool(x))
        if isinstance(x, int | float) and re.fullmatch(r"(i|u|fp|bf)\d+", kind):
            return scalar(x, tl.str_to_ty(kind, None))
        return x if kind == "constexpr" else it._implicit_cvt(x)

    def running(self, *args, grid, warmup, **kwargs):
        types.update(compile_types(self, *args, **kwargs))
        return run(self, *args, grid=grid, warmup=warmup, **kwargs)

    def launching(self, *args, **kwargs):
        grid, self.constexprs = self.grid, self.arg_names  # so that the interpreter converts none

        def retyping(given):
            """The grid is handed the very dict that the kernel is then called with."""
            given.update({name: typed(x, types[name]) for name, x in given.items()})
            return grid(given) if callable(grid) else grid

        self.grid = retyping
        return launch(self, *args, **kwargs)

    keep_patches_together()
    it.InterpretedFunction.run, it.GridExecutor.__call__ = running, launching
    # For the sizes and strides of a descriptor.
    it._implicit_cvt = lambda x: scalar(x, tl.int64) if isinstance(x, int) and 2**31 <= x < 2**32 else convert(x)


def mend_comparisons() -> None:
    """Keep a comparison of scalars a bool when it is broadcast, and let a minimum or maximum pass over a NaN.

    In 3.6 and 3.7 the first takes its operands' type, so that one of floats cannot join a mask.
    """
    import numpy as np
    import triton.language as tl
    from triton.runtime import interpreter as it

    builder, splat = it.InterpreterBuilder, it.InterpreterBuilder.create_splat
    builder.create_splat = lambda self, to, x: splat(
        self, to, it.TensorHandle(x.data, tl.int1) if x.data.dtype == np.bool_ else x
    )
    builder.create_minnumf = lambda self, a, b: self.binary_op(a, b, np.fmin)
    builder.create_maxnumf = lambda self, a, b: self.binary_op(a, b, np.fmax)


def mend_debug_mode() -> None:
    """Check assertions if the launch, the kernel or TRITON_DEBUG asks for it. In 3.6 and 3.7 none of them is heard."""
    from dataclasses import replace

    from triton import knobs
    from triton.runtime import interpreter as it

    builder, run = it.interpreter_builder, it.InterpretedFunction.run

    def running(self, *args, **kwargs):
        debug = bool(kwargs.get("debug", self.kwargs.get("debug")) or knobs.runtime.debug)
        builder.options = replace(builder.options, debug=debug)
        return run(self, *args, **kwargs)

    it.InterpretedFunction.run = running


def mend_copies() -> None:
    """Pass tensors that are on the CPU as they are. The interpreter confuses storages that start at one address."""
    import torch
    from triton.runtime.interpreter import GridExecutor

    if not torch.cuda.is_initialized():
        GridExecutor._init_args_hst = lambda self, args, kwargs: (args, kwargs)
        GridExecutor._restore_args_dev = lambda self, *copies: None


def mend_autotuner() -> None:
    """Try each config once, and with no GPU to time it on, choose by a hash, so that keys get different ones."""
    import hashlib

    from triton.runtime.autotuner import Autotuner
    from triton.runtime.errors import InterpreterError

    trial = Autotuner._bench

    def score(self, *args, config, **kwargs):
        self.do_bench = lambda launch, **_: launch()
        try:
            if trial(self, *args, config=config, **kwargs) is not None:
                return [float("inf")] * 3
        except InterpreterError as error:
            if "CompileTimeAssertionFailure" not in str(error):
                raise
            return [float("inf")] * 3
        given = {**self.nargs, **kwargs}
        key = [value for name in self.keys if isinstance(value := given.get(name), int | str)]
        return [hashlib.sha256(f"{key}{config}".encode()).digest()[0]] * 3

    Autotuner._bench = score


def mend_limits() -> None:
    """Refuse what the compiler and the driver would: a failed static assertion, and a grid past CUDA's limits."""
    from triton.runtime import interpreter as it

    set_grid, patch_core = it.InterpreterBuilder.set_grid_dim, it._patch_lang_core

    def checked(self, x, y, z):
        if x >= 2**31 or max(y, z) > 65_535:
            raise RuntimeError(f"CUDA error: invalid grid {x, y, z}; the most is (2**31 - 1, 65535, 65535)")
        set_grid(self, x, y, z)

    def static_assert(condition, msg=""):
        if not condition:
            raise AssertionError(f"CompileTimeAssertionFailure: {msg}")

    it.InterpreterBuilder.set_grid_dim = checked
    it._patch_lang_core = lambda lang, scope: (
        patch_core(lang, scope),
        scope.set_attr(lang, "static_assert", static_assert),
    )


def mend_tf32() -> None:
    """Cut the operands of a TF32 dot, which is the default for fp32, to the 11 bits that a tensor core reads."""
    import numpy as np
    import triton.language as tl
    from triton.runtime import interpreter as it

    dot = it.InterpreterBuilder.create_dot

    def cut(x):
        kept = (np.ascontiguousarray(x.data).view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)
        return it.TensorHandle(np.where(np.isnan(x.data), x.data, kept), x.dtype)

    def narrowed(self, a, b, total, precision, *rest):
        if precision.name == "TF32" and a.dtype.scalar == tl.float32:
            a, b = cut(a), cut(b)
        return dot(self, a, b, total, precision, *rest)

    it.InterpreterBuilder.create_dot = narrowed


def mend_narrow_floats() -> None:
    """Compute on the values of bf16 and FP8 numbers. The interpreter computes on their bits."""
    import numpy as np
    import torch
    import triton.language as tl
    from triton._C.libtriton import ir
    from triton.runtime import interpreter as it

    narrow = {tl.bfloat16: torch.bfloat16, tl.float8e4nv: torch.float8_e4m3fn, tl.float8e5: torch.float8_e5m2}
    builder, stock = it.InterpreterBuilder, dict(vars(it.InterpreterBuilder))

    def kind(x):
        return x.dtype.scalar if isinstance(x, it.TensorHandle) and x.dtype.scalar.is_floating() else None

    def decode(x):
        if kind(x) not in narrow:
            return x
        values = torch.from_numpy(np.array(x.data)).view(narrow[kind(x)])
        return it.TensorHandle(values.float().numpy(), tl.float32)

    def encode(x, to, toward_zero=False):
        values = torch.from_numpy(np.array(x.data, dtype=np.float32))
        dtype = narrow.get(to, torch.float16)
        if dtype.itemsize == 1:  # the GPU saturates
            values = values.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max)
        rounded = values.to(dtype)
        bits = rounded.view(torch.int16 if dtype.itemsize == 2 else torch.int8)
        if toward_zero:
            bits = bits - (rounded.float().abs() > values.abs()).to(bits.dtype)
        return it.TensorHandle(bits.numpy().view(it._get_np_dtype(to)), to)

    def cast(self, x, to, rounding=None):
        toward_zero = rounding == ir.ROUNDING_MODE.RTZ
        if to.scalar in narrow or (toward_zero and to.scalar == tl.float16):
            return encode(decode(x), to.scalar, toward_zero)
        if rounding is not None and kind(x) not in narrow:
            return stock["create_fp_to_fp"](self, x, to, rounding)
        return stock["cast_impl"](self, decode(x), to)

    def in_fp32(operation):
        def mended(self, *args):
            kinds = [k for k in map(kind, args) if k in narrow]
            if not kinds:
                return operation(self, *args)
            result = operation(self, *map(decode, args))
            if result.data.dtype == np.bool_:
                return it.TensorHandle(result.data, tl.int1)
            return encode(result, kinds[0])

        return mended

    def reduce(self, inputs):
        if len(inputs) > 1 or kind(inputs[0].handle) not in narrow:
            return stock_reduce(self, inputs)
        x = inputs[0]
        total = stock_reduce(self, (self.to_tensor(decode(x.handle).data, tl.float32),))
        total = total[0] if isinstance(total, list) else total
        return tl.tensor(encode(total.handle, x.dtype), total.type.with_element_ty(x.dtype))

    def atomic(self, operation, pointers, values, mask, *rest):
        if kind(values) != tl.bfloat16 or operation != ir.ATOMIC_OP.FADD:
            return stock["create_atomic_rmw"](self, operation, pointers, values, mask, *rest)
        before = np.zeros(pointers.data.shape, np.uint16)
        for at in map(tuple, np.argwhere(mask.data)):  # one by one: lanes may share an address
            address, on = np.array([pointers.data[at]]), np.array([True])
            old = it._interpreter.load(address, on, np.zeros(1, np.uint16), np.dtype(np.uint16))
            terms = (it.TensorHandle(x, tl.bfloat16) for x in (old, np.array([values.data[at]])))
            it._interpreter.store(address, self.create_fadd(*terms).data, on)
            before[at] = old[0]
        return it.TensorHandle(before, tl.bfloat16)

    builder.cast_impl = builder.create_fp_to_fp = cast
    builder.get_bf16 = lambda self, value: encode(self.get_fp32(value), tl.bfloat16)
    builder.create_dot = lambda self, a, b, *rest: stock["create_dot"](self, decode(a), decode(b), *rest)
    builder.create_atomic_rmw = atomic
    for name in ("binary_op", "unary_op", "create_fma", "create_clampf"):
        setattr(builder, name, in_fp32(stock[name]))
    stock_reduce, it.ReduceOps.apply_impl = it.ReduceOps.apply_impl, reduce


REPAIRS: tuple[Callable[[], None], ...] = (
    mend_argument_types,  # before mend_scalars, whose grid passes no arguments on
    mend_scalars,
    mend_syntax,
    mend_comparisons,
    mend_debug_mode,
    mend_copies,
    mend_autotuner,
    mend_limits,
    mend_narrow_floats,
    mend_tf32,
    mend_dot_scaled,  # before mend_wild_loads, which lists the operations that there are
    mend_wild_stores,
    mend_wild_loads,
)


def _patch_once_a_launch() -> None:
    """The interpreter patches `tl` anew for every call of a jit function, which takes a sixth of the time."""
    from triton.runtime import interpreter as it

    launch, call, patched = it.GridExecutor.__call__, it.InterpretedFunction.__call__, set()

    def launching(self, *args, **kwargs):
        patched.clear()
        return launch(self, *args, **kwargs)

    def calling(self, *args, **kwargs):
        if id(self.fn.__globals__) in patched:  # which say what is to be patched
            return self.rewrite()(*args, **kwargs)
        patched.add(id(self.fn.__globals__))
        return call(self, *args, **kwargs)

    it.GridExecutor.__call__, it.InterpretedFunction.__call__ = launching, calling


def _remember_dtypes() -> None:
    """The interpreter builds its table of NumPy's dtypes anew for every operation."""
    import triton.language as tl
    from triton.runtime import interpreter as it

    stock, known = it._get_np_dtype, {}

    def np_dtype(dtype):
        if type(dtype) is not tl.dtype:
            return stock(dtype)
        if dtype.name not in known:
            known[dtype.name] = stock(dtype)
        return known[dtype.name]

    it._get_np_dtype = np_dtype


def mend_interpreter() -> None:
    """Apply every repair. Call it once, in a process that set TRITON_INTERPRET=1 before importing Triton."""
    from triton.runtime import interpreter as it

    for repair in REPAIRS:
        repair()
    _patch_once_a_launch()
    _remember_dtypes()
    # The overflow checks take a quarter of the time, and outside debug mode their results are dropped.
    it.interpreter_builder.options = it.InterpreterOptions(sanitize_overflow=False)
