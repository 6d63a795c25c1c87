"""Leading dimensions: `a` has from one to three, and all its rows share one `b`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from .base import Grouping, Sizes

if TYPE_CHECKING:
    from torch import Tensor

    from ...oracles.product import Product
    from ..case import Case
    from ..draws import Draws
    from ..outputs.lowering import Parts


class LeadingDims(Grouping):
    fields, dims = ("rank", "batch", "m", "n", "k"), ("batch", "m", "n", "k")
    a_dims, out_dims = ("batch", "m", "k"), ("batch", "m", "n")
    ranks = (1, 2, 3)
    options: ClassVar[Mapping[str, tuple[Any, ...]]] = {"rank": (2, 2, 2, 2, 2, 2, 3, 3, 3, 1)}

    def check(self, case: Case) -> None:
        if case.rank not in self.ranks or case.rank < _least_rank(case.batch, case.m):
            raise ValueError(f"a cannot have rank {case.rank} with batch={case.batch} and m={case.m}")

    def dropped_dims(self, case: Case) -> int:
        return 3 - case.rank

    def lower(self, case: Case, whole: Product) -> Parts:
        return [(None if case.rank == 1 else (), whole)]

    def folded(self, tensor: Tensor) -> Tensor:
        """Further leading dimensions are one batch."""
        try:
            return tensor.view(math.prod(tensor.shape[:-2]), *tensor.shape[-2:]) if tensor.ndim > 3 else tensor
        except RuntimeError:
            raise ValueError("the leading dimensions of an operand have strides that one batch cannot") from None

    def recorded(self, sizes: list[dict[str, int]], index: list[int]) -> dict[str, Any]:
        return {"batch": 1, "m": 1, **sizes[0], "rank": len(sizes[0].keys() & self.a_dims)}

    def free_options(self, case: Case) -> dict[str, tuple[Any, ...]]:
        return {"rank": (2, 3)} if case.batch == 1 else {}

    def sizes_for(self, field: str, value: Any) -> Sizes:
        return {} if field != "rank" else {"batch": 1, "m": 1} if value == 1 else {"batch": 1}

    def draw(self, draws: Draws) -> Case:
        case, rank, space = super().draw(draws), draws.scalar("rank"), draws.space
        if rank == 3 or space.multiple("batch") > 1:
            return case.changed(rank=3, batch=draws.count("batch"))
        if rank == 1 and draws.step("m") == 1:
            vector, pinned = case.changed(rank=1, m=1), 2 not in space.choices("rank", case.dtype)
            return vector if pinned or (not case.layout("a").transposed and vector in space) else case
        return case

    def edges(self, case: Case) -> dict[str, bool]:
        return {f"rank of a: {case.rank}": True}

    def resized(self, case: Case, sizes: Sizes, group_multiple: int) -> dict[str, Any]:
        least = _least_rank(sizes.get("batch", case.batch), sizes.get("m", case.m))
        return super().resized(case, sizes, group_multiple) | {"rank": max(case.rank, least)}


def _least_rank(batch: int, m: int) -> int:
    return 3 if batch != 1 else 2 if m != 1 else 1
