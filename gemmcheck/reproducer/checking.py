"""The lines of a reproducer that check for what was wrong: some come before the call, and some after."""

import math
from collections.abc import Iterator

from ..outcome import ALLOCATION, Kind
from ..properties.case import Case
from ..properties.outputs.results import differentiated, result_name
from ..triage.finding import MARK, Finding
from .building import memory_of, outputs, spelling_of, variable
from .reference import reference

ALLOCATION_GUARD = 2**20
# Seconds on top of the timeout, since a script cannot tell compiling from hanging.
_TO_COMPILE, _TO_START = 10, 3
_VIEW = "{0}.shape, {0}.stride(), {0}.dtype, {0}.data_ptr()"


def alarm(finding: Finding) -> list[str]:
    seconds = f"{finding.waited + (_TO_START if finding.machine['device'] == 'cpu' else _TO_COMPILE):g}"
    if finding.interpreted:
        seconds += f' if DEVICE == "cpu" else {finding.waited + _TO_COMPILE:g}'
    return [f"faulthandler.dump_traceback_later({seconds}, exit=True)"] * (finding.outcome.kind is Kind.HANG)


def is_loose(case: Case) -> bool:
    """Whether any non-finite value will do for another."""
    return case.values in ("nan_scales", "infinite_scales")


def is_exact(finding: Finding) -> bool:
    """Whether every element has just one right value."""
    case, verdict = finding.case, finding.outcome.verdict
    assert verdict
    return verdict.exact + verdict.non_finite == verdict.total and not is_loose(case) and _works_it_out(case)


def _works_it_out(case: Case) -> bool:
    """Whether a script computes the true result. Otherwise it has only the range of each wrong element."""
    return not (case.sampled or case.spec.by_intervals)


def is_a_scalar(finding: Finding) -> bool:
    """Of the wrong result, which was judged as a vector of one element."""
    return finding.case.out_shapes[finding.outcome.output :][:1] == [()]


def runs_in_part(finding: Finding) -> bool:
    return finding.case.judged_in_part and finding.interpreted


def before_the_call(finding: Finding) -> Iterator[str]:
    case, outcome = finding.case, finding.outcome
    is_restored = case.count > 1 or case.way.calls or outcome.where in outputs(case)
    yield from (f"initial = {x.name}.clone()" for x in case.operands if x.accumulates and is_restored)
    if outcome.seen_exactly:
        for x in case.operands:
            yield f'watch("{x.name}", {variable(x.name)}, {memory_of(case, x)}, {x.name in outputs(case)})'
    elif outcome.kind is Kind.WRONG_VALUE and _works_it_out(case):
        yield from reference(case, outcome.output)
    elif memory := _damaged_memory(finding):
        yield f"before = {memory}.clone()"
    elif outcome.kind is Kind.CHANGED_VIEW:
        yield f"before = {_VIEW.format(variable(outcome.where))}"
    elif outcome.kind is Kind.UNREPEATABLE:
        yield "first = None"


def after_the_call(finding: Finding) -> Iterator[str]:
    """They find the result in `out`."""
    case, outcome = finding.case, finding.outcome
    kind, where, grouping = outcome.kind, outcome.where, case.spec.grouping
    if outcome.seen_exactly:
        yield f'assert not any(what == "{kind.split()[-1]}" for what, *_ in strays), f"{MARK}: {{strays}}"'
    elif kind is Kind.WRONG_VALUE:
        yield from naming_out(spelling_of(case).output.format(outcome.output) + "[None]" * is_a_scalar(finding))
        yield from _compare(finding)
    elif memory := _damaged_memory(finding):
        if where in outputs(case):
            yield f"{restoring(case, where)}  # its own elements may change"
        what = where if kind is Kind.CHANGED_INPUT else f"the memory around {where}"
        yield f'assert torch.equal({memory}, before), "{MARK}: the kernel changed {what}"'
    elif kind is Kind.STRAY_WRITE:
        yield "for memory in PoisonFreshMemory.made:"
        yield f"    guards = torch.cat([memory[:{ALLOCATION_GUARD}], memory[-{ALLOCATION_GUARD}:]])"
        yield f'    assert (guards == 0xFF).all(), "{MARK}: the kernel wrote outside what it allocated"'
    elif kind is Kind.CHANGED_VIEW:
        yield f"after = {_VIEW.format(variable(where))}"
        yield f'assert after == before, f"{MARK}: {where} was {{before}}, and is now {{after}}"'
    elif kind is Kind.WRONG_RESULT and where == "backward":
        yield f'assert any(y.requires_grad for y in tensors_in(out)), "{MARK}: the result has no backward"'
    elif kind is Kind.WRONG_RESULT and case.spec.is_function:
        yield from _compare_kinds(finding)
    elif kind is Kind.WRONG_RESULT:
        result = grouping.spelling.outputs.format("out")
        wanted = ", ".join(f"({shape}, torch.{case.out_format.torch_name}, here)" for shape in case.out_shapes)
        yield "here = torch.empty(0, device=DEVICE).device"
        yield f'assert isinstance({result}, (list, tuple)), f"{MARK}: the result is {{out!r}}"'
        yield f"got = [(tuple(x.shape), x.dtype, x.device) if torch.is_tensor(x) else x for x in {result}]"
        yield f'assert got == [{wanted}], f"{MARK}: the result is {{got}}"'
    elif kind is Kind.UNREPEATABLE:
        rows = f"[{live}]" if (live := grouping.mask_source(case) or grouping.slice_source(case)) else ""
        if case.spec.backward and rows:
            yield f"out = [out[0]{rows}, {', '.join(_specified_gradients(case))}]  # the rest is unspecified"
            rows = ""
        yield "first = out if first is None else first"
        yield f'torch.testing.assert_close(out{rows}, first{rows}, rtol=0, atol=0, equal_nan=True, msg="{MARK}")'


