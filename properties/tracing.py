"""Keep the harness and the interpreter out of `torch.compile`. A reproducer may carry these functions' source."""

from collections.abc import Callable
from typing import Any

import torch


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """After a graph break, dynamo would compile it as part of the kernel. It may still trace through it."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def mend_tracing() -> None:
    """Dynamo takes an interpreted Triton kernel for plain Python, and fails inside it. Make it a graph break."""
    from triton.runtime.interpreter import InterpretedFunction

    InterpretedFunction.run = torch.compiler.disable(InterpretedFunction.run)
