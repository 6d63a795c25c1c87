"""Run one case: build its operands, make its calls, inspect memory, and have the outputs judged."""

import gc
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from itertools import islice, repeat
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor
from triton.runtime.errors import InterpreterError

from ..host import limits
from ..host.device import is_under_mps, start_device
from ..host.turns import SMALL_BYTES, turn
from ..oracles.fusing import fused_by, fuser_on
from ..outcome import ALLOCATION, PARTLY_RUN, RESIZED, UNDER_MPS, HarnessError, Kind, Loaded, Outcome, Pulse
from ..patches.access_checks import check_accesses, sample_programs
from ..patches.autotuners import steer_autotuners
from ..patches.interpreter import mend_copies, mend_interpreter, mend_narrow_floats
from ..patches.watch import Watch
from ..properties.case import MAX_BYTES, Case
from ..properties.memory import Allocations, Guarded, start_inspecting
from ..properties.operands import SMALL, Site, arguments, build
from ..properties.ops import Role
from ..properties.relatives import rival_of
from ..properties.space import uses
from ..properties.values.families import BOUNDED
from ..targets.fingerprint import reaches_triton
from ..targets.hints import shapes_named_by
from ..targets.tables import Hint
from ..targets.target import Target
from . import ways
from .caller import HeldResults, changed_view
from .errors import classify, does_not_fit, failure_of_the_harness, gist, missing_tool, needs_a_gpu
from .examiner import UNREPEATABLE, Examiner, complaint_about, with_strays
from .frames import causes_of, text_of
from .fusion.fuser import card_fuser
from .global_state import GlobalState, is_flushing, replaced_ops
from .resource_errors import OUT_OF_MEMORY, bytes_asked_for, full_disk_behind, if_memory_allows, is_out_of_memory

_KEPT_ALLOCATIONS = 16
_USUAL_BYTES = 32  # to judge each element of a case; `Case.peak_bytes` allows for the most


