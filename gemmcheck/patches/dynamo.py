"""Let `torch.compile` meet an interpreted kernel."""

import torch


def mend_tracing() -> None:
    """Dynamo takes an interpreted Triton kernel for plain Python, and fails inside it. Make it a graph break."""
    from triton.runtime.interpreter import InterpretedFunction

    InterpretedFunction.run = torch.compiler.disable(InterpretedFunction.run)