def _compare_kinds(finding: Finding) -> Iterator[str]:
    """With the reference's result."""
    outcome = finding.outcome
    own = f"tensors_in(out)[{outcome.output}]"
    got = {"count": "len(tensors_in(out))", "shape": f"list({own}.shape)"}.get(outcome.where, f"{own}.{outcome.where}")
    wanted = "torch.empty(0, device=DEVICE).device" if outcome.where == "device" else outcome.wanted
    yield f"got = {got}"
    yield f'assert got == {wanted}, f"{MARK}: the {outcome.where} is {{got}}"  # as the reference has it'


def _specified_gradients(case: Case) -> Iterator[str]:
    dim = case.spec.grouping.group_dim
    for at, x in enumerate(differentiated(case), len(case.out_shapes)):
        yield f"out[{at}]" + (f".narrow({x.dims.index(dim)}, 0, {case.used})" if dim in x.dims else "")


def naming_out(expression: str) -> list[str]:
    return [] if expression == "out" else [f"out = {expression}"]


def restoring(case: Case, output: str) -> str:
    """To what it held before the call."""
    if any(x.accumulates for x in case.operands):
        return f"{output}.copy_(initial)"
    return f"{output}.view(torch.int{8 * case.out_format.itemsize}).fill_(-1)"


def _damaged_memory(finding: Finding) -> str:
    case, outcome = finding.case, finding.outcome
    if outcome.kind not in (Kind.CHANGED_INPUT, Kind.STRAY_WRITE) or outcome.where == ALLOCATION:
        return ""
    return memory_of(case, next(operand for operand in case.operands if operand.name == outcome.where))


def _compare(finding: Finding) -> Iterator[str]:
    case, verdict = finding.case, finding.outcome.verdict
    assert verdict
    assert verdict.mismatch
    if is_exact(finding):
        if case.unused and case.spec.grouping.slice_source(case):
            yield "out = out[:len(reference)]  # the rest is unspecified"
        yield "# fp32 holds every partial sum of these values, so any order of summing gives the same result."
        yield "expected = reference.to(out.dtype)"
        yield "wrong = (out != expected) & ~(out.isnan() & expected.isnan())"
        if mask := case.spec.grouping.mask_source(case):
            yield f"wrong[~({mask})] = False  # the other rows are unspecified"
        yield "for at in map(tuple, wrong.nonzero()[:4].tolist()):"
        yield '    print(f"out{list(at)} is {out[at].item()}, but should be {expected[at].item()}")'
        yield f'assert not wrong.any(), f"{MARK}: {{wrong.sum()}} of {{wrong.numel()}} elements are wrong"'
        return
    if case.spec.by_intervals:
        yield "# Each interval is what the reference allows, in any order of summing and with any of its roundings."
    else:
        yield "# Each interval is the fp64 result, give or take the worst that accumulation can do, rounded."
    yield "for at, low, high in ["
    for element in verdict.mismatch.first:
        yield f"    ({element.index}, {_number(element.low)}, {_number(element.high)}),"
    yield "]:"
    yield "    got = out[at].item()"
    also = "got - got != 0 and low - low != 0" if is_loose(case) else "got != got and low != low"
    yield f"    right = low <= got <= high or ({also})"
    wanted = "fp64 gives {reference[at].item()}" if _works_it_out(case) else "it should lie from {low} to {high}"
    name = result_name(case, finding.outcome.output)
    yield f'    assert right, f"{MARK}: {name}{{list(at)}} is {{got}}; {wanted}"'


def _number(value: float) -> str:
    return repr(value) if math.isfinite(value) else f"float('{value}')"
