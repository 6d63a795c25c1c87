"""What a condition may say of sizes: bounds, remainders, comparisons, products and counts of tiles."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import combinations, pairwise, permutations
from typing import Any, NamedTuple

from ...properties.case import Case
from ...properties.declaring import Claims
from ...properties.space import Space
from ..condition import Clause
from .fitting import Candidate
from .table import Table

_PERIODS = (*(2**power for power in range(1, 11)), 3, 6, 12, 24, 48, 96, 192)
_TILES = (16, 32, 64, 128, 256)
FLATTENED = (("batch", "m"), ("t", "topk"))  # sizes whose product a kernel may take for its rows
_LEAST_LIMIT = 8  # no kernel is made for sizes under this alone
_SIGNS = {"==": "=", "!=": "≠", ">=": "≥", "<=": "≤", ">": ">"}


class Quantity(NamedTuple):
    formula: str
    text: str
    cost: float
    subject: str
    of_one: str = ""


def cost_of(number: int) -> float:
    """Round numbers are the likelier."""
    odd = number // (number & -number) if number else 1
    return 0 if number <= 1 else 1 if odd == 1 else 1 + odd.bit_length()


def _roundest(low: int, high: int) -> int:
    """From `low` to `high`."""
    if low <= 1 <= high:
        return 1
    shift = (max(low - 1, 0) ^ high).bit_length() - 1
    return high >> shift << shift if shift >= 0 else high


class SizeClauses:
    """All that hold of the shrunk case. `of_one` is "problem" if each of those has sizes of its own."""

    def __init__(self, table: Table, case: Case, space: Space, of_one: str) -> None:
        self._table, self._case, self._space, self._op = table, case, space, space.op
        self._sizes = {dim: Quantity(dim, dim.upper(), 4, dim, of_one) for dim in space.op.sides}
        self._sizes |= {
            x: Quantity(x, x.upper() if len(x) == 1 else x, 4, x) for x in space.op.dims if x not in self._sizes
        }
        if grouping := "group" in space.op.extents and space.op.grouping:
            self._sizes["group"] = Quantity("group", grouping.group_name, 3.9, "group", "group")

    def __iter__(self) -> Iterator[Candidate]:
        for size in self._sizes.values():
            yield from self.bounds(size, limits=True)
            for period in _PERIODS:
                yield from self.remainders(size, period)
        if any(self._op.grouping.group_starts(self._case)):
            start = Quantity("group_start", "a group's start", 6, "group start", "group")
            yield from self.bounds(start)
            yield from (x for period in _PERIODS for x in self.remainders(start, period))
        yield from self._comparisons()
        for quantity in self._products():
            yield from self.bounds(quantity)
        for rows in self._flattened_rows():
            yield from (x for period in _TILES for x in self.remainders(rows, period))
        for dim in self._op.sides:
            for tile in _TILES:
                for period in (2, 3, 4, 8):
                    yield from self.remainders(self._tiles(dim, tile), period)
        yield from self._within_blocks()

    def _own(self, quantity: Quantity) -> list[int]:
        anchor = self._table.rows_of[self._case]
        return [value for value, rows in self._table.column(quantity.formula).items() if rows & anchor]

    def _candidate(self, of: Quantity, sign: str, number: int, rows: int, cost: float, **more: Any) -> Candidate:
        formula, text = f"{of.formula} {sign} {number}", f"{of.text} {_SIGNS[sign]} {number}"
        subject = more.pop("subject", of.subject)
        return Candidate(
            formula, rows, of.cost + cost, partial(Clause, subject, text, formula, of_one=of.of_one, **more)
        )

    def bounds(self, of: Quantity, *, limits: bool = False) -> Iterator[Candidate]:
        """With `limits`, it is a size that a domain can keep within a range."""
        column, own, below = self._table.column(of.formula), self._own(of), 0
        (low, most), least = self._space.limits(of.formula), self._space.least(of.formula)
        everywhere, top = sum(column.values()), most if most < 2**32 else None

        def within(low: int, high: int | None, sensible: bool) -> Claims:
            return {"ranges": {of.formula: (low, high)}} if limits and sensible else {}

        for value in (x for x in own if limits or x == 1):
            subject = f"{of.subject} = {value}" if value != 1 else f"{of.subject} small"
            claims = within(value + 1, top, value <= least)
            yield self._candidate(of, "==", value, column[value], 1.2 * cost_of(value), subject=subject, claims=claims)
        for lower, higher in pairwise(sorted(column)) if own else ():
            below, edge = below | column[lower], _roundest(lower, higher - 1)
            if higher <= max(own):
                # A huge case may be skipped where it does not fail, and a round number would then stand untested.
                last = higher - 1 if self._case.sampled else edge
                more = {"trivial": last <= least, "claims": within(low, last, last >= max(least, _LEAST_LIMIT))}
                yield self._candidate(
                    of, ">", last, everywhere - below, cost_of(edge), subject=f"{of.subject} large", **more
                )
            if lower >= min(own):
                claims = within(edge + 1, top, edge < min(most, 256))
                yield self._candidate(
                    of, "<=", edge, below, cost_of(edge) + 0.5, subject=f"{of.subject} small", claims=claims
                )

    def remainders(self, of: Quantity, period: int) -> Iterator[Candidate]:
        column: dict[int, int] = {}
        for value, rows in self._table.column(of.formula).items():
            column[value % period] = column.get(value % period, 0) | rows
        cost = 1 + 0.01 * math.log2(period) + 3 * (period % 3 == 0)
        rest = Quantity(
            f"{of.formula} % {period}", f"{of.text} % {period}", of.cost + cost, f"{of.subject} %", of.of_one
        )
        everywhere, own, below = sum(column.values()), {value % period for value in self._own(of)}, 0
        declarable = of.formula in self._op.sides

        def multiple(lowest: int, highest: int) -> Claims:
            """The least step that leaves none of these remainders."""
            steps = (x for x in range(2, period + 1) if period % x == 0 and highest // x * x < lowest)
            step = next(steps, 0) if declarable else 0
            return {"multiples": {of.formula: math.lcm(step, self._space.multiple(of.formula))}} if step else {}

        if own - {0}:
            yield self._candidate(rest, "!=", 0, everywhere - column.get(0, 0), 0, claims=multiple(1, period - 1))
        for left in own:
            yield self._candidate(
                rest, "==", left, column[left], (2 + cost_of(left)) * bool(left), claims=multiple(left, left)
            )
        for lower, higher in pairwise(sorted(column)) if own else ():
            below, edge = below | column[lower], _roundest(lower, higher - 1)
            if higher <= max(own):
                claims = multiple(edge + 1, period - 1)
                yield self._candidate(rest, ">", edge, everywhere - below, 3 + cost_of(edge), claims=claims)
            if lower >= min(own):
                yield self._candidate(rest, "<=", edge, below, 3 + cost_of(edge))

    def _comparisons(self) -> Iterator[Candidate]:
        sides = self._op.sides
        for x, y in permutations((self._sizes[dim] for dim in sides), 2):
            forms = {">": (">", 7), ">=": ("≥", 7.5), "> 2 *": ("> 2 ×", 10), "> 4 *": ("> 4 ×", 10)}
            forms |= {"==": ("=", 6), "!=": ("≠", 7)} if sides.index(x.formula) < sides.index(y.formula) else {}
            for sign, (words, cost) in forms.items():
                formula, subject = f"{x.formula} {sign} {y.formula}", " and ".join(sorted((x.subject, y.subject)))
                clause = partial(Clause, subject, f"{x.text} {words} {y.text}", formula, of_one=x.of_one)
                yield Candidate(formula, self._table.where(formula), cost, clause)

    def _tiles(self, dim: str, tile: int) -> Quantity:
        size = self._sizes[dim]
        return Quantity(f"cdiv({dim}, {tile})", f"cdiv({size.text}, {tile})", 9, f"tiles of {dim}", size.of_one)

    def _flattened_rows(self) -> Iterator[Quantity]:
        """As where a kernel reads a [batch, M, K] as a [batch × M, K].

        A remainder of any other product would pass for that of one size or the other.
        """
        for dims in FLATTENED:
            if {*dims} <= {*self._op.dims}:
                text = " × ".join(self._sizes[dim].text for dim in dims)
                yield Quantity(" * ".join(dims), f"({text})", 8, "product")

    def _products(self) -> Iterator[Quantity]:
        sizes = [self._sizes[dim] for dim in self._op.dims]
        counts = [[], *([size] for size in sizes if size.formula not in self._op.sides)]
        tiles = [(x, y) for x in _TILES for y in _TILES if max(x, y) <= 2 * min(x, y)]
        factors = [(list(x), 5.0 * count - 1) for count in (2, 3) for x in combinations(sizes, count)]
        rows, columns = map(self._op.grouping.playing, "mn")
        for down, across in tiles if {rows, columns} <= {*self._op.sides} else ():
            grid = [self._tiles(rows, down), self._tiles(columns, across)]
            factors += [([*count, *grid], 10 + len(count) + 2 * (down != across)) for count in counts]
        for own, cost in factors:
            formula, text = " * ".join(x.formula for x in own), " × ".join(x.text for x in own)
            yield Quantity(formula, text, cost, "product", max(x.of_one for x in own))

    def _within_blocks(self) -> Iterator[Candidate]:
        """Remainders by the call's own blocks of scales, and by tiles that are part of one."""
        for dim, block, largest in self._blocks():
            claims: Claims = {"multiples": {dim: largest}}
            for period, cost in ((block, 6), (f"({block} // 2)", 8), (f"({block} // 4)", 9)):
                rest = Quantity(f"{dim} % {period}", f"{dim.upper()} % {period}", cost, f"{dim} %")
                whole = self._table.column(rest.formula).get(0, 0)
                yield self._candidate(rest, "==", 0, whole, 0)
                yield self._candidate(rest, "!=", 0, self._table.all_rows - whole, 0, claims=claims)
            formula, text = (f"{x} % {block} {sign} {block} // 2" for x, sign in ((dim, "=="), (dim.upper(), "=")))
            half = partial(Clause, f"{dim} %", text, formula, claims=claims)
            yield Candidate(formula, self._table.where(formula), 9, half)
            formula, text = f"{dim} > {block}", f"{dim.upper()} > {block}"
            yield Candidate(formula, self._table.where(formula), 7, partial(Clause, f"{dim} large", text, formula))

    def _blocks(self) -> Iterator[tuple[str, str, int]]:
        """Each size that is cut into blocks, the name of their length, and the longest."""
        op, choices = self._op, partial(self._space.choices, dtype=self._case.dtype)
        for at, dim in enumerate("nk" * ("block_size" in op.fields)):
            yield dim, f"block_{dim}", max(block[at] for block in choices("block_size"))
        for dim in op.grouped_dims:
            yield dim, "group_size", max(choices("group_size"))
