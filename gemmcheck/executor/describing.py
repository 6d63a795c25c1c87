"""Run a reference on a few shapes, to name its op: its inputs, a module's parameters, and the shapes of its results."""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..oracles.formats import Format
from ..oracles.intervals import NoRuleError, RandomStepError, UndecidedError, expect_of
from ..properties.case import Case
from ..properties.domain import Domain
from ..properties.encodings.floats import FLOATS
from ..properties.memory.operands import tensors
from ..properties.space import Space
from ..properties.specs.function import function_op
from ..properties.specs.inputs import TAKEN_BY_CALLS, UNKNOWN, Described, form_named, read_inputs
from ..targets.code import Code
from ..targets.modules import AsFunction, from_its_file, reference_function
from .expecting import plain_results
from .frames import text_of
from .reference_skips import DOES_NOT_REPEAT
from .repeating import Anchors, differ, have_moved
from .result_shapes import fitted, other_cases, round_cases

_MOST_FOR_A_TRIAL = 2**22  # elements
_MOST_REPEATS = 32  # since a reference may be random only now and then


def describe(reference: Code, inputs: object, domain: Domain, backward: bool, device: str) -> tuple[str, str]:
    """The op's name, and the dtype to check if none is asked for. Raises ValueError if the reference will not do."""
    loaded, label = reference.load(), f"the reference {reference.label}"
    function = reference_function(loaded)
    given, dtype = (read_inputs(inputs), "") if inputs else _from_the_file(loaded, label)
    parameters = list(_parameters(function, given))
    held = [form_named(str(x.dtype)).name for x in function.parameters] if parameters else []
    _check_arguments(function.module.forward if isinstance(function, AsFunction) else function, given, label)
    sizes = {name: value for name, value in domain._keywords().items() if name in ("multiples", "ranges", "shapes")}
    space = Space(function_op(given, parameters), Domain(**sizes))
    dtype = dtype or next(iter(held), "")
    # Where it can, in 16 bits: that tells a result which follows the inputs' dtype from one that is always fp32.
    wanted = domain._dtypes or [dtype or "bf16"]
    usable = (x for x in ("bf16", "fp16", *space.dtypes) if x in wanted and x in space.dtypes)
    cases = round_cases(space, next(usable, space.dtypes[0]))
    results = [_called(function, case, device, label) for case in cases]
    for case in other_cases(space, cases):
        with suppress(ValueError):  # the search skips such sizes, and says so
            results.append(_called(function, case, device, label))
            cases.append(case)
    if len({len(each) for each in results}) > 1:
        raise ValueError(f"{label} returns more tensors for some sizes than for others")
    outputs = [_output(each, cases, label) for each in zip(*results, strict=True)]
    op = function_op(given, parameters, outputs, backward=backward)
    # Where all are larger, the search finds the same.
    if small := next((x for x in cases if x.elements <= _MOST_FOR_A_TRIAL), None):
        _try_the_rules(function, space, small, device, label, backward)
    return op.name, dtype if dtype in op.dtypes else ""


def _from_the_file(reference: Any, label: str) -> tuple[tuple[Described, ...], str]:
    """And their dtype."""
    if not (get_inputs := from_its_file(reference, "get_inputs")):
        raise ValueError(
            f'say what {label} takes, as in --inputs "x[m,k] w[n,k] bias[n]"; '
            "only a module whose file has get_inputs(), as in KernelBench, needs none"
        )
    try:
        with torch.device("meta"):
            made = list(get_inputs())
    except Exception as error:
        raise ValueError(f"get_inputs() of {label} raised {type(error).__name__}: {text_of(error)}") from error
    if (
        odd := next((at for at, x in enumerate(made) if not (isinstance(x, Tensor) and x.is_floating_point())), None)
    ) is not None:
        raise ValueError(
            f"input {odd + 1} from get_inputs() is no floating-point tensor; give --inputs, with its range"
        )
    forward = list(inspect.signature(reference.forward).parameters)[inspect.isclass(reference) :]
    usable = len(forward) >= len(made) and len({x.lower() for x in forward}) == len(forward)
    names = (
        forward if usable and {*TAKEN_BY_CALLS, "args"}.isdisjoint(forward) else [f"x{at}" for at in range(len(made))]
    )
    dtype = form_named(str(made[0].dtype))
    each = (
        Described(name.lower(), _shape(x), _unless(x, dtype), contiguous=True)
        for name, x in zip(names, made, strict=False)
    )
    return read_inputs(list(map(str, each))), dtype.name


