"""Put each interpreted launch through the front end of Triton's compiler, which needs no GPU.

The interpreter runs code that does not compile, such as `n.to(tl.int64)` where n is 1, and so a constexpr.
"""

import ast
import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, code_generator, make_backend
from triton.compiler.errors import CompilationError
from triton.runtime import interpreter as it
from triton.runtime import jit

_HOPPER = GPUTarget("cuda", 90, 32)
_BACKEND = make_backend(_HOPPER)
_FOR_DEBUGGING = ("print", "breakpoint")
_PATCHES = it._LangPatchScope()
_accepted: set[tuple[object, str]] = set()


def keep_patches_together() -> None:
    """The compiler needs `tl` as it was. The interpreter undoes a launch's patches, but not those of a jit call."""
    it._LangPatchScope = lambda: _PATCHES


def compile_types(kernel: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """The type of each argument, such as "i32", "constexpr" or a tuple of those. Raises what the compiler would."""
    keywords = {name: _bindable(x) for name, x in kwargs.items()}
    bound, specialisation, options = _binder(kernel)(*_bindable(args), **keywords)
    types = {name: kind for name, (kind, _) in zip(bound, specialisation, strict=True)}
    key = kernel, repr(([_without_alignment(*each) for each in specialisation], sorted(options)))
    if key not in _accepted and kernel.rewrite() is not kernel.fn:  # which it is if there is no source
        _PATCHES.restore()
        with warnings.catch_warnings(action="ignore"), _following_interpreted_calls():
            _generate(_compilable(kernel), bound, specialisation, options)
        _accepted.add(key)
    return types


def _bindable(x: Any) -> Any:
    """A jit function is a constexpr, whatever the annotation."""
    if isinstance(x, tuple):
        return it._tuple_create(x, map(_bindable, x))
    return tl.constexpr(x) if isinstance(x, it.InterpretedFunction) else x


def _without_alignment(kind: Any, detail: Any) -> Any:
    """It matters only to later passes, as the values of a launch's options do."""
    if isinstance(kind, tuple):
        return type(kind), [*map(_without_alignment, kind, detail)]
    return (detail,) if kind == "constexpr" else kind


@cache
def _binder(kernel: Any) -> Any:
    signature, general = inspect.signature(kernel.fn), kernel.kwargs.get("do_not_specialize") or ()
    parameters = [
        jit.KernelParam(at, each, at in general or each.name in general, False)
        for at, each in enumerate(signature.parameters.values())
    ]
    return jit.create_function_from_signature(signature, parameters, _BACKEND)


@cache
def _compilable(function: Any) -> Any:
    return jit.JITFunction(function.fn, **function.kwargs)


def _generate(kernel: Any, bound: dict[str, Any], specialisation: list[Any], given: dict[str, Any]) -> None:
    given = given | {"sanitize_overflow": False}
    options, *signature = kernel._pack_args(_BACKEND, given, bound, specialisation, given)
    context = ir.context()
    ir.load_dialects(context)
    _BACKEND.load_dialects(context)
    steps = _BACKEND.get_codegen_implementation(options), _BACKEND.get_module_map()
    ASTSource(kernel, *signature).make_ir(_HOPPER, options, *steps, context)


@contextmanager
def _following_interpreted_calls() -> Iterator[None]:
    """Every jit function here is an interpreted one, those of `tl` too, and the compiler knows no such thing."""
    generator = code_generator.CodeGenerator
    visit_call, call, call_jit = generator.visit_Call, generator.call_Function, generator.call_JitFunction

    def compiled(x: Any) -> Any:
        return _compilable(x) if isinstance(x, it.InterpretedFunction) else x

    def visiting(*args: Any) -> Any:
        callee = args[1].func
        return None if isinstance(callee, ast.Name) and callee.id in _FOR_DEBUGGING else visit_call(*args)

    def calling(self: Any, node: ast.AST, function: Any, *rest: Any) -> Any:
        result = call(self, node, compiled(function), *rest)
        unwrapped = isinstance(function, jit.ConstexprFunction | jit.BoundConstexprFunction)  # for the interpreter
        return tl.constexpr(result) if unwrapped else result

    _PATCHES.set_attr(generator, "visit_Call", visiting)
    _PATCHES.set_attr(generator, "call_Function", calling)
    _PATCHES.set_attr(generator, "call_JitFunction", lambda self, f, *a, **k: call_jit(self, compiled(f), *a, **k))
    _PATCHES.set_attr(code_generator, "JITCallable", (jit.JITCallable, it.InterpretedFunction))
    for name, method in vars(tl.standard).items():
        if isinstance(method, it.InterpretedFunction) and name in vars(tl.tensor):
            _PATCHES.set_attr(tl.tensor, name, compiled(method))
    try:
        yield
    except CompilationError as error:
        if not _lacks_a_method(error):
            raise
    finally:
        _PATCHES.restore()


def _lacks_a_method(error: BaseException) -> bool:
    """Under the interpreter, an aggregate is built without its jit methods. That is no fault of the kernel's."""
    while error.__context__ and isinstance(error, CompilationError):
        error = error.__context__
    return isinstance(error, AttributeError) and hasattr(error.obj, "__triton_aggregate__")
