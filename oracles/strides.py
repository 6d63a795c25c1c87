"""How a tensor lies in memory, found with no call of torch's."""

from itertools import pairwise

from torch import Tensor


def is_dense(x: Tensor) -> bool:
    """Whether it is contiguous in some order of its dimensions."""
    if x.is_contiguous():
        return True
    step = 1
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if size != 1 and stride != step:
            return False
        step *= size
    return True


def is_row_major(x: Tensor) -> bool:
    """It may have gaps, and be broadcast."""
    if x.is_contiguous():
        return True
    strides = (stride for stride, size in zip(x.stride(), x.shape, strict=True) if stride and size != 1)
    return all(outer > inner for outer, inner in pairwise(strides))
