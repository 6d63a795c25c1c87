"""Ask a kernel process what op a reference is, since that takes torch and the user's code."""

from contextlib import closing
from functools import partial

from ..properties.domain import Domain
from ..settings import Settings
from ..targets.code import Code
from ..targets.target import Target
from .workers.in_process import InProcess
from .workers.process import KernelProcess
from .workers.program import Program


def op_of(
    reference: Code, setup: Code | None, inputs: object, domain: Domain, backward: bool, settings: Settings
) -> tuple[str, str]:
    """Its name, and the dtype to check if none is asked for. Raises ValueError."""
    program = Program(Target(kernel=reference, op="", setup=setup), settings.device)
    with closing(InProcess(program) if settings.in_process else KernelProcess(program)) as process:
        process.start()
        return process.compute(partial(_describe, reference, inputs, domain, backward, settings.device))


def _describe(reference: Code, inputs: object, domain: Domain, backward: bool, device: str) -> tuple[str, str]:
    from ..executor.describing import describe  # loads torch

    return describe(reference, inputs, domain, backward, device)