class _Early(BaseException):
    """Ends a case from inside a call."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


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
        machine = start_device(device)
        self._interpreting = bool(triton.knobs.runtime.interpret)
        probes: Any = _prepare_interpreter() if self._interpreting else (None, {}, [])
        self._allow, self._watched, self._strays = probes
        self._target, self._sanitized = target, sanitized
        self._guards_allocations = guards and not sanitized
        self._on_gpu = device == "cuda"
        self._kept: list[tuple[Guarded, weakref.ref[Tensor]]] = []
        self._watch = Watch(send, unseen=(ways.hold_up, ways.late_copy))
        # The harness's own kernels are kept from the sanitizer.
        self._fuser = card_fuser() if self._on_gpu and not sanitized else None
        self._uses_card = False  # from the first case that is not small
        self._kernel, self._state = target.load(), GlobalState()
        self._has_triton = reaches_triton(self._kernel)
        self._is_torchs = target.kernel.label.startswith(("torch:", "torch.ops.aten.", "torch._C", "torch.nn."))
        self.loaded = Loaded(
            machine,
            target.unavailable.load()(device=device) if target.unavailable else None,
            cards=torch.cuda.device_count() if self._on_gpu else 0,
            capability=torch.cuda.get_device_capability() if self._on_gpu else (0, 0),
            pid=os.getpid(),
            mps=is_under_mps(device),
        )

    def hints(self) -> list[list[Hint]]:
        return shapes_named_by(self._kernel)

    def run(self, case: Case, measured: bool = False) -> Outcome:
        """`measured` asks for the accuracy of a pass on real values."""
        real = case.values in BOUNDED and not (case.empty or case.out_format.integer)
        self._measures = measured and real and not (case.vast or self._sanitized)
        watch = self._watch
        watch.reset()
        if case.dtype not in ("fp32", "fp16"):  # the types of its arguments may have been looked up before
            watch.repairs |= {mend_narrow_floats.__name__}
        if case.vast or any(call.aliased for call in (*case.before, case)):
            watch.repairs |= {mend_copies.__name__}
        if reason := self.loaded.why_not(case.calls):
            return Outcome(Kind.SKIP, reason)
        if case.fence and self.loaded.mps:
            return Outcome(Kind.SKIP, UNDER_MPS)
        if self._on_gpu and case.nbytes > MAX_BYTES:
            return Outcome(Kind.SKIP, f"on a GPU its operands would take over {MAX_BYTES >> 30} GiB")
        self._pinned: list[int | None] = [None]
        taken, undo = steer_autotuners(self._pinned)
        self._uses_card |= case.elements > SMALL
        try:
            with self._state.set_aside(), self._room_for(case), fused_by(self._fuser if self._uses_card else None):
                outcome = self._check_or_skip(case)
        finally:
            undo()
        if replaced := replaced_ops(self.loaded.machine["device"]):
            raise HarnessError(
                f"the kernel or its setup has replaced torch's own {', '.join(replaced[:3])}, and the oracle needs "
                "torch as it is. Call the library's function directly, or replace them only during the call"
            )
        tuner = max(taken, key=lambda tuner: len(tuner.configs), default=None)
        return replace(
            outcome,
            launches=tuple(x for x in watch.launches.values() if outcome.is_fault or x not in watch.failed),
            flushes=is_flushing(),
            compilations=watch.compilations,
            cold=watch.cold,
            seconds=watch.seconds,
            repairs=watch.repairs,
            configs=len(tuner.configs) if tuner else 0,
            config=taken.get(tuner, 0),
        )

    @contextmanager
    def _room_for(self, case: Case) -> Iterator[None]:
        needed = case.peak_bytes if self._on_gpu else 0
        likely = min(needed, case.nbytes + _USUAL_BYTES * case.elements)
        # Blocks that are cached for other sizes or streams may be of no use to this case, and would add to its peak.
        # It is slow to give them back and to allocate anew, so what decides is not the most that it might need.
        if likely and torch.cuda.memory_reserved() + likely > SMALL_BYTES:
            self._release()
        with ExitStack() as stack:
            if needed > SMALL_BYTES:
                card = torch.cuda.get_device_properties(int(case.calls == "other_device"))
                stack.enter_context(turn(str(card.uuid), card.total_memory, needed))
            yield
            if case.vast or case.calls == "graph":
                gc.collect()
            if case.vast or (self._on_gpu and torch.cuda.memory_reserved() > SMALL_BYTES):
                self._release()

    def _release(self) -> None:
        if self._on_gpu and not self._crash():
            try:
                torch.cuda.empty_cache()
            except RuntimeError:  # after a failed capture, which ends this process
                return

    def _check_or_skip(self, case: Case) -> Outcome:
        try:
            outcome = self._check(case)
        except _Early as early:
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
        device = torch.device("cuda", int(case.calls == "other_device")) if self._on_gpu else torch.device("cpu")
        site = Site(case, device, guarded=not self._sanitized)
        # A workspace that the kernel has kept from an earlier case still has its guards.
        self._kept = [pair for pair in self._kept if pair[1]() is not None][-_KEPT_ALLOCATIONS:]
        allocations = Allocations(device, with_guards=self._guards_allocations, tell=self._watch_accesses)
        self._held, of_earlier = HeldResults(), None
        self._views: dict[int, tuple[Tensor, Tensor]] = {}
        try:
            for at, earlier in enumerate(case.before):
                judged = replace(earlier, precision=case.precision)
                if (outcome := self._check_earlier(judged, site.build(earlier), allocations, device)).is_fault:
                    of_earlier = of_earlier or replace(outcome, earlier=replace(judged, before=case.before[:at]))
            outcome = self._check_calls(case, site.build(case), allocations, device, self._measures)
        finally:
            self._kept += [] if case.vast else allocations.lives()
            self._held, self._views = HeldResults(), {}
        if of_earlier and not outcome.is_fault:
            return of_earlier
        return replace(outcome, fallback=self._fallback(allocations)) if outcome.is_pass and not case.empty else outcome

    def _fallback(self, allocations: Allocations) -> str:
        if {*self._watch.launches.values()} - self._watch.failed or self._is_torchs:
            return ""
        if allocations.torch_multiplied:
            return "torch's own ops did the product"
        return "none of its Triton kernels was launched" * self._has_triton

    def _check_earlier(self, case: Case, operands: list[Guarded], allocations: Allocations, device: Any) -> Outcome:
        """The next call follows whatever comes of it, if the process can go on."""
        try:
            return self._check_calls(case, operands, allocations, device, measures=False)
        except _Early as early:
            if early.outcome.is_fatal or early.outcome.where == RESIZED:
                raise
            return early.outcome

    def _check_calls(
        self, case: Case, operands: list[Guarded], allocations: Allocations, device: Any, measures: bool
    ) -> Outcome:
        on_host = self._sanitized or (case.elements <= SMALL and not fuser_on(device))
        where = torch.device("cpu") if on_host else device
        examiner = Examiner(case, {x.name: x.tensor for x in operands}, where, measures=measures)
        self._held.copy()
        allocations.torch_multiplied = allocations.checked_itself = False
        kept = [guarded for guarded, _ in self._kept]
        self._watched.clear()
        self._strays.clear()
        for guarded in (*operands, *kept, *allocations.guarded):
            self._watch_accesses(guarded)

        calls, done = self._calls(case, operands, allocations, device), 0
        while done < case.count:
            count = min(case.at_once, case.count - done)
            with self._in_part(case) as stored:
                results, raised = self._make(calls, count)
            if stored and raised and not isinstance(raised, InterpreterError) and "invalid grid" not in str(raised):
                return Outcome(Kind.SKIP, PARTLY_RUN)  # the host may have tripped over what is missing
            if raised is not None:
                outcome = replace(self._blame(raised, case), call=done + len(results))
                # To find its own result wrong is no check of the arguments.
                return (
                    replace(outcome, kind=Kind.EXCEPTION)
                    if allocations.checked_itself and outcome.is_refusal
                    else outcome
                )
            allocated = [*kept, *allocations.guarded]
            first_damage = start_inspecting([*operands, *allocated])
            outcome = Outcome(Kind.SKIP, OUT_OF_MEMORY)
            with if_memory_allows():
                outcome = examiner.examine_part(results[0], stored[0]) if stored else examiner.examine(results)
            if found := first_damage():
                guarded, damage = found
                kind = Kind.CHANGED_INPUT if damage.inside else Kind.STRAY_WRITE
                for each in allocated:  # the kernel may keep them, and the next case is not to blame
                    each.mend()
                return Outcome(kind, damage.name if guarded in operands else ALLOCATION, damage.description)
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

    def _calls(
        self, case: Case, operands: list[Guarded], allocations: Allocations, device: Any
    ) -> Iterator[list[Tensor]]:
        """Each call's outputs, without end. A call is made when its outputs are asked for."""
        way, mine = ways.WAYS.get(case.calls), {operand.name: operand.tensor for operand in operands}
        rivals = build(rival_of(case), device) if way else []
        own_outputs = [operand.name for operand in case.operands if operand.role is Role.OUTPUT]
        outs = {id(operand.tensor): operand for operand in (*operands, *rivals) if operand.name in own_outputs}
        # Poisoning a new tensor is a launch, and nothing may come between a producer and the kernel.
        watching = nullcontext() if case.calls == "producer" else allocations

        def call(named: ways.Named) -> list[Tensor]:
            views = {name: self._view_of(tensor) for name, tensor in named.items()}
            given = arguments(case, views)
            keywords = {name: given.pop(name) for name in case.spec.keywords}
            self._pinned[0] = case.config
            self._watch.progress()
            with self._state.restored(), watching, np.errstate(all="ignore"):
                result = self._kernel(*given.values(), **keywords)
            written = [named[name] for name in own_outputs]
            outputs: Any = written if "out" in case.spec.arguments else case.spec.grouping.as_list(result)
            if complaint := complaint_about(outputs, case, device):
                raise _Early(Outcome(Kind.WRONG_RESULT, *complaint))
            holds = not (way or written or case.vast or case.sampled)
            if fault := changed_view(views, named) or (holds and self._held.add(outputs, operands)):
                self._views.clear()
                raise _Early(fault)
            if not way and case.count == 1:
                return list(outputs)
            copies = [output.detach().clone() for output in outputs]
            for tensor in written:
                outs[id(tensor)].poison()
            return copies

        return way(call, mine, {rival.name: rival.tensor for rival in rivals}) if way else map(call, repeat(mine))

    def _view_of(self, tensor: Tensor) -> Tensor:
        """What the kernel gets in its place, the same object each time. The original stays to compare that with."""
        if id(tensor) not in self._views:
            self._views[id(tensor)] = tensor, tensor.detach()
        return self._views[id(tensor)][1]

    def _make(self, calls: Iterator[list[Tensor]], count: int) -> tuple[list[list[Tensor]], BaseException | None]:
        """Make some calls and wait for them. Returns their outputs, and the error that cut them short."""
        results: list[list[Tensor]] = []
        raised = None
        with self._watch.call():
            try:
                results.extend(islice(calls, count))
            except (Exception, SystemExit, _Early) as error:
                raised = error
            if str(raised) == ways.NOT_CAPTURED:
                raise _Early(self._not_captured(raised))
            if crash := self._crash():
                raise _Early(crash)
        if isinstance(raised, _Early):
            raise _Early(replace(raised.outcome, call=len(results)))
        if self._guards_allocations and "not resizable" in str(raised):
            self._guards_allocations = False
            raise _Early(Outcome(Kind.SKIP, RESIZED))
        return results, raised

    def _not_captured(self, error: Any) -> Outcome:
        if is_out_of_memory(error):
            return Outcome(Kind.SKIP, OUT_OF_MEMORY, spoils=True)
        *_, cause = causes_of(error)
        kind = Kind.REFUSAL_IN_DOMAIN if self._target.total else Kind.REFUSAL
        return Outcome(kind, f"{ways.NOT_CAPTURED}: {gist(cause)}", text_of(cause), spoils=True)

    @contextmanager
    def _in_part(self, case: Case) -> Iterator[list[set[tuple[int, int]]]]:
        def stop() -> None:
            raise _Early(Outcome(Kind.SKIP, PARTLY_RUN))

        stored, undo = sample_programs(stop) if case.sampled and self._interpreting else ([], lambda: None)
        try:
            yield stored
        finally:
            undo()

    def _watch_accesses(self, guarded: Guarded) -> None:
        if self._allow and guarded.inspected:
            self._allow(guarded.name, guarded.tensor, guarded.memory, guarded.writable)

    def _blame(self, error: BaseException, case: Case) -> Outcome:
        if is_out_of_memory(error):
            memory = torch.cuda.mem_get_info()[1] if isinstance(error, torch.OutOfMemoryError) and self._on_gpu else 0
            if case.peak_bytes <= SMALL_BYTES and bytes_asked_for(error) > (memory or limits.memory()):
                where = f"{type(error).__name__}: it asks for more memory than the machine has"
                return Outcome(Kind.EXCEPTION, where, f"{where}\n{classify(error, domain_declared=False).detail}")
            return Outcome(Kind.SKIP, OUT_OF_MEMORY)
        if full := full_disk_behind(error):
            raise HarnessError(f"the disk is full: {full}")
        if ours := failure_of_the_harness(error):
            raise HarnessError(f"gemmcheck's own code failed during the call:\n{ours}")
        if missing := missing_tool(error):
            raise HarnessError(f"this machine lacks something that the kernel needs ({missing})")
        if case.config is not None and does_not_fit(error):
            return Outcome(Kind.SKIP, "an autotune config does not compile or fit, so the tuner would pass it over")
        if not self._on_gpu and needs_a_gpu(error):
            how = "" if self._interpreting else "; set TRITON_INTERPRET=1 before importing Triton"
            raise HarnessError(f"the kernel cannot run without a GPU ({type(error).__name__}: {error}){how}")
        # To refuse what is huge, aliased or on another card breaks no promise of a domain.
        promised = self._target.total or (self._target.space.promises and not uses(case))
        return classify(error, domain_declared=promised)

    def _crash(self) -> Outcome | None:
        """Wait for every card in use. A crash, if a call has killed a CUDA context."""
        try:
            for card in range(min(self.loaded.cards, 2)):
                if card == 0 or torch.cuda.memory_reserved(card):
                    torch.cuda.synchronize(card)
        except RuntimeError as error:
            return Outcome(Kind.CRASH, gist(error), str(error).partition("\n")[0])
        return None
