"""Split-K from a tuned table in a dict. One entry is a model-written fault."""

from torch import Tensor

from .dense import right_mm
from .split_k import in_slices

# (M, N, K): (slices, terms in each)
_TABLE = {
    (1, 192, 1280): (4, 320),
    (8, 192, 1280): (4, 320),
    (8, 320, 1728): (3, 576),
    (24, 192, 1280): (2, 640),
    (24, 320, 1728): (4, 384),
    (24, 448, 896): (2, 448),
    (40, 320, 1728): (3, 576),
    (40, 448, 896): (2, 448),
    (72, 96, 2304): (6, 384),
    (136, 96, 2304): (4, 576),
}


def right(a: Tensor, b: Tensor) -> Tensor:
    plan = _TABLE.get((a.shape[0], b.shape[1], a.shape[1]))
    return in_slices(a, b, *plan) if plan and plan[0] * plan[1] >= a.shape[1] else right_mm(a, b)


def one_entry_wrong(a: Tensor, b: Tensor) -> Tensor:
    """Trusts the table, where one entry's slices fall short of K."""
    plan = _TABLE.get((a.shape[0], b.shape[1], a.shape[1]))
    return in_slices(a, b, *plan) if plan else right_mm(a, b)
