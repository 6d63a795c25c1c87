"""Tell a kernel's refusal of its arguments from an error that it ran into."""

import dis
import re
import traceback
from pathlib import Path
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import InterpreterError, OutOfResources, PTXASError

from .outcome import Kind, Outcome

_ARGUMENT_ERRORS = (ValueError, TypeError, NotImplementedError, AssertionError, RuntimeError)
_COMPILER_ERRORS = ("BackendCompilerFailed", "InternalTorchDynamoError")
_FROM_CUDA = re.compile(
    r"CUDA (driver |runtime )?(error|kernel failed)|Triton Error|CUBLAS_STATUS_|CUDA_ERROR_|cudaError"
    r"|cutlass cannot|INTERNAL ASSERT FAILED",
    re.IGNORECASE,
)
# The operands' shapes always agree, so torch says these only of the kernel's own workings.
_MISMATCH = re.compile(r"(size|Sizes) of (the )?tensor.* must match|is invalid for input of size|cannot be multiplied")
_NO_GPU = re.compile(r"active drivers|not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|libcuda\.so")
_OF_THE_INTERPRETER = re.compile(r"Interpret(edFunction|erError)|triton/runtime/")
_HARNESS = tuple(f"{package}." for package in ("gemmcheck.process", "gemmcheck.properties", "contextlib"))


def does_not_fit(error: BaseException) -> bool:
    """Whether an autotuner would pass over the config that raised this."""
    if isinstance(error, InterpreterError):
        return CompileTimeAssertionFailure.__name__ in str(error)
    return isinstance(error, OutOfResources | CompileTimeAssertionFailure | PTXASError)


def needs_a_gpu(error: BaseException) -> bool:
    """Whether an error on a CPU shows a limit of the machine or of the interpreter, and not of the kernel."""
    cause = error
    while isinstance(cause, InterpreterError) and cause.__cause__:
        cause = cause.__cause__
    unsupported = cause is not error and isinstance(cause, NotImplementedError | AttributeError | TypeError)
    return unsupported or _cannot_trace_the_interpreter(error) or bool(_NO_GPU.search(str(error)))


def _cannot_trace_the_interpreter(error: BaseException) -> bool:
    """`torch.compile` knows only compiled Triton kernels."""
    from_dynamo = type(error).__module__.startswith(("torch._dynamo", "torch._inductor"))
    return from_dynamo and bool(_OF_THE_INTERPRETER.search("".join(traceback.format_exception(error))))


def classify(error: BaseException, *, domain_declared: bool) -> Outcome:
    """The outcome of a call that raised and left the device usable."""
    frames = [
        (frame.f_globals.get("__name__", ""), frame, line) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    in_triton = any(module.partition(".")[0] == "triton" for module, _, _ in frames)
    own = [
        f" at {Path(frame.f_code.co_filename).name}:{line}"
        for module, frame, line in frames
        if not f"{module}.".startswith((*_HARNESS, "triton.", "torch."))
    ]
    name, place = type(error).__name__, own[-1] if own else ""
    where = f"{name}{place}: {gist(error)}".removesuffix(": ")
    detail = f"{name}{place}: {str(error).strip()}".removesuffix(": ")
    slip = isinstance(error, RecursionError) or _is_from_a_compiler(error)  # a RuntimeError by descent alone
    slip |= bool(own and _MISMATCH.search(str(error)) and not _is_raised_by_name(error))
    if not isinstance(error, _ARGUMENT_ERRORS) or slip or in_triton or _FROM_CUDA.search(str(error)):
        return Outcome(Kind.EXCEPTION, where, detail)
    return Outcome(Kind.REFUSAL_IN_DOMAIN if domain_declared else Kind.REFUSAL, where, detail)


def _is_raised_by_name(error: BaseException) -> bool:
    """By a `raise` or an `assert`, and not by something that was called."""
    last: Any = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    return bool(last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"])


def _is_from_a_compiler(error: BaseException) -> bool:
    """Whether `torch.compile` broke down, and not merely for want of a C++ compiler."""
    return any(cls.__name__ in _COMPILER_ERRORS for cls in type(error).__mro__) and "InvalidCxx" not in str(error)


def gist(error: BaseException) -> str:
    """An error's first line, without the numbers and lists of numbers that vary from case to case."""
    line = str(error).strip().partition("\n")[0]
    return re.sub(r"\b(0x[0-9a-f]+|\d+(x\d+)*)\b(, *\d+\b)*(?!-byte| bytes)", "#", line)[:160]