def _parameters(function: Any, inputs: Sequence[Described]) -> Iterator[Described]:
    taken = {each.name for each in inputs} | TAKEN_BY_CALLS
    for name, tensor in (
        zip(function.names, function.parameters, strict=True) if isinstance(function, AsFunction) else ()
    ):
        own = re.sub(r"\W|^(?=\d)", "_", name.lower(), flags=re.ASCII)
        while own in taken:
            own += "_"
        taken.add(own)
        if not tensor.is_floating_point():
            raise ValueError(f"the reference's parameter {name} is {tensor.dtype}; make it a buffer, or an input")
        yield Described(own, _shape(tensor), _unless(tensor, form_named(str(function.parameters[0].dtype))))


def _shape(tensor: Tensor) -> tuple[str, ...]:
    return tuple(map(str, tensor.shape))


def _unless(tensor: Tensor, usual: Format) -> Format | None:
    return None if (own := form_named(str(tensor.dtype))) == usual and own.name in FLOATS else own


def _check_arguments(function: Any, inputs: Sequence[Described], label: str) -> None:
    try:
        signature = inspect.signature(function)
        signature.bind(*inputs)
    except ValueError:  # it is written in C
        return
    except TypeError:
        names = ", ".join(each.name for each in inputs)
        raise ValueError(
            f"{label} takes {signature}, but the inputs are ({names}); list one for each argument"
        ) from None


def _called(function: Callable[..., Any], case: Case, device: str, label: str) -> list[Tensor]:
    """Its results, with no values."""
    try:
        results = plain_results(function, tensors(case, device))
    except Exception as error:
        shapes = " ".join(f"{x.name}{list(at.shape)}" for x, at in zip(case.operands, case.placements, strict=True))
        fix = "; see that the inputs agree with it, and limit their sizes if it must, as in --multiple n=16"
        said = text_of(error) + fix * bool(case.dims)
        raise ValueError(f"{label} raised {type(error).__name__} on {shapes} in {case.dtype}: {said}") from error
    if not (found := [x.to("meta") for x in results]):
        raise ValueError(f"{label} returned no tensor")
    return found


def _output(each: Sequence[Tensor], cases: Sequence[Case], label: str) -> Described:
    if each[0].dtype == torch.float64 or each[0].is_complex():
        raise ValueError(
            f"{label} returns {each[0].dtype}, but results are judged in fp64; cast it to the kernel's dtype"
        )
    form = form_named(str(each[0].dtype))
    sizes = [case.sizes() for case in cases]
    same_rank = len({x.ndim for x in each}) == 1
    lengths = [fitted(own, sizes) for own in zip(*(x.shape for x in each), strict=True)] if same_rank else [UNKNOWN]
    return Described("", tuple(lengths), None if form.name == cases[0].dtype else form)


def _try_the_rules(
    function: Callable[..., Any], space: Space, case: Case, device: str, label: str, backward: bool
) -> None:
    given = tensors(case, device)
    first = plain_results(function, given)
    incoming = [torch.ones_like(x) for x in first if x.is_floating_point()] if backward else None
    on_intervals = partial(
        expect_of, function, given, (), incoming, [x.is_floating_point() and x.itemsize > 1 for x in given]
    )
    repeats = range(min(max(_MOST_FOR_A_TRIAL // max(case.elements, 1), 2), _MOST_REPEATS))
    try:
        expected, anchors = on_intervals(), Anchors(function, space, case, torch.device(device))
        in_doubt = any(differ(first, plain_results(function, given)) for _ in repeats)
        moves = any(have_moved(expected, on_intervals()) for _ in repeats[: None if in_doubt else int(backward)])
        # On intervals, a write to a tensor that it keeps does not last. So only plain calls move a running mean.
        with suppress(Exception):
            plain_results(function, tensors(case.changed(values=space.family("positive")), device))
        moves = moves or anchors.have_shifted(all_of_them=True)
    except UndecidedError:
        return
    except RandomStepError as error:
        raise ValueError(f"{label} is random, and so can specify no result: {text_of(error)}") from None
    except NoRuleError as error:
        raise ValueError(f"could not verify against {label}: {text_of(error)}") from None
    except Exception as error:
        said = f"{type(error).__name__}: {text_of(error)}"
        raise ValueError(f"{label} cannot be run on intervals{' with its backward' * backward}: {said}") from error
    if moves:
        raise ValueError(f"{label} {DOES_NOT_REPEAT}")
