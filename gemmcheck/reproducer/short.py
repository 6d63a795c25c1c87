"""A reproducer that is read in a minute: plain tensors, one call and one assertion."""

import math
import re
from collections.abc import Iterator

from ..outcome import ALLOCATION, Kind
from ..properties.case import Case
from ..properties.memory.buffers import LARGE
from ..properties.ops import Role
from ..properties.outputs.results import differentiated, result_name
from ..targets.builtin import has_our_tuner
from ..triage.finding import MARK, PASSED, Finding
from . import building
from .checking import (
    ALLOCATION_GUARD,
    after_the_call,
    alarm,
    before_the_call,
    is_a_scalar,
    is_exact,
    is_loose,
    naming_out,
    restoring,
    runs_in_part,
)
from .helpers import helpers_for
from .loading import (
    IMPORT_OF_OUR_PIN,
    Loading,
    bound_by,
    device_of,
    from_the_interpreter,
    load_briefly,
    without_repeats,
)
from .reference import reference
from .tensors import make, poison_of
from .values import BRIEF_STEPS

_OF_THE_INTERPRETER = ("huge_empty", "run_few_programs", "stray_accesses")
_GUARDING = f"""\
guards = []
class Guarded(torch.overrides.TorchFunctionMode):  # puts each new tensor between bytes of 255
    def __torch_function__(self, func, types, args=(), kwargs=None):
        x, n = func(*args, **(kwargs or {{}})), {ALLOCATION_GUARD}
        if func is not torch.tensor and not any(w in func.__name__ for w in ("empty", "zeros", "full")): return x
        memory = torch.full((n + x.untyped_storage().nbytes() + n,), 255, dtype=torch.uint8, device=x.device)
        guards.extend([memory[:n], memory[-n:]])
        return memory[n:].view(x.dtype).as_strided(x.shape, x.stride()).copy_(x)"""


def special_needs(case: Case, kind: Kind, device: str) -> str:
    """What a fault needs that only the full form has, if anything."""
    if case.before:
        return "earlier calls"
    if case.way.calls or case.count > 1 or kind in (Kind.OVERWRITTEN, Kind.UNREPEATABLE):
        return "a stream, a graph or repeats"
    huge = device == "cpu" and case.sampled and case.nbytes > LARGE
    return "special memory" if case.fence or case.aliased or huge else ""


def short_scripts(finding: Finding) -> Iterator[str]:
    """With plain tensors, then with NaN around them and in fresh memory, and then around the kernel's own too."""
    if special_needs(finding.case, finding.outcome.kind, finding.machine["device"]) or finding.outcome.flushes:
        return
    outcome, loading = finding.outcome, load_briefly(finding, _device(finding))
    mismatch = outcome.verdict and outcome.verdict.mismatch
    got_poison = outcome.unwritten or bool(mismatch and any(math.isnan(element.got) for element in mismatch.first))
    strays = outcome.seen_exactly or (outcome.kind is Kind.STRAY_WRITE and outcome.where != ALLOCATION)
    plain = [False] if finding.sanitizer else [True] if got_poison or strays else [False, True]
    forms = [(poisoned, False) for poisoned in plain]
    # What a kernel reads or writes beside its own tensors may otherwise end the script in another way.
    forms += [(True, True)] * (outcome.kind is Kind.WRONG_VALUE and not (finding.sanitizer or finding.case.vast))
    for poisoned, guarded in forms:
        body = "\n".join(_body(finding, loading, poisoned=poisoned, guarded=guarded))
        # The kernel or its module may have a helper's name.
        unnamed = _body(finding, Loading([], "kernel"), poisoned=poisoned, guarded=guarded)
        helpers = helpers_for("\n".join(unnamed), BRIEF_STEPS)
        ours = "\n".join([*(_undocumented(source) for source in helpers), body])
        if bound_by(ours) & bound_by("\n".join(loading.lines)):  # the kernel's own source needs those names
            return
        imports = [
            f"import {name}" for name in ("faulthandler", "gc", "torch") if name == "torch" or f"{name}." in ours
        ]
        if finding.interpreted:
            imports += from_the_interpreter(finding, *(x for x in _OF_THE_INTERPRETER if x in body))
        imports += ["import triton"] * ("triton." in body)
        yield "\n".join([*without_repeats([*imports, *loading.lines]), "", ours, ""])


