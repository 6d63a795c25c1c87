"""Row indices: `m_indices` gives the group of each row. Rows come in blocks of one group, padded with −1."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar

from ..moves.sequences import lesser, repeated, subsets, with_item
from .base import Fact, Grouping, Resize, Sizes, group_edges, rows_of_groups

if TYPE_CHECKING:
    from random import Random

    from ...oracles.product import Product
    from ..case import Case
    from ..draws import Draws
    from ..moves.simpler import Move
    from ..ops import Op
    from ..outputs.lowering import Parts
    from ..space import Space


BLOCK_ROWS = 128


def _has_padding_block(case: Case) -> bool:
    return any(live == 0 for _, live in case.blocks)


def _has_mixed_blocks(case: Case) -> bool:
    return len({group for group, live in case.blocks if live}) > 1


class RowIndices(Grouping):
    fields, dims = ("g", "n", "k", "blocks"), ("g", "m", "n", "k")
    b_outer, bias_dims, index = ("g",), ("g", "n"), ("m_indices", "m")
    free_dims, stacked, noun = "nk", ("b",), "block"
    facts: ClassVar[Mapping[str, Fact]] = {
        "padding_block": Fact("a block is all padding", _has_padding_block),
        "mixed_blocks": Fact("blocks belong to different groups", _has_mixed_blocks),
    }
    masks = True
    index_names = "m_indices|indices|expert_ids|group_ids"

    def check(self, case: Case) -> None:
        if any(live > BLOCK_ROWS or (live and group >= case.g) for group, live in case.blocks):
            raise ValueError(f"each block needs a group below g={case.g}, and at most {BLOCK_ROWS} rows")

    def multiple(self, op: Op, dim: str) -> int:
        return BLOCK_ROWS if dim == "m" else 1

    def sizes(self, case: Case, problem: int | None) -> dict[str, int]:
        return {"g": case.g, "m": BLOCK_ROWS * len(case.blocks), "n": case.n, "k": case.k}

    def extents(self, case: Case, dim: str) -> list[int]:
        return [BLOCK_ROWS * len(case.blocks)] if dim == "m" else super().extents(case, dim)

    def products(self, case: Case) -> list[tuple[int, int, int]]:
        return [(live, case.n, case.k) for _, live in case.blocks]

    def padded_products(self, case: Case) -> list[tuple[int, int, int]]:
        return [(BLOCK_ROWS, case.n, case.k)] * len(case.blocks)

    def index_values(self, case: Case) -> list[int]:
        return [value for group, live in case.blocks for value in _indices(group, live)]

    def lower(self, case: Case, whole: Product) -> Parts:
        blocks = zip(self.row_starts(case), case.blocks, strict=True)
        return rows_of_groups(case, whole, ((group, slice(top, top + live)) for top, (group, live) in blocks))

    def recorded(self, sizes: list[dict[str, int]], index: list[int]) -> dict[str, Any]:
        blocks = []
        for top in range(0, len(index), BLOCK_ROWS):
            rows = index[top : top + BLOCK_ROWS]
            live = sum(row >= 0 for row in rows)
            if rows != _indices(rows[0], live):
                raise ValueError(f"m_indices does not come in blocks of {BLOCK_ROWS} rows of one group")
            blocks.append((max(rows[0], 0), live))
        return {**sizes[0], "blocks": blocks}

    def draw(self, draws: Draws) -> Case:
        case, count, blocks = draws.case("nk"), draws.count("g"), []
        for _ in range(draws.count("m", unit=BLOCK_ROWS)):
            live = min(draws.up_to(BLOCK_ROWS), BLOCK_ROWS)
            live = {"drawn": live, "full": BLOCK_ROWS, "padding": 0}[draws.weighted(drawn=4, full=3, padding=2)]
            blocks.append((draws.integer(0, count - 1), live) if count and live else (0, 0))
        return case.changed(g=count, blocks=blocks)

    def edges(self, case: Case) -> dict[str, bool]:
        rows, owners = [live for _, live in case.blocks], [group for group, live in case.blocks if live]
        return group_edges(rows) | {
            "groups: padding rows": any(0 < live < BLOCK_ROWS for live in rows),
            "groups: out of order": owners != sorted(owners),
        }

    def resized(self, case: Case, sizes: Sizes, group_multiple: int) -> dict[str, Any]:
        now = {**case.sizes(), **sizes}
        blocks = repeated(case.blocks or ((0, BLOCK_ROWS),), now["m"] // BLOCK_ROWS)
        owned = [(group % now["g"], live) if now["g"] else (0, 0) for group, live in blocks]
        return super().resized(case, sizes, group_multiple) | {"blocks": owned}

    def sized(self, case: Case, sizes: Sizes, resize: Resize) -> Case:
        case = resize(case, sizes)
        if not (case.blocks and case.g):
            return case
        return case.changed(blocks=(*case.blocks[:-1], (case.g - 1, max(live for _, live in case.blocks) or 1)))

    def moves(self, space: Space) -> tuple[list[Move], Sequence[str]]:
        return [_fewer_blocks, _plainer_blocks], "gnk"

    def rows(self, rows: int, *, blocks: int) -> int:
        return blocks * BLOCK_ROWS

    def mostly_idle(self, case: Case, space: Space, random: Random, busy: int) -> Case:
        blocks = ((random.randrange(case.g), live) for _, live in case.blocks[1:])
        return case.changed(blocks=(*blocks, case.blocks[-1]))

    def dealt_out(self, case: Case) -> Case:
        return case.changed(blocks=[(i % case.g, live) for i, (_, live) in enumerate(case.blocks)])

    def with_live_rows(self, case: Case) -> Case:
        return case.changed(blocks=(*case.blocks[:-1], (case.blocks[-1][0], BLOCK_ROWS))) if case.blocks else case

    def rotated(self, case: Case) -> dict[str, Any]:
        blocks = [((group + 1) % max(case.g, 1), live) for group, live in case.blocks]
        return {"blocks": blocks[1:] + blocks[:1]}

    def describe_index(self, case: Case, some: Callable[[list[str]], str]) -> str:
        return some([f"{count} × {group}" for group, count in _runs(case)]) or "[]"

    def row_starts(self, case: Case) -> list[int]:
        return [BLOCK_ROWS * i for i in range(len(case.blocks))]

    def index_source(self, case: Case) -> str:
        return " + ".join(f"[{group}] * {count}" for group, count in _runs(case)) or "[]"

    def reference_source(self, a: str, b: str, bias: str) -> list[str]:
        (by_every_group,) = super().reference_source(a, b, bias)
        return [f"({by_every_group})[m_indices.long(), torch.arange(len(a))]"]

    def mask_source(self, case: Case) -> str:
        return "m_indices >= 0"


def _indices(group: int, live: int) -> list[int]:
    return [group] * live + [-1] * (BLOCK_ROWS - live)


def _runs(case: Case) -> list[tuple[int, int]]:
    return [(group, len(list(run))) for group, run in groupby(case.index_values)]


def _fewer_blocks(case: Case) -> Iterator[Case]:
    return (case.changed(blocks=kept) for kept in subsets(case.blocks))


def _plainer_blocks(case: Case) -> Iterator[Case]:
    for i, (group, live) in enumerate(case.blocks):
        simpler = [(lower, live) for lower in range(min(group, 4))]
        simpler += [(group, rows) for rows in lesser(live) if group < case.g]
        yield from (case.changed(blocks=with_item(case.blocks, i, block)) for block in simpler)
