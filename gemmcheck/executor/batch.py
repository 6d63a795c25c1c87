"""Judge many small cases together, with two waits for the card: for the kernel, and for the verdicts."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from .. import tally
from ..oracles.fusing import fused_by
from ..oracles.matching import Pairs, start_matching
from ..outcome import Kind, Outcome
from ..plan.fills.fill import Fill
from ..plan.rounds import Ran
from ..plan.steering import Firsts
from ..plan.telling import is_telling
from ..properties.case import Case
from ..properties.memory.arena import Arena
from ..properties.memory.buffers import Room, rooms
from ..properties.memory.guards import Allocations, Guarded, runs_of, start_comparing, start_inspecting
from ..properties.outputs.lowering import lower
from ..tally import Batch
from .caller import HeldResults
from .examiner import Examiner
from .executor import Executor, damage_to
from .expecting import Early
from .kernel import Kernel
from .resource_errors import if_memory_allows

_MOST_CASES, _MOST_ELEMENTS = 64, 2**21  # in a chunk; of outputs, since they and their fp64 results are kept
# Of operands with their guards, which are long beside long rows. A CPU has no wait, and gains from its caches.
_MOST_BYTES = {"cuda": 2**27, "cpu": 2**22}
_MOST_FAILURES = 4
# A fill is given up if the kernel refuses most of it, or compiles for so many of its cases.
_SPARE_REFUSALS, _MOST_SLOW_CALLS, _SLOW_SECONDS = 8, 12, 0.25

_Chunk = dict[Case, dict[str, Room]]


@dataclass
class _Call:
    case: Case
    operands: list[Guarded]
    allocations: Allocations
    outputs: list[Tensor] = field(default_factory=list)
    seen: dict[str, Any] = field(default_factory=dict)  # fields of its outcome, if it has returned
    outcome: Outcome | None = None  # once it has raised, or been judged
    seconds: float = 0.0

    @property
    def named(self) -> dict[str, Tensor]:
        return {operand.name: operand.tensor for operand in self.operands}


class _Chunks:
    """Those of a fill. The next can be worked out ahead, in place of an idle wait for the card."""

    def __init__(self, fill: Fill, most_bytes: int) -> None:
        self._rest, self._next = _chunks(fill, most_bytes), _Chunk()

    def look_ahead(self) -> None:
        self._next = self._next or next(self._rest, {})

    def take(self) -> _Chunk:
        self.look_ahead()
        taken, self._next = self._next, {}
        return taken


def run_batch(executor: Executor, fill: Fill) -> Batch | Outcome:
    """An outcome, if the kernel has killed its CUDA context."""
    batch, firsts, slow, done = Batch(), Firsts(), 0, 0
    chunks = _Chunks(fill, _MOST_BYTES[executor.stock.device.type])
    while chunk := chunks.take():
        if isinstance(ran := _run(executor, chunk, chunks.look_ahead), Outcome):
            return ran
        for at, (case, outcome, seconds) in enumerate(ran, done):
            if outcome.is_pass:
                (batch.passed if is_telling(case, outcome) else batch.undecided).append(at)
                batch.firsts += [Ran(case, outcome)] if any(firsts.new_in(case, outcome)) else []
            batch.refused += [at] * (outcome.kind is Kind.REFUSAL)
            if not outcome.is_fault:
                tally.record(batch.counts, case, outcome)
            elif len(batch.failures) < _MOST_FAILURES:
                batch.failures.append(Ran(case, outcome))
            slow += seconds > _SLOW_SECONDS
        done += len(chunk)
        batch.stopped = len(batch.failures) >= _MOST_FAILURES
        if batch.stopped or slow >= _MOST_SLOW_CALLS or batch.counts.refused > batch.counts.passed + _SPARE_REFUSALS:
            break
    return batch


def _chunks(fill: Fill, most_bytes: int) -> Iterator[_Chunk]:
    """The first is short, in case the fill is to be given up."""
    chunk: _Chunk = {}
    elements, size, most = 0, 0, _MOST_SLOW_CALLS
    for case in fill:
        outputs = sum(map(math.prod, case.out_shapes))
        if chunk and (len(chunk) >= most or elements + outputs > _MOST_ELEMENTS or size > most_bytes):
            yield chunk
            chunk, elements, size, most = {}, 0, 0, _MOST_CASES
        chunk[case] = own = rooms(case)
        elements += outputs
        size += sum([room.size for room in own.values()])
    yield from [chunk] if chunk else []


def _run(
    executor: Executor, chunk: _Chunk, meanwhile: Callable[[], None]
) -> list[tuple[Case, Outcome, float]] | Outcome:
    """Each case with its outcome and its seconds, or none if memory runs out; or else the crash."""
    kernel, device = executor.kernel, executor.stock.device
    with if_memory_allows(), kernel.under_control(), fused_by(executor.fuser):
        arena = Arena(chunk, executor.stock)
        calls = [
            _Call(
                case,
                operands,
                Allocations(device, with_guards=kernel.guards_allocations, positive=case.positive_poison),
            )
            for case, operands in zip(chunk, arena.operands, strict=True)
        ]
        if crash := _make(calls, kernel, device):
            return crash
        _judge([call for call in calls if not call.outcome], arena, kernel, device, meanwhile)
        return [(call.case, call.outcome, call.seconds) for call in calls if call.outcome]
    return []


def _make(calls: list[_Call], kernel: Kernel, device: torch.device) -> Outcome | None:
    """Returns the crash, if there is one."""
    held = HeldResults()
    with kernel.watch.call():
        for call in calls:
            kernel.watch.reset()
            started = time.monotonic()
            try:
                call.outputs = next(kernel.calls(call.case, call.operands, call.allocations, device, held))
            except Early as early:
                call.outcome = kernel.annotated(early.outcome)
            except (Exception, SystemExit) as error:
                if crash := kernel.crash():
                    return crash
                call.outcome = kernel.annotated(kernel.blame(error, call.case, call.allocations))
            else:
                call.seen = kernel.reached() | {"fallback": kernel.fallback(call.allocations)}
            call.seconds = time.monotonic() - started
        return kernel.crash()


def _judge(
    calls: list[_Call], arena: Arena, kernel: Kernel, device: torch.device, meanwhile: Callable[[], None]
) -> None:
    if not calls:
        return
    one_by_one = calls[0].case.spec.by_intervals
    verdicts = (lambda: [None] * len(calls)) if one_by_one else start_matching([*map(_beside_the_truth, calls)])
    any_damage = start_comparing(chain(arena.runs(), runs_of(x for call in calls for x in call.allocations.guarded)))
    meanwhile()
    matched, damaged, failures = verdicts(), any_damage(), 0
    for call, verdict in zip(calls, matched, strict=True):
        if found := damaged and start_inspecting([*call.operands, *call.allocations.guarded])():
            call.outcome = replace(damage_to(*found, call.operands), **call.seen)
        elif verdict:
            call.outcome = Outcome(Kind.PASS, verdict=verdict, **call.seen)
        elif failures < _MOST_FAILURES:
            call.outcome = replace(_examined(call, kernel, device), **call.seen)
        else:  # it is not told, since the batch has enough
            call.outcome = Outcome(Kind.WRONG_VALUE, **call.seen)
        failures += call.outcome.is_fault


def _examined(call: _Call, kernel: Kernel, device: torch.device) -> Outcome:
    try:
        examiner = Examiner(call.case, call.named, device, kernel.reference)
        return examiner.upheld(examiner.examine([call.outputs]))
    except Early as early:
        return early.outcome


def _beside_the_truth(call: _Call) -> Pairs:
    return [
        (output[region] if region else output, product.in_fp64())
        for output, parts in zip(call.outputs, lower(call.case, call.named, in_fp64=True), strict=True)
        for region, product in parts
    ]