def _undocumented(source: str) -> str:
    return re.sub(r'^    """.*"""\n', "", source, flags=re.MULTILINE)


def _device(finding: Finding) -> str:
    return "DEVICE" if finding.interpreted else f'"{device_of(finding)}"'


def _body(finding: Finding, loading: Loading, *, poisoned: bool, guarded: bool) -> Iterator[str]:
    case, device = finding.case, _device(finding)
    yield from _pin(finding, loading)
    for operand in case.operands:
        yield from make(case, operand, device, padded=poisoned)
    yield from building.requiring_grad(case)
    manager, before, after = _check(finding)
    yield from (line.replace("DEVICE", device) for line in before)
    fresh = finding.machine["device"] != "cpu" or not case.vast
    if poisoned and fresh and not manager:
        yield 'torch.set_deterministic_debug_mode("warn")  # torch.empty now fills with NaN, as fresh memory may hold'
    if guarded:
        manager = "Guarded()"
        yield _GUARDING
    yield from alarm(finding)
    if runs_in_part(finding):
        yield f'run_few_programs("{PASSED}")  # the interpreter cannot finish so large a grid'
    calls, outputs = list(_calls(finding, loading, watched=bool(manager))), building.outputs(case)
    indented = [f"    {line}" for line in calls]
    if finding.outcome.kind is Kind.CRASH and finding.machine["device"] == "cuda":  # it may raise an error as well
        yield from ["try:", *indented] if calls[1:] else [f"try: {calls[0]}"]
        yield from (f"finally: {_wait(device)}", f'print("{PASSED}")')
        return
    yield from [f"with {manager}:", *indented] if manager else calls
    if outputs and after:
        yield from naming_out(case.spec.grouping.spelling.argument.format(", ".join(outputs)))
    yield from (line.replace("DEVICE", device) for line in after)
    if not after and device != '"cpu"':
        yield 'if DEVICE == "cuda": torch.cuda.synchronize()' if finding.interpreted else _wait(device)
    yield f'print("{PASSED}")'


def _calls(finding: Finding, loading: Loading, *, watched: bool) -> Iterator[str]:
    """The forward; and the backward, unless the forward is what is wrong."""
    case, outcome = finding.case, finding.outcome
    call = building.call(case, kernel=loading.expression, more=loading.keywords)
    several = bool(case.spec.inputs) and len(case.out_shapes) > 1
    yield call if building.outputs(case) else f"out = tensors_in({call})" if several else f"out = {call}"
    in_an_output = outcome.kind is Kind.WRONG_VALUE and outcome.output < len(case.out_shapes)
    if in_an_output or outcome.kind is Kind.WRONG_RESULT or not differentiated(case):
        return
    given, leaves = building.incoming(case), building.leaves(case)
    if watched or several or case.empty:  # torch's own would switch a mode off, and refuses an output with no graph
        yield f"grads = gradients_of(tensors_in(out), {given}, {leaves})"
    else:
        yield f"grads = torch.autograd.grad(out, {leaves}, {given}, materialize_grads=True)"


def _wait(device: str) -> str:
    return f"torch.cuda.synchronize({device * (':' in device)})"


def _pin(finding: Finding, loading: Loading) -> list[str]:
    """Leave the autotuner only the case's config. Without a name for it, do so to every one."""
    config, (module, _, path) = finding.case.config, finding.outcome.tuner.partition(":")
    if config is None:
        return []
    if has_our_tuner(finding.target):
        return [IMPORT_OF_OUR_PIN, f"PIN.set({config})  # pin the tuner's config"]
    name = path.partition(".")[0]
    if name and not finding.target.kernel.source and name not in bound_by("\n".join(loading.lines)):
        pin = f"{path}.configs = [{path}.configs[{finding.outcome.config}]]  # pin the autotune config"
        return [f"from {module} import {name}", pin]
    kept = f"[x.configs[{config} % len(x.configs)]]" if config else "x.configs[:1]"
    return [
        "for x in gc.get_objects():  # pin the autotune config",
        f"    if issubclass(type(x), triton.runtime.Autotuner): x.configs = {kept}",
    ]


