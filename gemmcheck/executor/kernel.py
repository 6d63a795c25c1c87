"""A target that is loaded in this process: call it, and say what it launched and whose its errors are."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import islice, repeat
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ..host import limits
from ..host.capacity import SMALL_BYTES
from ..host.device import is_under_mps, start_device
from ..outcome import RESIZED, TOO_MUCH_MEMORY, HarnessError, Kind, Loaded, NeedsAGpuError, Outcome, Pulse
from ..patches.lines import CALLBACKS, Lines
from ..patches.watch import Watch
from ..properties.case import Case
from ..properties.memory.guards import Allocations, Guarded
from ..properties.memory.named import Named
from ..properties.memory.operands import arguments, build
from ..properties.memory.tracing import uncompiled
from ..properties.moves.relatives import rival_of
from ..properties.ops import Role
from ..properties.outputs.gradients import gradients_of, incoming
from ..properties.outputs.results import differentiated
from ..properties.space import uses
from ..properties.ways import WAYS, streams
from ..targets.adapters import check_order
from ..targets.fingerprint import reaches_triton
from ..targets.module_use import use_of
from ..targets.modules import kernel_function, reference_function
from ..targets.target import Target
from .branches import branches, home_of, is_the_kernels
from .caller import HeldResults, changed_view
from .errors import classify, failure_of_the_harness, gist, missing_tool, needs_a_gpu
from .examiner import complaint_about
from .expecting import Early
from .frames import causes_of, text_of
from .global_state import GlobalState, is_flushing, replaced_ops
from .native_calls import NativeCalls
from .repeating import SteadyReference
from .resource_errors import OUT_OF_MEMORY, bytes_asked_for, full_disk_behind, is_out_of_memory
from .tuners import tuners_of


class Kernel:
    def __init__(self, target: Target, device: str, send: Callable[[Pulse], None], *, guards: bool) -> None:
        """Load the target. Raises ValueError if that fails or the device is broken."""
        machine = start_device(device)
        self._target, self._on_gpu = target, device == "cuda"
        self.guards_allocations, self.interpreting = guards, bool(triton.knobs.runtime.interpret)
        for callback in (*CALLBACKS, NativeCalls.note):
            uncompiled(callback)
        self.watch = Watch(send, Lines(is_the_kernels), unseen=streams.KERNELS)
        self.function, self._state = target.load(), GlobalState()
        self._callable, self.reference = self.function, None
        self._native, module = NativeCalls(), None
        if target.reference:
            reference = reference_function(given := target.reference.load())
            if target.op:
                self.reference = SteadyReference(reference, target.space)
                check_order(self.function, target.kernel.label, given, target.space.op)
            self._callable = kernel_function(self.function, given, reference)
            module = use_of(target.kernel, self.function, given, self._callable)
        self._home = home_of(self.function)
        self._is_torchs = target.kernel.label.startswith(("torch:", "torch.ops.aten.", "torch._C", "torch.nn."))
        self._tuners = tuners_of(target)
        self.loaded = Loaded(
            machine,
            target.unavailable.load()(device=device) if target.unavailable else None,
            cards=torch.cuda.device_count() if self._on_gpu else 0,
            capability=torch.cuda.get_device_capability() if self._on_gpu else (0, 0),
            pid=os.getpid(),
            mps=is_under_mps(device),
            module=module,
        )

    @contextmanager
    def under_control(self) -> Iterator[None]:
        """Its autotuners take the config of each case, and its global settings hold only during its calls."""
        self.watch.reset()
        with self._tuners.steered(), self._state.set_aside():
            yield
        if replaced := replaced_ops(self.loaded.machine["device"]):
            raise HarnessError(
                f"the kernel or its setup has replaced torch's own {', '.join(replaced[:3])}, and the oracle needs "
                "torch as it is. Call the library's function directly, or replace them only during the call"
            )

    def annotated(self, outcome: Outcome) -> Outcome:
        """With what has been seen since the watch was last reset."""
        watch = self.watch
        return replace(
            outcome,
            **self.reached(with_failed=outcome.is_fault),
            flushes=is_flushing(),
            specialisations=frozenset(watch.specialisations),
            compiled_otherwise=watch.compiled_otherwise,
            seconds=watch.seconds,
            repairs=watch.repairs,
            tuner=self._tuners.name,
        )

    def reached(self, *, with_failed: bool = False) -> dict[str, Any]:
        """The fields of an outcome that say what code has run since then."""
        watch, (configs, config) = self.watch, self._tuners.choice
        taken, passed_by = branches(watch.lines.hit, self._home)
        return {
            "branches": taken,
            "passed_by": passed_by,
            "traced": watch.lines.stopped,
            "launches": tuple(x for x in watch.launches.values() if with_failed or x not in watch.failed),
            "compilations": watch.compilations,
            "configs": configs,
            "config": config,
        }

    def calls(
        self, case: Case, operands: list[Guarded], allocations: Allocations, device: Any, held: HeldResults
    ) -> Iterator[list[Tensor]]:
        """Each call's outputs, without end. A call is made when its outputs are asked for."""
        way, mine = case.way.calls, {operand.name: operand.tensor for operand in operands}
        rivals = build(rival_of(case, self._target.space), device) if way else []
        own_outputs = [operand.name for operand in case.operands if operand.role is Role.OUTPUT]
        outs = {id(operand.tensor): operand for operand in (*operands, *rivals) if operand.name in own_outputs}
        accumulates = any(operand.accumulates for operand in case.operands) and (way or case.count > 1)
        initial = {key: out.tensor.clone() for key, out in outs.items()} if accumulates else {}
        watching = allocations if case.way.poisons_allocations else nullcontext()
        self._native.reset()
        native = self._native.watching if case.spec.is_function else nullcontext

        def call(named: Named) -> list[Tensor]:
            views = {name: held.view_of(tensor) for name, tensor in named.items()}
            given = arguments(case, views)
            leaves = [(given if x.described else views)[x.name].requires_grad_() for x in differentiated(case)]
            keywords = {name: given.pop(name) for name in case.spec.keywords}
            self._tuners.pin(case.config)
            self.watch.progress()
            with self._state.restored(), watching, np.errstate(all="ignore"), self.watch.lines.watching(), native():
                result = self._callable(*given.values(), **keywords)
                written = [named[name] for name in own_outputs]
                outputs = written or _outputs_in(result, case, device)
                gradients = _backward(case, outputs, views, leaves) if leaves else []
            outputs = [output.detach() for output in outputs] if leaves else outputs
            holds = not (way or written or case.vast or case.sampled)
            if fault := changed_view(views, named) or (holds and held.add(outputs, operands)):
                held.forget_views()
                raise Early(fault)
            if not way and case.count == 1:
                return [*outputs, *gradients]
            copies = [output.detach().clone() for output in (*outputs, *gradients)]
            for tensor in written:
                tensor.copy_(initial[id(tensor)]) if initial else outs[id(tensor)].poison()
            return copies

        return way(call, mine, {rival.name: rival.tensor for rival in rivals}) if way else map(call, repeat(mine))

    def make(self, calls: Iterator[list[Tensor]], count: int) -> tuple[list[list[Tensor]], BaseException | None]:
        """Make some calls and wait for them. Returns their outputs, and the error that cut them short."""
        results: list[list[Tensor]] = []
        raised = None
        with self.watch.call():
            try:
                results.extend(islice(calls, count))
            except (Exception, SystemExit, Early) as error:
                raised = error
            if any(str(raised) == way.refusal for way in WAYS.values()):
                raise Early(self._refused(raised))
            if crash := self.crash():
                raise Early(crash)
        if isinstance(raised, Early):
            raise Early(replace(raised.outcome, call=len(results)))
        if self.guards_allocations and "not resizable" in str(raised):
            self.guards_allocations = False
            raise Early(Outcome(Kind.SKIP, RESIZED))
        return results, raised

    def _refused(self, error: Any) -> Outcome:
        if is_out_of_memory(error):
            return Outcome(Kind.SKIP, OUT_OF_MEMORY, spoils=True)
        *_, cause = causes_of(error)
        kind = Kind.REFUSAL_IN_DOMAIN if self._target.total else Kind.REFUSAL
        return Outcome(kind, f"{error}: {gist(cause)}", text_of(cause), spoils=True)

    @cached_property
    def _has_triton(self) -> bool:
        return reaches_triton(self.function)

    def fallback(self, allocations: Allocations) -> str:
        if {*self.watch.launches.values()} - self.watch.failed or self._is_torchs:
            return ""
        if self.reference:  # torch may do a function's product, and a kernel of its own the rest
            if self._native.ran or (self._native.lent and not self._has_triton):
                return ""
            return "none of its Triton kernels was launched" if self._has_triton else "only torch's own ops ran"
        if allocations.torch_multiplied:
            return "torch's own ops did the product"
        return "none of its Triton kernels was launched" * self._has_triton

    def blame(self, error: BaseException, case: Case, allocations: Allocations) -> Outcome:
        """The outcome of a call that raised. Raises HarnessError if that is not the kernel's doing."""
        outcome = self._blame(error, case)
        # To find its own result wrong is no check of the arguments.
        return replace(outcome, kind=Kind.EXCEPTION) if allocations.checked_itself and outcome.is_refusal else outcome

    def _blame(self, error: BaseException, case: Case) -> Outcome:
        if is_out_of_memory(error):
            memory = torch.cuda.mem_get_info()[1] if isinstance(error, torch.OutOfMemoryError) and self._on_gpu else 0
            if case.peak_bytes <= SMALL_BYTES and bytes_asked_for(error) > (memory or limits.memory()):
                where = f"{type(error).__name__}: {TOO_MUCH_MEMORY}"
                return Outcome(Kind.EXCEPTION, where, f"{where}\n{classify(error, domain_declared=False).detail}")
            return Outcome(Kind.SKIP, OUT_OF_MEMORY)
        if full := full_disk_behind(error):
            raise HarnessError(f"the disk is full: {full}")
        if ours := failure_of_the_harness(error):
            raise HarnessError(f"gemmcheck's own code failed during the call:\n{ours}")
        if missing := missing_tool(error):
            raise HarnessError(f"this machine lacks something that the kernel needs ({missing})")
        if case.config is not None and self._tuners.would_pass_over(error):
            return Outcome(Kind.SKIP, "an autotune config does not compile or fit, so the tuner would pass it over")
        if not self._on_gpu and needs_a_gpu(error):
            how = "" if self.interpreting else "; set TRITON_INTERPRET=1 before importing Triton"
            raise NeedsAGpuError(f"the kernel cannot run without a GPU ({type(error).__name__}: {text_of(error)}){how}")
        # To refuse what is huge, aliased or on another card breaks no promise of a domain.
        promised = self._target.total or (self._target.space.promises and not uses(case))
        return classify(error, domain_declared=promised)

    def crash(self) -> Outcome | None:
        """Wait for every card in use. A crash, if a call has killed a CUDA context."""
        try:
            for card in range(min(self.loaded.cards, 2)):
                if card == 0 or torch.cuda.memory_reserved(card):
                    torch.cuda.synchronize(card)
        except RuntimeError as error:
            return Outcome(Kind.CRASH, gist(error), str(error).partition("\n")[0])
        return None


def _outputs_in(result: Any, case: Case, device: torch.device) -> list[Tensor]:
    """Those of a whole function are held against its reference's later."""
    if case.spec.is_function:
        return [each for each in tree_leaves(result) if isinstance(each, Tensor)]
    if complaint := complaint_about(outputs := case.spec.grouping.as_list(result), case, device):
        raise Early(Outcome(Kind.WRONG_RESULT, *complaint))
    return list(outputs)


def _backward(case: Case, outputs: list[Tensor], named: Named, leaves: list[Tensor]) -> list[Tensor]:
    given, real = incoming(case, named), [x for x in outputs if x.is_floating_point()]
    if [(x.shape, x.dtype) for x in real] != [(x.shape, x.dtype) for x in given]:  # which the examiner tells of
        return [torch.zeros_like(leaf) for leaf in leaves]
    if real and not case.empty and not any(x.requires_grad for x in real):
        raise Early(Outcome(Kind.WRONG_RESULT, "backward", "the result does not require grad, so it has no backward"))
    return gradients_of(outputs, given, leaves)
