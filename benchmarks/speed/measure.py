"""Time one shape. Each kernel's result is judged first, since a wrong one may be quick."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gemmcheck.executor.errors import gist
from gemmcheck.executor.examiner import Examiner, complaint_about
from gemmcheck.properties.case import Case
from gemmcheck.properties.operands import arguments
from gemmcheck.properties.ops import Role

from .contestants import Bind, Call
from .rows import Shape
from .timing import Clock, Replay

_ROTATED_BYTES = 400 * 10**6  # of weights, so that no call finds its own in L2
_MOST_COPIES = 256


@dataclass
class Timed:
    """By contestant, but for the first three."""

    shape: Shape
    flops: int
    bytes: int  # each operand read once, and the output written once
    seconds: dict[str, float] = field(default_factory=dict)
    host_seconds: dict[str, float] = field(default_factory=dict)
    wrong: dict[str, str] = field(default_factory=dict)  # timed, but outside the default bound
    failed: dict[str, str] = field(default_factory=dict)  # not timed


def measure(shape: Shape, pdl: bool, contestants: Mapping[str, Bind], clock: Clock) -> Timed:
    case = shape.case()
    copies = _rotation(case, clock)
    unread = sum(tensor.nbytes for name, tensor in copies[0].items() if name.startswith("c"))  # beta is 0
    timed = Timed(shape, 2 * case.batch * sum(map(math.prod, case.products)), case.nbytes - unread)
    given = [tuple(arguments(case, named).values()) for named in copies]
    replays: dict[str, Replay] = {}
    for name, bind in contestants.items():
        try:
            if not (calls := [call for own in given if (call := bind(case, own, pdl))]):
                continue
            if complaint := _judged(case, copies[0], calls[0], clock.device):
                timed.wrong[name] = complaint
            timed.host_seconds[name], replays[name] = clock.eager(calls[0]), clock.record(calls)
        except Exception as error:  # a library may refuse a shape in any way
            timed.failed[name] = gist(error)
    timed.seconds = clock.race(replays)
    return timed


def _judged(case: Case, named: Mapping[str, Tensor], call: Call, device: torch.device) -> str:
    """What is wrong with the result, if anything."""
    examiner = Examiner(case, named, device)
    if "out" in named:
        named["out"].fill_(math.nan)  # it holds the last contestant's result
    outputs = case.spec.grouping.as_list(call())
    if complaint := complaint_about(outputs, case, device):
        return complaint[1]
    outcome = examiner.examine([outputs])
    return outcome.detail.partition("\n")[0] if outcome.is_fault else ""


def _rotation(case: Case, clock: Clock) -> list[dict[str, Tensor]]:
    """Operands by name, for several calls that differ in their weights alone."""
    first = {}
    for operand, place in zip(case.operands, case.placements, strict=True):
        if operand.role is Role.INDEX:
            first[operand.name] = torch.tensor(case.index_values, dtype=torch.int32, device=clock.device)
            continue
        values = torch.empty_strided(place.shape, place.stride, device=clock.device)
        values = values.uniform_(0.5, 1.5) if operand.role is Role.SCALE else values.normal_()
        first[operand.name] = values.to(getattr(torch, case.torch_dtype(operand)))
    weights = [operand.name for operand in case.operands if operand.argument == "b"]
    count = min(_ROTATED_BYTES // sum(first[name].nbytes for name in weights), _MOST_COPIES) if clock.real else 1
    return [first, *(first | {name: first[name].clone() for name in weights} for _ in range(count - 1))]