def _check(finding: Finding) -> tuple[str, list[str], list[str]]:
    """What the call is made within, and the lines before it and after."""
    case, outcome = finding.case, finding.outcome
    kind, where = outcome.kind, outcome.where
    if outcome.seen_exactly:
        arguments = [*map(repr, building.outputs(case)), *(f"{name}={name}" for name in building.variables(case))]
        check = f'assert "{kind.split()[-1]}" not in strays, f"{MARK}: {{strays}}"'
        return f"stray_accesses({', '.join(arguments)}) as strays", [], [check]
    if kind is Kind.WRONG_VALUE:
        before = list(reference(case, outcome.output)) if is_exact(finding) else []
        return "", before, list(_compare(finding))
    if kind is Kind.STRAY_WRITE and where == ALLOCATION:
        check = f'assert all((x == 255).all() for x in guards), "{MARK}: the kernel wrote outside what it allocated"'
        return "Guarded()", [_GUARDING], [check]
    if kind in (Kind.STRAY_WRITE, Kind.CHANGED_INPUT):
        operand = next(x for x in case.operands if x.name == where)
        storage = f"{building.variable(where)}.untyped_storage()"
        memory = f"memory = torch.empty(0, dtype=torch.uint8, device=DEVICE).set_({storage})"
        initial = [f"initial = {where}.clone()"] * operand.accumulates
        again = restoring(case, where) if initial else f"{where}.fill_({poison_of(case, operand)})"
        restored = [f"{again}  # its own elements may change"] * (operand.role is Role.OUTPUT)
        what = where if kind is Kind.CHANGED_INPUT else f"the memory around {where}"
        check = f'assert torch.equal(memory, before), "{MARK}: the kernel changed {what}"'
        return "", [memory, "before = memory.clone()", *initial], [*restored, check]
    return "", list(before_the_call(finding)), list(after_the_call(finding))


def _compare(finding: Finding) -> Iterator[str]:
    case, verdict = finding.case, finding.outcome.verdict
    grouping, at, count = case.spec.grouping, finding.outcome.output, len(case.out_shapes)
    name = result_name(case, at)
    out = f"grads[{at - count}]" if at >= count else name if case.spec.inputs else grouping.spelling.output.format(at)
    if is_exact(finding):
        rows = f"[{mask}]" if (mask := grouping.mask_source(case)) else ""
        live = "[:len(reference)]" if case.unused and grouping.slice_source(case) else ""
        yield (
            f"torch.testing.assert_close({out}{live}{rows}, reference{rows}.to({out}.dtype), rtol=0, atol=0"
            f"{', equal_nan=True' * bool(verdict and verdict.non_finite)})  # exact in any order of summing"
        )
        return
    assert verdict
    assert verdict.mismatch
    wrong = verdict.mismatch.first[0]
    index = "" if is_a_scalar(finding) else list(wrong.index)
    yield f"got = {out}{index}.item()" + f"  # {name}{index}" * (at >= count)
    said = f'f"{MARK}: got {{got}}"'
    if math.isfinite(wrong.low) or math.isfinite(wrong.high):
        low, high = (repr(x).replace("inf", "torch.inf") for x in (wrong.low, wrong.high))
        test = f"got == {low}" if low == high else f"{low} <= got <= {high}"
        why = f"fp64 gives {wrong.reference:.9g}; this allows for any order of summing"
        yield f"assert {test}, {said}  # {'what the reference allows' if case.spec.by_intervals else why}"
    elif is_loose(case):
        yield f"assert not abs(got) < torch.inf, {said}  # it should be NaN or infinite"
    elif math.isnan(wrong.low):
        yield f"assert got != got, {said}  # it should be NaN"
    else:
        yield f'assert float("{wrong.low}") <= got <= float("{wrong.high}"), {said}'
