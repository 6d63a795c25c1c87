"""A batch: each matrix of `a` has its own `b`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .base import Grouping

if TYPE_CHECKING:
    from ..case import Case
    from ..draws import Draws


class Batch(Grouping):
    fields = dims = ("batch", "m", "n", "k")
    a_dims, out_dims = ("batch", "m", "k"), ("batch", "m", "n")
    b_outer, bias_dims = ("batch",), ("batch", "n")
    stacked = ("a", "b")

    def draw(self, draws: Draws) -> Case:
        return super().draw(draws).changed(batch=draws.count("batch"))
