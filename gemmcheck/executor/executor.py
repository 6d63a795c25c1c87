"""Run one case: build its operands, make its calls, inspect memory, and have the outputs judged."""

import gc
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import torch
import triton
from torch import Tensor
from triton.compiler.errors import CompilationError
from triton.runtime.errors import InterpreterError

from ..host.capacity import SMALL_BYTES
from ..oracles.fusing import fused_by, fuser_on
from ..outcome import ALLOCATION, PARTLY_RUN, RESIZED, UNDER_MPS, Kind, Outcome, Pulse
from ..patches.access_checks import check_accesses
from ..patches.interpreter import mend_copies, mend_interpreter, mend_narrow_floats
from ..patches.sampling import sample_programs
from ..properties.case import Case
from ..properties.limits import MAX_BYTES
from ..properties.memory.guards import Allocations, Damage, Guarded, start_inspecting
from ..properties.memory.operands import SMALL, Site
from ..properties.memory.stock import Stock
from ..properties.values.families import BOUNDED
from ..targets.hints import shapes_named_by
from ..targets.tables import Hint
from ..targets.target import Target
from .caller import HeldResults
from .examiner import UNREPEATABLE, Examiner, with_strays
from .expecting import Early
from .fusion.fuser import card_fuser
from .kernel import Kernel
from .resource_errors import OUT_OF_MEMORY, if_memory_allows, is_out_of_memory

_KEPT_ALLOCATIONS = 16
_USUAL_BYTES = 32  # to judge each element of a case; `Case.peak_bytes` allows for the most


@cache
def _prepare_interpreter() -> Any:
    mend_interpreter()
    return check_accesses()


