"""What a reference allows of a case's results and gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ..oracles.expectation import Expectation
from ..oracles.intervals import NoRuleError, Result, UndecidedError, expect_of
from ..oracles.intervals.allowances import either_of
from ..outcome import HarnessError, Kind, Outcome
from ..properties.case import Case
from ..properties.memory.named import Named
from ..properties.memory.operands import before_the_call
from ..properties.ops import Role
from ..properties.outputs.gradients import as_function, as_given, incoming, unused_part
from ..properties.outputs.results import differentiated, valued
from ..properties.values.families import NON_FINITE
from .errors import gist
from .reference_skips import NOT_FOLLOWED, RAISED
from .resource_errors import is_out_of_memory

Reference = Callable[..., Any]


class Early(BaseException):
    """Ends a case from inside a call."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def by_reference(case: Case, named: Named, reference: Reference | None, precision: tuple[str, ...]) -> list[Result]:
    """For each output, and then each gradient. What the reference cannot do is never the kernel's fault."""
    leaves = differentiated(case)
    given = incoming(case, named) if leaves else None
    inputs, functions = (
        _of_stages(case, named, precision) if case.spec.stages else _of_a_function(case, named, reference)
    )
    inputs = _as_known(case, inputs)
    marked = [name in {x.name for x in leaves} for name in inputs]
    try:
        first, *others = (expect_of(each, [*inputs.values()], precision, given, marked) for each in functions)
    except UndecidedError:
        raise Early(Outcome(Kind.SKIP, "rounding could lead the reference down another path")) from None
    except NoRuleError as error:
        raise HarnessError(f"could not verify against the reference: {error}") from None
    except Exception as error:
        if is_out_of_memory(error) or not reference:
            raise
        raise Early(Outcome(Kind.SKIP, _why_it_failed(error, reference, [*inputs.values()], given))) from None
    results = [Result(x[0].dtype, either_of([each.expected for each in x])) for x in zip(first, *others, strict=True)]
    for operand, result in zip(leaves, results[len(results) - len(leaves) :], strict=True):
        if part := unused_part(case, operand):
            result.expected.specified[part] = False
    return results


def plain_results(reference: Reference, inputs: Sequence[Tensor]) -> list[Tensor]:
    """As torch computes them."""
    with torch.no_grad():
        return [x for x in tree_leaves(reference(*(x.clone() for x in inputs))) if isinstance(x, Tensor)]


def _why_it_failed(error: Exception, reference: Reference, inputs: list[Tensor], given: list[Tensor] | None) -> str:
    """On intervals. That is the reference's own doing only if it fails on plain tensors too."""
    try:
        results = plain_results(reference, inputs)
    except Exception as own:
        if is_out_of_memory(own):
            raise
        return f"{RAISED} {type(own).__name__}: {gist(own)}"
    if given and [x.shape for x in given] != [x.shape for x in results if x.is_floating_point()]:
        return f"{NOT_FOLLOWED}: at some sizes its result has another shape than was worked out; leave those sizes out"
    return f"{NOT_FOLLOWED}: {type(error).__name__}: {gist(error)}"


def _of_a_function(case: Case, named: Named, reference: Reference | None) -> tuple[Named, list[Reference]]:
    return {x.name: as_given(x, named[x.name]) for x in valued(case)}, [reference or as_function(case)]


def _of_stages(case: Case, named: Named, precision: tuple[str, ...]) -> tuple[Named, list[Reference]]:
    """A right kernel is within what one of the functions allows."""
    stages, own = case.spec.stages, {x.name: named[x.name] for x in case.operands if x.role is not Role.GRADIENT}
    assert stages
    own |= {x.name: before_the_call(case, x, named[x.name]) for x in case.operands if x.accumulates}
    case = case.changed(precision=precision)
    inputs = stages.decoded(case, own)

    def by_position(function: Callable[[Named], Tensor]) -> Reference:
        return lambda *tensors: function(dict(zip(inputs, tensors, strict=True)))

    return inputs, [*map(by_position, stages.references(case, own))]


def _as_known(case: Case, inputs: Named) -> Named:
    """What comes of an infinity depends on the order of steps, so it is as unknown as NaN."""
    return {name: _without_infinities(x) for name, x in inputs.items()} if case.values in NON_FINITE else inputs


def _without_infinities(x: Tensor) -> Tensor:
    has_them = type(x) is Tensor and x.is_floating_point() and x.itemsize > 1
    return x.where(x.isfinite(), torch.nan) if has_them else x


def name_of(case: Case, at: int, count: int) -> str:
    """Of one of so many results, for a message. Empty for a lone output."""
    leaves = differentiated(case)
    outputs = count - len(leaves)
    if at >= outputs:
        return f"the gradient of {leaves[at - outputs].name}"
    return f"output {at}" * (outputs > 1)


def complaint_about_each(
    case: Case, got: Sequence[Tensor], results: Sequence[Result], device: torch.device
) -> Outcome | None:
    """If a result is not of the kind that the reference gives."""
    if len(got) != len(results):
        returned, wanted = (len(each) - len(differentiated(case)) for each in (got, results))
        detail = f"the kernel returned {returned} tensors, and the reference {wanted}"
        return Outcome(Kind.WRONG_RESULT, "count", detail, wanted=str(wanted))
    for at, (tensor, (dtype, expected)) in enumerate(zip(got, results, strict=True)):
        shape = list(expected.reference.shape)
        for what, own, its in (
            ("shape", list(tensor.shape), shape),
            ("dtype", tensor.dtype, dtype),
            ("device", tensor.device, device),
        ):
            if own != its:
                name = name_of(case, at, len(results)) or "the output"
                detail = f"the {what} of {name} is {own}, but should be {its}"
                return Outcome(Kind.WRONG_RESULT, what, detail, output=at, wanted=str(its))
    return None


def as_judged(tensor: Tensor) -> Tensor:
    """The judge knows one integer format, and no scalars."""
    tensor = tensor if tensor.is_floating_point() else tensor.to(torch.int32)
    return tensor if tensor.ndim else tensor[None]


def with_a_dimension(expected: Expectation) -> Expectation:
    return Expectation(*map(torch.atleast_1d, expected))
