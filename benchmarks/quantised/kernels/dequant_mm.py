from torch import Tensor

from .formats import integer_weights
from .pieces import TERMS, product


def dequant_mm(
    a: Tensor,
    q: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    group_size: int | None = None,
    *,
    bias: Tensor | None = None,
) -> Tensor:
    k = a.shape[1]
    if TERMS.get("b") != "nk":
        q, scale, zero = q.mT, scale.mT, None if zero is None else zero.mT
    w = integer_weights(q, scale, zero, k, group_size, a.dtype)
    total = product(a, w)
    if bias is not None:
        total = total + bias
    return total.to(a.dtype)
