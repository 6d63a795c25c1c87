"""Judge many small cases with one wait for the card.

An output that equals the rounded fp64 result, NaN for NaN, is right under any bound. Any other goes to the oracle,
which alone can fail it.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain

import torch
from torch import Tensor

from .. import tally
from ..oracles.fusing import fused_by
from ..oracles.verdict import Verdict
from ..outcome import Kind, Outcome
from ..plan.fill import Fill
from ..plan.rounds import Ran
from ..plan.steering import Firsts
from ..properties.case import Case
from ..properties.lowering import lower
from ..properties.memory import Allocations, Guarded, start_inspecting
from ..properties.operands import Site, Stock
from .caller import HeldResults
from .examiner import Examiner
from .executor import Executor, damage_to
from .kernel import Early, Kernel
from .resource_errors import if_memory_allows

_MOST_CASES, _MOST_ELEMENTS = 64, 2**22  # for one wait
# Of operands with their guards, which are long beside long rows. A CPU has no wait, and gains from its caches.
_MOST_BYTES = {"cuda": 2**27, "cpu": 2**22}
_MOST_FAILURES = 4
# A fill is given up if the kernel refuses most of it, or compiles for so many of its cases.
_SPARE_REFUSALS, _MOST_SLOW_CALLS, _SLOW_SECONDS = 8, 12, 0.25
_OF_THE_CALL = ("launches", "compilations", "configs", "config", "fallback", "branches", "passed_by", "traced")


@dataclass
class _Call:
    case: Case
    operands: list[Guarded]
    allocations: Allocations
    outputs: list[Tensor] = field(default_factory=list)
    outcome: Outcome | None = None  # once it has been made
    seconds: float = 0.0

    @property
    def named(self) -> dict[str, Tensor]:
        return {operand.name: operand.tensor for operand in self.operands}


def run_batch(executor: Executor, fill: Fill) -> tally.Batch | Outcome:
    """An outcome, if the kernel has killed its CUDA context."""
    kernel, batch, slow, done = executor.kernel, tally.Batch(), 0, 0
    device = torch.device("cuda", 0) if executor.loaded.cards else torch.device("cpu")
    stock, firsts = Stock(device), Firsts()
    for cases in _chunks(fill, _MOST_BYTES[device.type]):
        calls: list[_Call] = []
        with if_memory_allows(), kernel.under_control(), fused_by(executor.fuser):
            made = [_built(case, kernel, device, stock) for case in cases]
            if crash := _make(made, kernel, device):
                return crash
            _judge([call for call in made if call.outputs], device)
            calls = made
        for at, call in enumerate(calls, done):
            assert call.outcome
            batch.passed += [at] * call.outcome.is_pass
            if call.outcome.is_pass and any(firsts.new_in(call.case, call.outcome)):
                batch.firsts.append(Ran(call.case, call.outcome))
            if not call.outcome.is_fault:
                tally.record(batch.counts, call.case, call.outcome)
            elif len(batch.failures) < _MOST_FAILURES:
                batch.failures.append(Ran(call.case, call.outcome))
        done += len(cases)
        slow += sum(call.seconds > _SLOW_SECONDS for call in calls)
        batch.stopped = len(batch.failures) >= _MOST_FAILURES
        if batch.stopped or slow >= _MOST_SLOW_CALLS or batch.counts.refused > batch.counts.passed + _SPARE_REFUSALS:
            break
    return batch


def _chunks(fill: Fill, most_bytes: int) -> Iterator[list[Case]]:
    """The first is short, in case the fill is to be given up."""
    chunk: list[Case] = []
    elements, size, most = 0, 0, _MOST_SLOW_CALLS
    for case in fill:
        if chunk and (len(chunk) >= most or elements + case.elements > _MOST_ELEMENTS or size > most_bytes):
            yield chunk
            chunk, elements, size, most = [], 0, 0, _MOST_CASES
        chunk.append(case)
        elements += case.elements
        size += sum(place.nbytes + 2 * place.guard_bytes for place in case.placements)
    yield from [chunk] if chunk else []


def _built(case: Case, kernel: Kernel, device: torch.device, stock: Stock) -> _Call:
    operands = Site(case, device, stock=stock).build(case)
    return _Call(case, operands, Allocations(device, with_guards=kernel.guards_allocations))


def _make(calls: list[_Call], kernel: Kernel, device: torch.device) -> Outcome | None:
    """Returns the crash, if there is one."""
    held = HeldResults()
    with kernel.watch.call():
        for call in calls:
            kernel.watch.reset()
            started = time.monotonic()
            try:
                call.outputs = next(kernel.calls(call.case, call.operands, call.allocations, device, held))
                outcome = Outcome(Kind.PASS, fallback=kernel.fallback(call.allocations))
            except Early as early:
                outcome = early.outcome
            except (Exception, SystemExit) as error:
                if crash := kernel.crash():
                    return crash
                outcome = kernel.blame(error, call.case, call.allocations)
            call.outcome, call.seconds = kernel.annotated(outcome), time.monotonic() - started
        return kernel.crash()


def _judge(calls: list[_Call], device: torch.device) -> None:
    if not calls:
        return
    any_damage = start_inspecting([x for call in calls for x in (*call.operands, *call.allocations.guarded)])
    pairs = [list(_beside_the_truth(call)) for call in calls]
    got, true = (torch.cat(side) for side in zip(*chain(*pairs), strict=True))
    sizes = [sum(len(part) for part, _ in own) for own in pairs]
    true = true.to(got.dtype) if got.dtype == torch.int32 else true.float().to(got.dtype)
    differs = (got != true) & ~(got.isnan() & true.isnan())
    marks = torch.stack([differs, (true != 0) & true.isfinite()]).cumsum(1, dtype=torch.int32)
    at_ends = marks[:, torch.tensor([end - 1 for end in accumulate(sizes)]).to(device, non_blocking=True)]
    counts = at_ends.diff(prepend=at_ends.new_zeros((2, 1))).tolist()
    damaged, failures = bool(any_damage()), 0
    for call, size, differing, nonzero in zip(calls, sizes, *counts, strict=True):
        assert call.outcome
        if found := damaged and start_inspecting([*call.operands, *call.allocations.guarded])():
            judged = damage_to(*found, call.operands)
        elif not differing:
            judged = Outcome(Kind.PASS, verdict=Verdict(exact=size, exact_nonzero=nonzero))
        elif failures < _MOST_FAILURES:
            judged = Examiner(call.case, call.named, device).examine([call.outputs])
        else:  # it is not told, since the batch has enough
            judged = Outcome(Kind.WRONG_VALUE)
        failures += judged.is_fault
        call.outcome = replace(judged, **{name: getattr(call.outcome, name) for name in _OF_THE_CALL})


def _beside_the_truth(call: _Call) -> Iterator[tuple[Tensor, Tensor]]:
    """Each specified part of its outputs, and the fp64 result there, both flat."""
    for output, parts in zip(call.outputs, lower(call.case, call.named), strict=True):
        for region, product in parts:
            yield output.detach()[region].reshape(-1), product.in_fp64().reshape(-1)
