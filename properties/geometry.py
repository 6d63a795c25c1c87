"""Where a case's tensors lie, and how large it is. `Case` has each of these as a method or an attribute."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .encodings.block_scales import Block, scale_sizes
from .extent import TILE
from .layout import Placement
from .limits import MAX_ADDRESSES, MAX_BYTES, MAX_ELEMENTS, MAX_GROUPS, MAX_SPAN
from .ops import Operand, Role

if TYPE_CHECKING:
    from .case import Case

_BYTES_TO_JUDGE = 100  # each element of the operands and the output


def block(case: Case, scale: str) -> Block | None:
    """What one element of "a_scale" or "b_scale" covers, if the op has it."""
    if "block_size" not in case.spec.arguments:
        return case.spec.a_block if scale == "a_scale" else case.spec.b_block
    bn, bk = case.block_size
    return (1, bk) if scale == "a_scale" else (bn, bk) if case.spec.b_dims == ("n", "k") else (bk, bn)


def sides(case: Case, scale: Operand) -> dict[str, int]:
    """The length of a block, for each dimension of a scale that counts blocks."""
    pairs = zip(scale.dims[-2:], case.block(scale.argument) or (), strict=False)
    return {dim: side for dim, side in pairs if side and dim.endswith("_blocks")}


def placement(case: Case, operand: Operand, *, all_dims: bool = False) -> Placement:
    """Where an operand lies. `all_dims` keeps the leading dimensions of size 1 that its rank leaves out."""
    sizes = scale_sizes(case, operand) if operand.role is Role.SCALE else case.sizes_by_output[operand.problem or 0]
    place = case.layout(operand.name).place(tuple([sizes[dim] for dim in operand.dims]), case.itemsize(operand))
    dropped = 0 if all_dims or operand.dims[0] != "batch" else case.spec.grouping.dropped_dims(case)
    return Placement(place.shape[dropped:], place.stride[dropped:], place.offset, place.itemsize) if dropped else place


def placements(case: Case) -> tuple[Placement, ...]:
    return tuple(map(case.placement, case.operands))


def work(case: Case) -> int:
    """In products of 64×64×64."""
    products = case.spec.grouping.padded_products(case)
    return case.batch * sum([-(-m // TILE) * -(-n // TILE) * -(-k // TILE) for m, n, k in products])


def at_once(case: Case) -> int:
    """How many of its calls are made between two waits for the device. Each output is kept until then."""
    kept = sum(map(math.prod, case.out_shapes))
    return max(min(48, 2**24 // max(kept, 1), 2**18 // max(case.work, 1)), 1)


def elements(case: Case) -> int:
    """In the operands and the output, and any that it takes to get from those to this."""
    shapes = [*case.out_shapes, *(place.shape for place in case.placements)]
    stored = sum([math.prod(shape) or math.prod(filter(None, shape)) for shape in shapes])
    return stored + case.spec.grouping.hidden_elements(case)


def nbytes(case: Case) -> int:
    """The memory that the operands span, and the output."""
    returned = 0 if "out" in case.spec.arguments else sum(map(math.prod, case.out_shapes))
    return returned * case.out_format.itemsize + sum(place.nbytes for place in case.placements)


def peak_bytes(case: Case) -> int:
    """About the most memory that it takes to run and to judge."""
    earlier = max((call.nbytes for call in case.before), default=0)
    return earlier + case.nbytes + (0 if case.sampled else _BYTES_TO_JUDGE * case.elements)


def reach(case: Case) -> int:
    """The elements that the widest operand or output spans."""
    return max([*map(math.prod, case.out_shapes), *(place.span for place in case.placements)], default=0)


def vast(case: Case) -> bool:
    """Whether it takes gigabytes, or would on a GPU."""
    return case.elements > MAX_ELEMENTS or case.reach > MAX_SPAN


def fits(case: Case) -> bool:
    """Whether it is within the limits on size."""
    places = zip(case.operands, case.placements, strict=True)
    if (
        case.spec.dims
        and not case.sampled
        and (
            case.elements > MAX_ELEMENTS
            or any(max(at.span, *at.stride) > MAX_SPAN and not case.layout(x.name).far for x, at in places)
        )
    ):
        return False
    if case.vast and (case.before or case.aliased or case.fence or case.way.on_gpu):
        return False
    if case.nbytes > (MAX_BYTES if case.sampled else MAX_ADDRESSES):
        return False
    return case.sizes().get("g", 0) <= MAX_GROUPS and all(x.fits and not x.vast for x in case.before)
