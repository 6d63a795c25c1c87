"""K offsets: the terms of one product are shared out among groups, each with its own matrix of output."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from .offsets import Offsets

if TYPE_CHECKING:
    from ...oracles.product import Product, Scale
    from ..case import Case
    from ..draws import Draws
    from ..ops import Op
    from ..outputs.lowering import Parts


class KOffsets(Offsets):
    out_dims, group_dim, stacked = ("g", "m", "n"), "k", ("a", "b")
    group_name, unused_text = "a group's K", "terms lie past the last group"

    def check_stored(self, case: Case) -> None:
        if any(size % self.multiple(case.spec, "k") for size in case.groups):
            raise ValueError(f"the groups are {list(case.groups)}, but each should be whole scale blocks along K")

    def multiple(self, op: Op, dim: str) -> int:
        """Groups hold whole scale blocks."""
        sides = (op.a_block and op.a_block[1], op.b_block and op.b_block[op.b_dims.index("k")])
        return max(side or 1 for side in sides) if dim == "k" else 1

    def spanned(self, dim: str) -> str:
        """A scale that spans K spans one group's."""
        return "g" if dim == "k" else "one"

    def products(self, case: Case) -> list[tuple[int, int, int]]:
        return [(case.m, case.n, k) for k in case.groups]

    def lower(self, case: Case, whole: Product) -> Parts:
        return [((slice(g, g + 1),), _of_group(whole, g, terms)) for g, terms in self.spans(case)]

    def draw(self, draws: Draws) -> Case:
        case = super().draw(draws)
        if draws.long_k and case.groups:
            return self.with_groups(case, (*case.groups[:-1], case.groups[-1] + draws.size("k")))
        return case

    def reference_source(self, a: str, b: str, bias: str) -> list[str]:
        return self.joined_source("stack", f"{a}[:, start:end] @ {b}[start:end]", bias)


def _of_group(whole: Product, group: int, terms: slice) -> Product:
    def own(scale: Scale | None, dim: int) -> Scale | None:
        if scale is None:
            return None
        side = scale.block[dim]
        first, count = (group, 1) if side is None else (terms.start // side, (terms.stop - terms.start) // side)
        return replace(scale, values=scale.values.narrow(dim, first, count)[None])

    return replace(
        whole,
        a=whole.a[None, :, terms],
        b=whole.b[None, terms],
        a_scale=own(whole.a_scale, -1),
        b_scale=own(whole.b_scale, -2),
        c=None if whole.c is None else whole.c[group : group + 1],
    )
