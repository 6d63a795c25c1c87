"""Whose an error is: the harness's, the machine's, or the kernel's, as a refusal or a fault."""

import re
import traceback
from types import ModuleType

import triton.language as tl
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.errors import InterpreterError, OutOfResources, PTXASError

from ..outcome import Kind, Outcome
from .frames import causes_of, frames_of, text_of
from .refusals import is_refusal

_COMPILER_ERRORS = ("BackendCompilerFailed", "InternalTorchDynamoError", "TorchRuntimeError")
_FROM_CUDA = re.compile(
    r"CUDA (driver |runtime )?(error|kernel failed)|Triton Error|CUBLAS_STATUS_|CUDA_ERROR_|cudaError"
    r"|cutlass cannot|INTERNAL ASSERT FAILED",
    re.IGNORECASE,
)
_NO_GPU = re.compile(r"active drivers|not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|libcuda\.so")
_OF_THE_INTERPRETER = re.compile(r"Interpret(edFunction|erError)|triton/runtime/")
# How Python begins when a call does not fit a function of `tl` or of the kernel's. The interpreter's own have a dot.
_MISFIT = re.compile(r"\w+\(\) (got |missing |takes )")
_DESCRIPTOR_CHECK = "TensorDescriptor.__post_init__"  # Triton's, which says what TMA cannot take
# Where Triton builds its launcher or looks for its tools, and where torch looks for those of an extension.
_TOOLING = ("triton.runtime.build", "triton.knobs", "torch.utils.cpp_extension")


def does_not_fit(error: BaseException) -> bool:
    """Whether an autotuner would pass over the config that raised this."""
    return isinstance(error, OutOfResources | PTXASError) or _is_a_static_assertion(error)


def _is_a_static_assertion(error: BaseException) -> bool:
    if isinstance(error, InterpreterError):
        return CompileTimeAssertionFailure.__name__ in text_of(error)
    return isinstance(_unwrapped(error), CompileTimeAssertionFailure)


def _unwrapped(error: BaseException) -> BaseException:
    """Triton wraps an error once for each jit function that it leaves."""
    while type(error) in (InterpreterError, CompilationError) and error.__cause__:
        error = error.__cause__
    return error


def failure_of_the_harness(error: BaseException) -> str:
    """The traceback, if the harness's own code went wrong in the course of a call.

    That code stands between a kernel and what the kernel calls. What it only passes on, or raises on purpose in place
    of the compiler or the driver, is the kernel's.
    """
    for cause in causes_of(error):
        frames = frames_of(cause)
        at = max((at for at, x in enumerate(frames) if x.is_the_harness or x.is_the_kernel), default=None)
        if at is None or not frames[at].is_the_harness or _FROM_CUDA.search(text_of(cause)):
            continue
        calls_triton = any(x.module.startswith("triton.runtime.") for x in frames[at + 1 : at + 2])
        if not (calls_triton or frames[at].raises or frames[at].instruction == "CALL_FUNCTION_EX"):
            return "".join(traceback.format_exception(cause)).strip()
    return ""


def missing_tool(error: BaseException) -> str:
    """What the error says, if it shows that this machine lacks a compiler, a header or a module."""
    for cause in causes_of(error):
        frames = frames_of(cause)
        starts_a_program = isinstance(cause, FileNotFoundError) and any(x.module == "subprocess" for x in frames)
        compiled = any(x.live.f_code.co_name == "_run_ninja_build" for x in frames) and "not found" not in text_of(
            cause
        )
        if (
            starts_a_program
            or (isinstance(cause, ModuleNotFoundError) and cause is error)
            or type(cause).__name__ == "InvalidCxxCompiler"
            or (any(x.module in _TOOLING for x in frames) and not compiled)
        ):
            return f"{type(cause).__name__}: {text_of(cause)[:1000]}"
    return ""


def needs_a_gpu(error: BaseException) -> bool:
    """Whether an error on a CPU shows a limit of the machine or of the interpreter, and not of the kernel."""
    interpreted = isinstance(error, InterpreterError) and _is_unsupported(_unwrapped(error))
    in_torch_cuda = any(f"{frame.module}.".startswith("torch.cuda.") for frame in frames_of(error))
    return interpreted or in_torch_cuda or _cannot_trace_the_interpreter(error) or bool(_NO_GPU.search(text_of(error)))


def _is_unsupported(error: BaseException) -> bool:
    """A name or an argument that `tl` does not have is a typo, which the compiler would reject too."""
    if isinstance(error, AttributeError):
        return not isinstance(error.obj, ModuleType | tl.tensor | tl.dtype)
    return isinstance(error, NotImplementedError) or (
        isinstance(error, TypeError) and not _MISFIT.match(text_of(error))
    )


def _cannot_trace_the_interpreter(error: BaseException) -> bool:
    """`torch.compile` knows only compiled Triton kernels."""
    from_dynamo = type(error).__module__.startswith(("torch._dynamo", "torch._inductor"))
    return from_dynamo and bool(_OF_THE_INTERPRETER.search("".join(traceback.format_exception(error))))


def classify(error: BaseException, *, domain_declared: bool) -> Outcome:
    """The outcome of a call that raised and left the device usable."""
    frames = frames_of(error)
    own = [f" at {frame.place}" for frame in frames if frame.is_the_kernel]
    name, place = type(error).__name__, own[-1] if own else ""
    where = f"{name}{place}: {gist(error)}".removesuffix(": ")
    detail = f"{name}{place}: {text_of(error)}".removesuffix(": ")
    broke_down = (
        any(frame.package == "triton" for frame in frames)
        or any(cls.__name__ in _COMPILER_ERRORS for cls in type(error).__mro__)
        or _FROM_CUDA.search(text_of(error))
    )
    traced_check = type(error).__name__ == "TorchRuntimeError" and "<function _check" in str(error)
    by_a_descriptor = isinstance(error, AssertionError) and frames[-1].live.f_code.co_qualname == _DESCRIPTOR_CHECK
    if traced_check or by_a_descriptor or _is_a_static_assertion(error) or (not broke_down and is_refusal(error)):
        worded = f"{name}{place}: {_first_line(error)[:300]}".removesuffix(": ")
        return Outcome(Kind.REFUSAL_IN_DOMAIN if domain_declared else Kind.REFUSAL, where, detail, worded=worded)
    return Outcome(Kind.EXCEPTION, where, detail)


def gist(error: BaseException) -> str:
    """An error's first line, without the numbers and lists of numbers that vary from case to case."""
    return re.sub(r"\b(0x[0-9a-f]+|\d+(x\d+)*)\b(, *\d+\b)*(?!-byte| bytes)", "#", _first_line(error))[:160]


def _first_line(error: BaseException) -> str:
    said = error.error_message or "" if isinstance(error, CompileTimeAssertionFailure) else error  # not its source
    return str(said).strip().partition("\n")[0]
