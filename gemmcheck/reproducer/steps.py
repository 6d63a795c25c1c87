"""The body of a reproducer: make the calls that the case records, and check the last."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise

from ..outcome import ALLOCATION, Kind
from ..properties.case import Case
from ..properties.memory.buffers import rooms
from ..properties.moves.relatives import rival_of
from ..targets.builtin import has_our_tuner
from ..triage.finding import MARK, PASSED, Finding
from . import building
from .checking import after_the_call, alarm, before_the_call, naming_out, restoring, runs_in_part
from .loading import IMPORT_OF_OUR_PIN

_WAIT = ('if DEVICE != "cpu":', "    torch.cuda.synchronize(DEVICE)")
_WATCHING = "PoisonFreshMemory()"


def steps(finding: Finding) -> Iterator[str]:
    case, outcome = finding.case, finding.outcome
    where = rooms(case, guarded=not finding.sanitizer)
    managers = [_WATCHING] * _may_depend_on_fresh_memory(finding)
    if outcome.flushes:
        yield "torch.set_flush_denormal(False)  # which the kernel has switched on, and gets back for its calls"
        managers.append("flushing_subnormals()")
    steered = outcome.configs > 1 or any(call.config is not None for call in (*case.before, case))
    is_ours = has_our_tuner(finding.target)
    pin = "PIN.set({})" if is_ours else "config[0] = {}"
    if steered:
        yield IMPORT_OF_OUR_PIN if is_ours else "steer_autotuners(config := [None])"

    yield from building.allocate(where)
    yield from ["former = []"] * bool(case.before)
    holds = outcome.kind is Kind.OVERWRITTEN
    yield from ["held = []  # the results that the caller still has"] * holds
    for former, earlier in pairwise((None, *case.before)):
        assert earlier
        yield "# An earlier call, at the same addresses."
        yield from building.build(earlier, where, former=former)
        yield from [pin.format(earlier.config)] * steered + alarm(finding)
        call = f"held += {_results(earlier)}" if holds else building.whole_call(earlier)
        yield from _within(["contextlib.suppress(Exception)", *managers], [call])
        yield from (f"around_{name}.fill_(0xFF)" for name in where)
        yield f"former += [{', '.join(building.variables(earlier))}]"
    yield from ["# The call that fails."] * bool(case.before)
    yield from building.build(case, where, former=case.before[-1] if case.before else None)
    if case.before:
        yield f"outdate(former, [{', '.join(building.variables(case))}])"
    yield from [pin.format(case.config)] * steered
    yield from before_the_call(finding)
    yield from alarm(finding)
    if runs_in_part(finding):
        yield f'run_few_programs("{PASSED}")  # the interpreter cannot finish so large a grid'

    if holds:
        yield from _calls_beside_held_results(case)
    elif outcome.kind is not Kind.WRONG_RESULT and (case.count > 1 or case.way.calls):
        yield from _many_calls(finding, managers)
    else:
        as_returned = outcome.kind is Kind.WRONG_RESULT
        yield from building.requiring_grad(case) * as_returned
        call = building.call(case) if as_returned else building.whole_call(case)
        yield from _within(managers, [("" if _writes_out(case) else "out = ") + call])
        if _writes_out(case):
            yield from naming_out(case.spec.grouping.spelling.argument.format(", ".join(building.outputs(case))))
        yield from _WAIT
        yield from after_the_call(finding)
    yield f'print("{PASSED}")'


def _results(case: Case) -> str:
    """Without gradients, which may be the caller's own tensors."""
    outputs = f"[:{len(case.out_shapes)}]" * case.spec.backward
    return building.spelling_of(case).outputs.format(building.whole_call(case)) + outputs


def _calls_beside_held_results(case: Case) -> Iterator[str]:
    yield f"for _ in range({case.count}):"
    yield "    copies = [x.clone() for x in held]"
    yield f"    out = {_results(case)}"
    yield "    kept = all(torch.allclose(x, copy, 0, 0, equal_nan=True) for x, copy in zip(held, copies))"
    yield "    apart = not any(x.numel() and x.data_ptr() == y.data_ptr() for x in held for y in out)"
    yield f'    assert kept and apart, "{MARK}: the call overwrote an earlier result"'
    yield "    held += out"


def _many_calls(finding: Finding, managers: list[str]) -> Iterator[str]:
    case, spelling = finding.case, building.spelling_of(finding.case)
    call = building.whole_call(case, 'x["{}"]')
    yield "def call(x):"
    body = [*_within(managers, [call if _writes_out(case) else f"out = {call}"])]
    if _writes_out(case):
        outputs = building.outputs(case, 'x["{}"]')
        body += [f"copies = [{', '.join(f'{x}.clone()' for x in outputs)}]"]
        body += [*(restoring(case, x) for x in outputs), "return copies"]
    else:
        body += [f"return {spelling.copies}"]
    yield from _indented(body)

    if case.way.calls:
        rival = rival_of(case, finding.target.space)
        yield from building.allocate(rooms(rival), "other_")
        yield from building.build(rival, rooms(rival), "other_")
        yield f"calls = {case.way.calls.__name__}(call, {building.by_name(case)}, {building.by_name(rival, 'other_')})"
    else:
        yield f"calls = map(call, itertools.repeat({building.by_name(case)}))"
    yield f"for _ in range({math.ceil(case.count / case.at_once)}):"
    body = [f"results = [next(calls) for _ in range({min(case.count, case.at_once)})]", *_WAIT]
    if checks := list(after_the_call(finding)):
        body += [f"for {spelling.outputs.format('out')} in results:", *_indented(checks)]
    yield from _indented(body)


def _may_depend_on_fresh_memory(finding: Finding) -> bool:
    outcome = finding.outcome
    if not finding.case.way.poisons_allocations:
        return False
    mismatch = outcome.verdict and outcome.verdict.mismatch
    not_a_number = bool(mismatch and any(math.isnan(element.got) for element in mismatch.first))
    return not_a_number or outcome.where == ALLOCATION or outcome.is_fatal or outcome.has_counters


def _writes_out(case: Case) -> bool:
    return "out" in case.spec.arguments


def _within(managers: list[str], lines: list[str]) -> list[str]:
    return [f"with {', '.join(managers)}:", *_indented(lines)] if managers else lines


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