class Executor:
    def __init__(
        self,
        target: Target,
        device: str,
        send: Callable[[Pulse], None],
        *,
        sanitized: bool = False,
        guards: bool = True,
    ) -> None:
        """Load the target. Raises ValueError if that fails or the device is broken."""
        probes: Any = _prepare_interpreter() if triton.knobs.runtime.interpret else (None, {}, [])
        self._allow, self._watched, self._strays = probes
        self._target, self._sanitized, self._on_gpu = target, sanitized, device == "cuda"
        self._kept: list[tuple[Guarded, weakref.ref[Tensor]]] = []
        self.kernel = Kernel(target, device, send, guards=guards and not sanitized)
        self.loaded = self.kernel.loaded
        # The harness's own kernels are kept from the sanitizer.
        self.fuser = card_fuser() if self._on_gpu and not sanitized else None
        self.stock = Stock(torch.device("cuda", 0) if self._on_gpu else torch.device("cpu"))
        self._uses_card = False  # from the first case that is not small

    def hints(self) -> list[list[Hint]]:
        return [*map(self._target.space.op.grouping.hinted, shapes_named_by(self.kernel.function))]

    def run(self, case: Case, measured: bool = False) -> Outcome:
        """`measured` asks for the accuracy of a pass on real values."""
        real = case.values in BOUNDED and not (case.empty or case.out_format.integer)
        self._measures = measured and real and not (case.vast or self._sanitized or case.spec.by_intervals)
        watch = self.kernel.watch
        if case.dtype not in ("fp32", "fp16"):  # the types of its arguments may have been looked up before
            watch.repairs |= {mend_narrow_floats.__name__}
        if case.vast or any(call.aliased for call in (*case.before, case)):
            watch.repairs |= {mend_copies.__name__}
        if case.spec.backward and self._runs_in_part(case):
            return Outcome(Kind.SKIP, "the interpreter would take too long over a huge case's backward")
        if reason := self.loaded.why_not(case.way):
            return Outcome(Kind.SKIP, reason)
        if case.fence and self.loaded.mps:
            return Outcome(Kind.SKIP, UNDER_MPS)
        if self._on_gpu and case.nbytes > MAX_BYTES:
            return Outcome(Kind.SKIP, f"on a GPU its operands would take over {MAX_BYTES >> 30} GiB")
        self._uses_card |= case.elements > SMALL
        with self.kernel.under_control(), self._room_for(case), fused_by(self.fuser if self._uses_card else None):
            outcome = self._check_or_skip(case)
        return self.kernel.annotated(outcome)

    @contextmanager
    def _room_for(self, case: Case) -> Iterator[None]:
        likely = min(case.peak_bytes, case.nbytes + _USUAL_BYTES * case.elements) if self._on_gpu else 0
        # Blocks that are cached for other sizes or streams may be of no use to this case, and would add to its peak.
        # It is slow to give them back and to allocate anew, so what decides is not the most that it might need.
        if likely and _reserved() + likely > SMALL_BYTES:
            self._release()
        ageings = _ageings()
        yield
        if case.vast or case.way.leaves_garbage:
            # To look through the oldest generation takes longer than most cases, and it may hold nothing of this one.
            gc.collect(1 if self._on_gpu and _ageings() == ageings else 2)
        if case.vast or (self._on_gpu and _reserved() > SMALL_BYTES):
            self._release()
        if case.vast and self._on_gpu and _reserved() > SMALL_BYTES:
            gc.collect()
            self._release()

    def _release(self) -> None:
        if self._on_gpu and not self.kernel.crash():
            self.stock.clear()  # a small tensor may hold a large segment
            try:
                torch.cuda.empty_cache()
            except RuntimeError:  # after a failed capture, which ends this process
                return

    def _check_or_skip(self, case: Case) -> Outcome:
        try:
            outcome = self._check(case)
        except Early as early:
            outcome = early.outcome
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            outcome = Outcome(Kind.SKIP, OUT_OF_MEMORY)
        self._watched.clear()
        if outcome.kind is Kind.SKIP:
            self._release()
        return outcome

    def _check(self, case: Case) -> Outcome:
        device = torch.device("cuda", case.way.card) if self._on_gpu else torch.device("cpu")
        site = Site(case, device, guarded=not self._sanitized)
        # A workspace that the kernel has kept from an earlier case still has its guards.
        self._kept = [pair for pair in self._kept if pair[1]() is not None][-_KEPT_ALLOCATIONS:]
        allocations = Allocations(
            device, with_guards=self.kernel.guards_allocations, positive=case.positive_poison, tell=self._watch_accesses
        )
        self._held, of_earlier = HeldResults(), None
        try:
            for at, earlier in enumerate(case.before):
                judged = replace(earlier, precision=case.precision)
                if (outcome := self._check_earlier(judged, site.build(earlier), allocations, device)).is_fault:
                    of_earlier = of_earlier or replace(outcome, earlier=replace(judged, before=case.before[:at]))
            outcome = self._check_calls(case, site.build(case), allocations, device, self._measures)
        finally:
            self._kept += [] if case.vast else allocations.lives()
            self._held = HeldResults()
        if of_earlier and not outcome.is_fault:
            return of_earlier
        return (
            replace(outcome, fallback=self.kernel.fallback(allocations))
            if outcome.is_pass and not case.empty
            else outcome
        )

    def _check_earlier(self, case: Case, operands: list[Guarded], allocations: Allocations, device: Any) -> Outcome:
        """The next call follows whatever comes of it, if the process can go on."""
        try:
            return self._check_calls(case, operands, allocations, device, measures=False)
        except Early as early:
            if early.outcome.is_fatal or early.outcome.where == RESIZED:
                raise
            return early.outcome

    def _check_calls(
        self, case: Case, operands: list[Guarded], allocations: Allocations, device: Any, measures: bool
    ) -> Outcome:
        on_host = (self._sanitized or (case.elements <= SMALL and not fuser_on(device))) and not case.spec.inputs
        where = torch.device("cpu") if on_host else device
        examiner = Examiner(case, {x.name: x.tensor for x in operands}, where, self.kernel.reference, measures=measures)
        self._held.copy()
        allocations.torch_multiplied = allocations.checked_itself = False
        kept = [guarded for guarded, _ in self._kept]
        self._watched.clear()
        self._strays.clear()
        for guarded in (*operands, *kept, *allocations.guarded):
            self._watch_accesses(guarded)

        calls, done = self.kernel.calls(case, operands, allocations, device, self._held), 0
        while done < case.count:
            count = min(case.at_once, case.count - done)
            with self._in_part(case) as stored:
                results, raised = self.kernel.make(calls, count)
            in_a_launch = isinstance(raised, CompilationError | InterpreterError) or "invalid grid" in str(raised)
            if stored and not in_a_launch and (raised or not stored[0]):
                return Outcome(Kind.SKIP, PARTLY_RUN)  # the host may have tripped over what is missing
            if raised is not None:
                return replace(self.kernel.blame(raised, case, allocations), call=done + len(results))
            allocated = [*kept, *allocations.guarded]
            first_damage = start_inspecting([*operands, *allocated])
            outcome = Outcome(Kind.SKIP, OUT_OF_MEMORY)
            with if_memory_allows():
                outcome = examiner.examine_part(results[0], stored[0]) if stored else examiner.examine(results)
            if found := first_damage():
                for each in allocated:  # the kernel may keep them, and the next case is not to blame
                    each.mend()
                return damage_to(*found, operands)
            outcome = examiner.upheld(outcome)
            if stored or outcome.kind is Kind.SKIP:
                return outcome
            done += count
            outcome = replace(outcome, elements=examiner.elements(results[0])) if self._target.against else outcome
            if outcome.is_fault:
                return replace(outcome, has_counters=allocations.poisoned_integers)
            if outcome.hazard and self._target.strict:
                return replace(outcome, kind=Kind.UNREPEATABLE, detail=UNREPEATABLE, hazard="")
        if overwritten := self._held.overwritten():
            return overwritten
        return with_strays(outcome, self._strays, [operand.name for operand in operands], self._target.strict)

    def _runs_in_part(self, case: Case) -> bool:
        return case.judged_in_part and self.kernel.interpreting

    @contextmanager
    def _in_part(self, case: Case) -> Iterator[list[set[tuple[int, int]]]]:
        def stop() -> None:
            raise Early(Outcome(Kind.SKIP, PARTLY_RUN))

        stored, undo = sample_programs(stop) if self._runs_in_part(case) else ([], lambda: None)
        try:
            yield stored
        finally:
            undo()

    def _watch_accesses(self, guarded: Guarded) -> None:
        if self._allow and guarded.inspected:
            self._allow(guarded.name, guarded.tensor, guarded.memory, guarded.writable)


def _reserved() -> int:
    """As `torch.cuda.memory_reserved`, which flattens and sorts a hundred other figures first."""
    figures = torch.cuda.memory_stats_as_nested_dict()
    return int(figures["reserved_bytes"]["all"]["current"]) if figures else 0


def _ageings() -> int:
    """How often objects have been moved to the collector's oldest generation."""
    return sum(generation["collections"] for generation in gc.get_stats()[1:])


def damage_to(guarded: Guarded, damage: Damage, operands: list[Guarded]) -> Outcome:
    kind = Kind.CHANGED_INPUT if damage.inside else Kind.STRAY_WRITE
    return Outcome(kind, damage.name if guarded in operands else ALLOCATION, damage.description)
