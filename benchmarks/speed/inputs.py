"""A row's tensors, the calls that use them, and the verdict on a call's result."""

import math

import torch
from torch import Tensor

from gemmcheck.executor.examiner import Examiner, complaint_about
from gemmcheck.properties.layout import round_up
from gemmcheck.properties.memory.operands import arguments
from gemmcheck.properties.ops import Role

from .contestants import Bind, Call
from .rows import Row

_BETWEEN_USES = 150 * 10**6  # bytes that are touched before a call meets its weights again: three times Hopper's L2
_MOST_WEIGHTS = 128  # tensors, over all the copies
_ALIGNED = 512  # elements: each copy starts as a fresh tensor does


class Inputs:
    """Values are normal. With `exact` they are ±1, and scales 1 or 2, so that a right sum has no error at any K.

    With `rotate`, there are several sets of arguments, which differ in their weights alone.
    """

    def __init__(self, row: Row, device: torch.device, *, exact: bool = False, rotate: bool = True) -> None:
        self._row, self._device = row, device
        case, generator = row.case, torch.Generator(device).manual_seed(row.number)
        self._sets: list[dict[str, Tensor]] = [{} for _ in range(copies_of(row) if rotate else 1)]
        for operand, place in zip(case.operands, case.placements, strict=True):
            dtype, pitch = getattr(torch, case.torch_dtype(operand)), round_up(place.span, _ALIGNED)
            copies = len(self._sets) if operand.argument == "b" else 1
            if operand.role is Role.INDEX:
                flat = torch.tensor(case.index_values, dtype=dtype, device=device)
            else:
                flat = torch.empty(copies * pitch, dtype=dtype if dtype.itemsize > 1 else torch.bfloat16, device=device)
                flat = _filled(flat, operand.role, exact, generator).to(dtype)
            views = [flat.as_strided(place.shape, place.stride, i * pitch + place.offset) for i in range(copies)]
            for i, named in enumerate(self._sets):
                named[operand.name] = views[i % copies]

    def calls(self, bind: Bind) -> list[Call]:
        """One for each set of arguments."""
        return [bind(self._row, tuple(arguments(self._row.case, named).values())) for named in self._sets]

    def fault(self, call: Call, precision: tuple[str, ...] = ()) -> str:
        """What is wrong with the result of a call on the first set of arguments, if anything."""
        case, named = self._row.case.declaring(precision), self._sets[0]
        examiner = Examiner(case, named, self._device)
        if "out" in named:
            named["out"].fill_(math.nan)  # it may hold another call's result
        outputs = case.spec.grouping.as_list(call())
        if complaint := complaint_about(outputs, case, self._device):
            return complaint[1]
        outcome = examiner.examine([outputs])
        return outcome.detail.partition("\n")[0] if outcome.is_fault else ""


def copies_of(row: Row) -> int:
    """Of the weights, so that no call finds its own in L2. Tiny weights stay there even so, for every contestant."""
    case = row.case
    weights = [at.nbytes for x, at in zip(case.operands, case.placements, strict=True) if x.argument == "b"]
    wanted = 1 + math.ceil(max(_BETWEEN_USES - case.nbytes, 0) / sum(weights))
    return min(wanted, max(_MOST_WEIGHTS // len(weights), 8))


def _filled(flat: Tensor, role: Role, exact: bool, generator: torch.Generator) -> Tensor:
    if role is Role.SCALE:
        return flat.random_(1, 3, generator=generator) if exact else flat.uniform_(0.5, 1.5, generator=generator)
    flat.normal_(generator=generator)
    return flat.sign_() if exact else flat
