"""Judge what the calls of one case returned."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from ..elements import Elements
from ..oracles.accuracy import by_torch, start_measuring
from ..oracles.assembly import assemble
from ..oracles.expectation import Expectation
from ..oracles.fetching import fetch
from ..oracles.intervals import Result
from ..oracles.judge import count, judge
from ..oracles.precision import DECLARATIONS
from ..oracles.verdict import Measured, Verdict
from ..outcome import ALLOCATION, PARTLY_RUN, Kind, Outcome
from ..properties.case import Case
from ..properties.memory.guards import has_poison
from ..properties.outputs.results import result_name
from ..properties.outputs.windows import Window, is_whole, windows
from ..properties.values.families import SIMPLE
from .caller import bits_of
from .expecting import as_judged, by_reference, complaint_about_each, name_of, with_a_dimension
from .locate import locate
from .reference_skips import UNSTEADY
from .repeating import SteadyReference
from .resource_errors import if_memory_allows

UNREPEATABLE = "two calls with the same operands gave different results, both within the bound"


class Examiner:
    """Make it before the calls, and trust it only if they left the operands unchanged. It works on `device`.

    With `measures`, a pass has the accuracy of the first call, and of torch on the same operands and device.
    """

    def __init__(
        self,
        case: Case,
        operands: Mapping[str, Tensor],
        device: torch.device,
        reference: SteadyReference | None = None,
        *,
        measures: bool = False,
    ) -> None:
        self._case, self._device, self._measures = case, device, measures
        self._home = next((x.device for x in operands.values()), device)
        self._named = dict(zip(operands, self._brought([*operands.values()])[0], strict=True))
        self._reference, self._whole = reference, bool(case.spec.inputs)
        if reference:
            reference.before(case, device)
        self._windows = [] if self._whole else windows(case, self._named)
        # The gradients of a preset are not judged where only parts of its output are.
        self._results = (
            self._by_reference(case.precision) if self._whole or (case.spec.backward and is_whole(case)) else []
        )
        for at, (_, expected) in list(enumerate(self._results))[0 if self._whole else len(case.out_shapes) :]:
            shape = tuple(expected.reference.shape) or (1,)
            self._windows.append(Window(at, (0,) * len(shape), shape, None))
        self._expected = [self._expect(window, case.precision) for window in self._windows]
        self._first: list[Tensor] = []
        self._passed = Outcome(Kind.PASS)
        self._calls = 0

    def examine(self, results: list[list[Tensor]]) -> Outcome:
        """The outcome so far, given the outputs of some more calls. Those equal to the first need no judging."""
        before, self._calls = self._calls, self._calls + len(results)
        for outputs in results if self._whole else ():
            if complaint := complaint_about_each(self._case, outputs, self._results, self._home):
                return complaint
        parts = [self._parts(outputs) for outputs in results]
        *parts, torchs = self._brought(*parts, self._by_torch(parts[0]) if self._measures and not before else [])
        # All is started before the judge waits for the card, so that nothing else has to.
        accuracy = self._start_measuring(parts[0], torchs)
        self._first = self._first if before else parts[0]
        differ = self._start_comparing(parts)
        if not before:
            self._passed = self._judge(parts[0])
            if not self._passed.is_pass:
                return self._passed
            self._passed = replace(self._passed, accuracy=accuracy())
        for call, (each, differs) in enumerate(zip(parts, differ(), strict=True), before):
            if differs and not (outcome := self._judge(each)).is_pass:
                return replace(outcome, call=call)
            if differs and not self._passed.hazard:
                self._passed = replace(self._passed, hazard=UNREPEATABLE, call=call)
        return self._passed

    def examine_part(self, outputs: list[Tensor], stored: set[tuple[int, int]]) -> Outcome:
        """Judge the elements that still hold what a few programs stored, given as addresses with their bits."""
        for i, (window, expected) in enumerate(zip(self._windows, self._expected, strict=True)):
            got = window.of(outputs).detach()
            at = torch.tensor(got.data_ptr())
            for size, stride in zip(got.shape, got.stride(), strict=True):
                at = at[..., None] + torch.arange(size) * stride * got.itemsize
            pairs = zip(at.flatten().tolist(), bits_of(got).flatten().tolist(), strict=True)
            final = torch.tensor([pair in stored for pair in pairs], dtype=torch.bool).view(got.shape)
            self._expected[i] = expected._replace(specified=expected.specified & final)
        outcome = self._judge(self._parts(outputs))
        return replace(outcome, accepted_by=(), place="") if outcome.is_fault else Outcome(Kind.SKIP, PARTLY_RUN)

    def upheld(self, outcome: Outcome) -> Outcome:
        """That outcome, unless the reference is to blame for it. Only for operands that are known to be unchanged."""
        if (
            outcome.is_fault
            and self._reference
            and not self._reference.stands_by(self._case, self._named, self._results)
        ):
            return Outcome(Kind.SKIP, UNSTEADY)
        return outcome

    def elements(self, outputs: list[Tensor]) -> Elements:
        flat = [torch.zeros((2, 0), dtype=torch.float64)]
        for part, expected in zip(self._parts(outputs), self._expected, strict=True):
            got = part.to(self._device).double()
            flat.append(torch.stack([got[expected.specified], expected.reference[expected.specified]]).cpu())
        return Elements(*torch.cat(flat, 1).numpy())

    def _expect(self, window: Window, precision: tuple[str, ...]) -> Expectation:
        if window.parts is None:
            results = self._results if precision == self._case.precision else self._by_reference(precision)
            return with_a_dimension(results[window.output].expected)
        return assemble(window.shape, self._device, window.parts, precision, self._case.out_format)

    def _by_reference(self, precision: tuple[str, ...]) -> list[Result]:
        return by_reference(self._case, self._named, self._reference.function if self._reference else None, precision)

    def _parts(self, outputs: list[Tensor]) -> list[Tensor]:
        """One for each window."""
        return [window.of([*map(as_judged, outputs)] if self._whole else outputs).detach() for window in self._windows]

    def _brought(self, *lists: list[Tensor]) -> list[list[Tensor]]:
        """To the device, for one wait at most."""
        moved = iter(fetch(chain(*lists))() if self._device.type == "cpu" else chain(*lists))
        return [[next(moved) for _ in each] for each in lists]

    def _by_torch(self, parts: list[Tensor]) -> list[Tensor]:
        with if_memory_allows():
            others = [torch.zeros(got.shape, dtype=got.dtype, device=got.device) for got in parts]
            for window, other in zip(self._windows, others, strict=True):
                for region, product in window.parts or ():
                    other[region] = by_torch(product, other.dtype, other.device)
            return others
        return []

    def _start_measuring(
        self, parts: list[Tensor], torchs: list[Tensor]
    ) -> Callable[[], tuple[Measured, Measured | None] | None]:
        if torchs:
            with if_memory_allows():
                ours, theirs = (start_measuring([*zip(x, self._expected, strict=True)]) for x in (parts, torchs))
                return lambda: (own, theirs()) if (own := ours()) else None
        return lambda: None

    def _judge(self, parts: list[Tensor]) -> Outcome:
        case, total = self._case, Verdict()
        pairs = list(zip(parts, self._expected, strict=True))
        if least := case.spec.stages and case.spec.stages.negligible:
            pairs = [(got.masked_fill((own.reference == 0) & (got.abs() < least), 0), own) for got, own in pairs]
        dtypes = dict.fromkeys(x.dtype for x in parts if len(parts) > 1)  # each takes one wait
        together = [count([x for x in pairs if x[0].dtype == dtype]) for dtype in dtypes]
        if together and not any(wrong for wrong, _ in together):
            return Outcome(Kind.PASS, verdict=sum((verdict for _, verdict in together), total))
        for window, (got, expected) in zip(self._windows, pairs, strict=True):
            verdict = judge(got, expected)
            if mismatch := verdict.mismatch:
                moved = mismatch.moved(window.origin, result_name(case, window.output))
                verdict = replace(verdict, mismatch=moved)
                name = case.spec.grouping.spelling.name.format(window.output)
                name = name_of(case, window.output, len(self._results)) if window.parts is None else name
                wrong = Outcome(
                    Kind.WRONG_VALUE,
                    detail=(f"in {name}, " if name else "") + verdict.explain(),
                    verdict=verdict,
                    output=window.output,
                    unwritten=has_poison(got, (element.index for element in mismatch.first)),
                )
                with if_memory_allows():
                    wrong = replace(wrong, place=locate(case, window, got, mismatch))
                    wrong = replace(wrong, accepted_by=self._accepting(window, got))
                return wrong
            total += verdict
        return Outcome(Kind.PASS, verdict=total)

    def _accepting(self, window: Window, got: Tensor) -> tuple[str, ...]:
        """The further declarations under which it would pass. Bare sums of ±1 are never a matter of precision."""
        case, declared = self._case, self._case.precision
        scaled, adds = case.spec.scaled, window.parts is not None and not {"c", "bias"}.isdisjoint(case.spec.arguments)
        idle = {*declared, *["tf32"] * ("fp32" not in (case.dtype, case.b_dtype)), *["bias_after_cast"] * (not adds)}
        quantised = bool(case.spec.stages and not case.spec.stages.first.is_plain)
        has_fp8 = quantised or any(case.format(x).fp8 for x in case.operands if not x.is_listed)
        idle |= {*["fast_fp8"] * (not has_fp8), *["divided_scales"] * (not scaled)}
        idle |= {*["dequantised_16bit"] * (not (scaled or quantised))}
        if case.values in SIMPLE and not (scaled or adds or window.parts is None):
            return ()

        def accepts(*names: str) -> bool:
            return not count([(got, self._expect(window, (*declared, *names)))])[0]

        others = [name for name in DECLARATIONS if name not in idle]
        # Each run of a reference is dear, and most wrong results are past all the declarations together.
        hopeless = window.parts is None and len(others) > 1 and not accepts(*others)
        return () if hopeless else tuple(filter(accepts, others))

    def _start_comparing(self, calls: list[list[Tensor]]) -> Callable[[], list[bool]]:
        """Whether each call differs from the first, in the bits of a specified element."""
        if self._case.count == 1 or not self._windows:
            return lambda: [False] * len(calls)
        flags = [
            ((bits_of(torch.stack(parts)) != bits_of(first)) & expected.specified).flatten(1).any(1)
            for first, expected, *parts in zip(self._first, self._expected, *calls, strict=True)
        ]
        fetched = fetch([torch.stack(flags).any(0)])
        return lambda: fetched()[0].tolist()


def complaint_about(outputs: object, case: Case, device: torch.device) -> tuple[str, str] | None:
    """What is wrong with the kind of result, in a word and in a sentence."""
    if not isinstance(outputs, list | tuple):
        return "type", f"the kernel returned {type(outputs).__name__}, but should return a list"
    if len(outputs) != len(case.out_shapes):
        return "count", f"the kernel returned {len(outputs)} outputs, but should return {len(case.out_shapes)}"
    for output, shape in zip(outputs, case.out_shapes, strict=True):
        if not isinstance(output, Tensor):
            return "type", f"the kernel returned {type(output).__name__}, but should return a tensor"
        for what, got, wanted in (
            ("shape", list(output.shape), list(shape)),
            ("dtype", output.dtype, getattr(torch, case.out_format.torch_name)),
            ("device", output.device, device),
        ):
            if got != wanted:
                return what, f"the output's {what} is {got}, but should be {wanted}"
    return None


def with_strays(passed: Outcome, strays: list[tuple[str, Any, int]], operands: list[str], strict: bool) -> Outcome:
    """Add what the interpreter saw that left no trace in the result. `check_accesses` describes `strays`."""
    if not strays:
        return passed
    what, name, number = max(strays, key=lambda stray: ("hint", "read", "write").index(stray[0]))
    where = name if name in operands else ALLOCATION
    element = f"the element at offset {number} from the start of {name}"
    if what == "write":
        return Outcome(Kind.STRAY_WRITE, where, f"a write to {element}, which it may not write", seen_exactly=True)
    if what == "read":
        place = f"outside {where.rstrip('0123456789')}" if name else "of unmapped memory"
        hazard = f"a read {place}, whose value is not used"
        detail = f"a read of {element}, which is not part of it" if name else hazard
        return Outcome(Kind.STRAY_READ, where, detail, seen_exactly=True) if strict else replace(passed, hazard=hazard)
    untrue = f"tl.multiple_of promises a multiple of {name} that is none"
    if strict:
        return Outcome(Kind.FALSE_HINT, "", f"{untrue}: the remainder is {number}", seen_exactly=True)
    return replace(passed, hazard=untrue)
