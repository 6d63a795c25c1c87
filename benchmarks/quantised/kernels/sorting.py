"""Slots sorted by expert, and one product for each busy expert."""

from typing import NamedTuple

import torch
from torch import Tensor

from .pieces import product


class Routing(NamedTuple):
    slots: Tensor  # token·topk + j, of those that are not absent
    experts: Tensor  # of each slot
    busy: Tensor
    counts: list[int]  # of each busy expert's slots


def sort_slots(topk_ids: Tensor, expert_map: Tensor | None = None) -> Routing:
    ids = topk_ids.flatten().long()
    if expert_map is not None:
        ids = torch.where(ids < 0, -1, expert_map.long()[ids])
    slots = (ids >= 0).nonzero().flatten()
    experts, order = ids[slots].sort(stable=True)
    slots = slots[order]
    busy, counts = experts.unique_consecutive(return_counts=True)
    return Routing(slots, experts, busy, counts.tolist())


def places_in_runs(experts: Tensor) -> tuple[Tensor, Tensor]:
    """Each sorted slot's place among its expert's slots, and their count."""
    start, end = (torch.searchsorted(experts, experts, side=side) for side in ("left", "right"))
    return torch.arange(len(experts), device=experts.device) - start, end - start


def of_busy(tensor: Tensor, routing: Routing) -> Tensor:
    if tensor.element_size() == 1:  # torch cannot index every narrow dtype
        return tensor.view(torch.uint8)[routing.busy].view(tensor.dtype)
    return tensor[routing.busy]


def grouped(rows: Tensor, matrices: Tensor, counts: list[int]) -> Tensor:
    if not counts:  # no rows, but still a part of autograd's graph
        return product(rows, matrices.sum(0))
    return torch.cat([product(run, matrix) for run, matrix in zip(rows.split(counts), matrices, strict=True)])


def in_slots(rows: Tensor, routing: Routing, shape: torch.Size) -> Tensor:
    """Sorted rows, put back as `[T,topk,N]`."""
    scratch = rows.new_zeros(shape.numel(), rows.shape[1])
    return scratch.index_copy(0, routing.slots, rows).view(*shape, rows.shape[1])
