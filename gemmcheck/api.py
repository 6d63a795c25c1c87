"""`gemmcheck.verify`."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .properties.declaring import Medium
from .properties.domain import Domain
from .reports.results import Conclusion
from .reports.terminal import summary
from .run import session
from .run.check import check_and_locate, settings_here, unverified_on_error
from .run.request import Request


class FaultFound(AssertionError):
    """The kernel has a fault. The message is the bug report."""


class CouldNotVerify(AssertionError):
    """No fault was found, but too little was checked to call that a pass."""


def verify(
    kernel: Callable[..., Any] | str,
    op: str | None = None,
    *,
    reference: Callable[..., Any] | str | None = None,
    inputs: str | Iterable[str] | None = None,
    backward: bool = False,
    domain: Domain | None = None,
    shapes: Iterable[str | Mapping[str, int]] = (),
    setup: Callable[[], object] | str | None = None,
    device: str | None = None,
    profile: str | None = None,
    seed: int | None = None,
    budget: float | None = None,
    timeout: float | None = None,
    out: str | os.PathLike[str] | None = None,
    in_process: bool = False,
    precision: str | Iterable[str] = (),
    strict: bool = False,
    sanitize: str | None = None,
    spec: str | Iterable[str] | Mapping[str, object] | None = None,
    against: Callable[..., Any] | str | None = None,
    calls: str | os.PathLike[str] | None = None,
) -> None:
    """Search for an input on which `kernel` is wrong, and shrink it.

    Returns None if it is verified. Raises FaultFound or CouldNotVerify, both AssertionErrors, and ValueError for
    a bad argument, or for a folder that another run is writing to.
    Under pytest, an option left as None comes from the `--gemmcheck-*` flags, and then from pyproject.toml.
    The kernel's saved cases are replayed first, and its known faults avoided.

    kernel: a function, lambda or partial, or text such as "kernels.py:matmul".
    op: what it computes, such as "mm" or "grouped_mm"; docs/reference.md lists the ops.
    reference: in place of an op, a function or Module in plain PyTorch that the kernel should equal.
    inputs: its arguments, as "x[m,k] w[n,k] bias[n]". A KernelBench problem's come from its file.
    backward: judge the gradient of each input too.
    domain: what the kernel accepts; by default every dtype, size and layout of the op.
    shapes: sizes to try as well, each as {"m": 16, "k": 7168} or "m=16,k=7168".
    setup: called once in the kernel process, after the kernel is imported there.
    device: "cuda", or "cpu" for Triton's interpreter; by default the GPU if there is one.
    profile: "quick", "default" or "thorough".
    budget: seconds for the whole search.
    timeout: seconds for one call, compilation aside.
    out: the folder for results.json and each fault's files.
    in_process: call the kernel in this process, for a debugger. A crash or a hang then ends the run.
    precision: what the kernel gives up, such as "tf32" or "fast_fp8"; docs/oracle.md lists them.
    strict: fail on a hazard too: a read outside the operands, or two calls that differ within the bound.
    sanitize: run the cases under this tool of compute-sanitizer: "memcheck", "racecheck" or "synccheck".
    spec: how the kernel differs from its op, and what is pinned, as "scales=row, bias" or {"alpha": 1}.
    against: another kernel, to run on the same cases. The report says where they differ, and which is nearer.
    calls: a file that `record` wrote. Those calls are then verified, in place of a search.
    """
    __tracebackhide__ = True
    with unverified_on_error(kernel, op or "function", out):
        settings = settings_here(
            device=device,
            profile=profile,
            seed=seed,
            budget=budget,
            timeout=timeout,
            out=out,
            in_process=in_process,
            sanitize=sanitize,
        )
        request = Request(
            kernel=kernel,
            op=op,
            reference=reference,
            inputs=inputs,
            backward=backward,
            spec=spec,
            domain=domain,
            setup=setup,
            against=against,
            precision=precision,
            strict=strict,
            shapes=shapes,
            calls=calls,
            medium=Medium.PYTHON,
        )
        tasks = request.tasks(settings)
    results, folder = check_and_locate(tasks, None if out is None else settings.out)
    conclusion = results.conclusion()
    if conclusion is not Conclusion.VERIFIED:
        error = FaultFound if conclusion is Conclusion.FAULT else CouldNotVerify
        raise error(summary(results, folder))
    if against is not None and not session.active:  # pytest shows it at the end
        print(summary(results, folder))
