"""A routing in the forms that products take: sorted for users' kernels, and in batches for the oracle."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_SPARE_ROWS = 256  # of padding in a batch, which cost less than another batch


def sort_routing(
    topk_ids: Tensor, experts: int, block: int, expert_map: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The sorted form of a routing, in int32, with no absent slot. `experts` counts those that have weights here.

    It gives the numbers of the slots by expert, with each run padded to `block` by the count of slots; the expert of
    each block; and the padded count, as one element. Spare blocks follow, whose expert is -1.
    """
    ids, device = local_ids(topk_ids, expert_map).flatten(), topk_ids.device
    slots, order = len(ids), ids.argsort(stable=True)
    counts = ids.new_zeros(experts + 1).index_add_(0, ids + 1, torch.ones_like(ids))
    padded = -(-counts[1:] // block) * block
    ends, room = padded.cumsum(0), (slots // block + min(experts, slots)) * block
    # Absent slots go to a last place, which is cut off. Nothing waits for the device, so a graph can capture this.
    own = ids[order]
    places = ((ends - padded - counts.cumsum(0)[:-1])[own] + torch.arange(slots, device=device)).where(own >= 0, room)
    by_expert = ids.new_full((room + 1,), slots).scatter_(0, places, order)[:room]
    owners = torch.bucketize(torch.arange(0, room, block, device=device), ends, right=True)
    return by_expert.int(), owners.where(owners < experts, -1).int(), ends[-1:].int()


def local_ids(ids: Tensor, expert_map: Tensor | None) -> Tensor:
    """Each slot's place in the weights, or -1."""
    ids = ids.long()
    return ids if expert_map is None else expert_map.long()[ids].where(ids >= 0, -1)


class _Gathered(torch.autograd.Function):
    """`x[at]`, with zeros where `at` is -1. No row is taken twice, so the backward is a gather too and adds nothing.

    It is told how many rows are `taken`, since to count them would be a wait for the card.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, at: Tensor, taken: int) -> Tensor:
        ctx.at, ctx.rows, ctx.taken = at, len(x), taken
        return (torch.cat([x, x.new_zeros(1, *x.shape[1:])]) if taken < len(at) else x)[at]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _gathered(gradient, _inverse(ctx.at, ctx.rows), ctx.taken), None, None


_gathered: Callable[[Tensor, Tensor, int], Tensor] = _Gathered.apply


def _inverse(at: Tensor, count: int) -> Tensor:
    """Where each of so many rows has gone, or -1."""
    places = torch.arange(len(at), device=at.device)
    return at.new_full((count + 1,), -1).index_put_((at,), places)[:count]


class Slots:
    """Experts with about as many slots share a batched product, so that a thousand take few steps."""

    def __init__(self, ids: Tensor) -> None:
        self._ids = ids = ids.flatten()
        counts, order = torch.bincount(ids + 1), ids.argsort(stable=True)
        starts, counts = counts.cumsum(0)[:-1], counts[1:]
        listed = counts.tolist()
        batches, padded, self._taken = _batches(listed), [ids[:0]], sum(listed)
        for chosen, rows in batches:
            experts, rank = ids.new_tensor(chosen)[:, None], torch.arange(rows, device=ids.device)
            slots = order[(starts[experts] + rank).clamp(max=len(ids) - 1)]
            padded.append(slots.where(rank < counts[experts], -1).flatten())
        self._shapes = [(len(chosen), rows) for chosen, rows in batches]
        self._experts, self._slots = ids.new_tensor([x for chosen, _ in batches for x in chosen]), torch.cat(padded)
        self._back = _inverse(self._slots, len(ids))

    def product(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Each slot's row times its expert's [N, K] matrix; zeros for an absent slot."""
        if not self._shapes:
            return rows.new_zeros(len(rows), weights.shape[1])
        lefts = _gathered(rows, self._slots, self._taken).split([count * each for count, each in self._shapes])
        rights = _gathered(weights, self._experts, len(self._experts)).split([count for count, _ in self._shapes])
        pairs = zip(lefts, rights, self._shapes, strict=True)
        parts = [torch.bmm(left.view(*shape, -1), right.mT).flatten(0, 1) for left, right, shape in pairs]
        return _gathered(torch.cat(parts) if parts[1:] else parts[0], self._back, self._taken)

    def rows_of(self, by_expert: Tensor) -> Tensor:
        """Each slot's own; zeros for an absent slot."""
        return torch.cat([by_expert.new_zeros(1, by_expert.shape[1]), by_expert])[self._ids + 1]


def _batches(counts: list[int]) -> list[tuple[list[int], int]]:
    """The experts of each, and its rows."""
    found: list[tuple[list[int], int]] = []
    padding = 0
    for expert in sorted(filter(counts.__getitem__, range(len(counts))), key=counts.__getitem__, reverse=True):
        own, most = counts[expert], found[-1][1] if found else 0
        if not found or (2 * own < most and (padding := padding + most - own) > _SPARE_ROWS):
            found.append(([], own))
            padding = 0
        found[-1][0].append(expert)
    return found
