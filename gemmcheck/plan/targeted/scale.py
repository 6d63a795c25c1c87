"""Cases that are large in one way and small in every other, made from a case that the kernel has accepted."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle, product
from random import Random
from typing import Any, TypeVar

from ...properties.case import Case
from ...properties.extent import TILE
from ...properties.groupings.base import COUNTS
from ...properties.limits import MAX_BYTES
from ...properties.moves.relatives import alone
from ...properties.moves.sizing import as_in_a_model, plainest, sized
from ...properties.ops import Role
from ...properties.space import Space

Probe = Callable[[Case], Case]
T = TypeVar("T")

# An offset can overflow at the start of a tile, inside one, in the step between two, or in the stride itself.
_FAR_SIZES = (257, 25, 3, 65, 2, 129)
_FAR_COUNTS = (33, 3, 2, 3, 2, 5)  # of matrices, groups and scale blocks
# Each leads to other code: vector loads and TMA, scalar loads, and loads with two strides.
_LINES = ({"align": 16}, {"pad": 1}, {"step": 2})
_WIDEST_TILE = 256
# More than 65,535 tiles, for tiles up to that.
_PAST_THE_GRID = 2**24


class Scale:
    """Each of `far`, `large` and `huge` yields its kinds of probe in turn, without end."""

    def __init__(self, space: Space, random: Random, dtype: str, seed: int) -> None:
        self._space, self._op, self._random, self._seed = space, space.op, random, seed
        self._start = space.dtypes.index(dtype) / len(space.dtypes)

    def far(self, *, on_cpu: bool) -> Iterator[Probe]:
        """Little data, spread along one dimension until its offsets pass 2³¹."""
        op, space = self._op, self._space
        dims = dict.fromkeys(dim for x in op.operands if "padded" in space.layouts(x) for dim in x.dims)
        dims = {dim: None for dim in dims if dim in op.dims or dim.endswith("_blocks")}
        lines = _LINES[:1] if space.align else _LINES
        for sizes in cycle(zip(_FAR_SIZES, _FAR_COUNTS, strict=True)) if dims else ():
            for dim, line in self._shuffled(list(product(dims, lines))):
                yield partial(self._far, dim=dim, size=sizes[dim not in op.sides], line=line, on_cpu=on_cpu)

    def large(self, tiles: int) -> Iterator[Probe]:
        """Cases that are judged whole, with an output of up to so many tiles of 64×64."""
        probes: list[Probe] = [
            partial(self._strip, dim=dim, tiles=tiles) for dim in self._op.sides if self._is_free(dim)
        ]
        probes += [partial(self._many_tiles, tiles=tiles)] * 2
        probes += [partial(self._whole_tiles, tiles=tiles)]
        probes += [partial(self._many_groups, tiles=tiles)] if self._op.has_groups else []
        return cycle(self._shuffled(probes))

    def grid(self) -> Iterator[Probe]:
        """Each size of the output past the limits of a grid, once. These are the cheapest of the sampled cases."""
        return (partial(self._long, dim=dim) for dim in self._op.out_dims if self._is_free(dim))

    def huge(self, *, lopsided: bool, grid: bool) -> Iterator[Probe]:
        """Sampled cases: dense tensors of over 2³¹ elements, and with `grid` those too."""
        op, probes = self._op, list(self.grid() if grid else ())
        factors = [x.dims for x in op.operands if x.role is Role.FACTOR]
        for dims in (op.out_dims, *factors):
            probes += [] if op.most_rows and "m" in dims else [partial(self._square, dims=dims)]
        if lopsided:
            probes += [partial(self._wide, rows=rows) for rows in (1, 16)]
            probes += [partial(self._wide, rows=1, dense=True)]
            probes += [] if op.most_rows or op.grouping.index else [self._narrow]
        return cycle(self._shuffled(probes))

    def _is_free(self, dim: str) -> bool:
        return dim in (*self._op.free_dims, "batch")

    def _shuffled(self, items: list[T]) -> list[T]:
        """The rows of a target start at different places of one order, so that short ones still try all."""
        order, start = Random(self._seed).sample(items, len(items)), round(self._start * len(items))
        return order[start:] + order[:start]

    def _small(self, base: Case, sizes: dict[str, int], *, sampled: bool = False) -> Case:
        """With these sizes, and the others at most a tile but with the remainders that they had."""
        rest = {dim: (max(base.extents(dim)) - 1) % TILE + 1 for dim in self._op.sides}
        rest |= {dim: min(base.sizes()[dim], 2) for dim in self._op.dims if dim not in rest}
        sizes = {
            self._op.grouping.playing(dim): size for dim, size in sizes.items() if dim not in self._op.dims
        } | sizes
        base = replace(alone(base), values=self._space.family("signs"), aliased=False, sampled=sampled)
        return sized(base, {dim: size for dim, size in (rest | sizes).items() if dim in self._op.dims}, self._space)

    def _ordinary(self, base: Case) -> Case:
        return self._random.choice((plainest, as_in_a_model))(base, self._space)

    def _tail(self) -> int:
        return self._random.choice((0, 16, 48, self._random.randrange(TILE)))

    def _far(self, base: Case, dim: str, size: int, line: dict[str, Any], on_cpu: bool) -> Case:
        """On a CPU addresses cost nothing, so all the operands are spread at once, and far enough for every tile."""
        op, space = self._op, self._space
        operands = [x for x in op.operands if dim in x.dims and "padded" in space.layouts(x)]
        operands = operands if on_cpu else [self._random.choice(operands)]
        sizes = {outer: 1 for x in operands for outer in x.dims[:-2] if outer != dim}
        if dim.endswith("_blocks"):
            sizes[dim[0]] = size * max(base.sides(x)[dim] for x in operands)
        else:
            sizes[dim] = op.grouping.rows(size, blocks=3) if dim == "m" and size > TILE else size
        case = self._small(self._ordinary(base), sizes)
        if "beta" in op.fields and any(x.argument == "c" for x in operands):
            case = replace(case, beta=case.beta or max(space.choices("beta", case.dtype)))
        several_tiles = size in (_FAR_SIZES[0], _FAR_COUNTS[0])
        reaches = (
            (34,) if on_cpu and several_tiles else (32, 31) if size > TILE and self._random.random() < 0.5 else (31,)
        )
        for operand in operands:
            name = [x.name for x in case.operands if x.argument == operand.argument][-1]
            axis, layout = operand.dims.index(dim) - len(operand.dims), case.layout(name)
            layout = layout if axis == -3 else replace(layout, transposed=axis == -1)
            options = (
                case.with_layout(name, replace(layout, far=far, **change)) for change in (line, {}) for far in reaches
            )
            case = next((x for x in options if x in space and (on_cpu or x.nbytes <= MAX_BYTES)), case)
        return case

    def _many_tiles(self, base: Case, tiles: int) -> Case:
        """More tiles than a card has processors, in several bands of rows."""
        random = self._random
        tiles = int(tiles * random.uniform(0.45, 1))
        count = random.choice((1, 2, 5)) if self._op.dims[0] in COUNTS else 1
        each = max(tiles // count, 1)
        across = random.choice((math.isqrt(each), min(each, 3), min(each, 5), min(each, 5), max(each // 3, 1)))
        down, across = (1, each) if self._op.most_rows else (each // across, across)
        shared = "g" in self._op.grouping.b_outer and "g" not in self._op.out_dims  # M counts the rows of all groups
        m = (TILE * down - self._tail()) * (count if shared else 1)
        base = base if random.random() < 0.25 else self._ordinary(base)
        return self._small(base, {"m": m, "n": TILE * across - self._tail(), "g": count, "batch": count})

    def _whole_tiles(self, base: Case, tiles: int) -> Case:
        """Several bands again, with no tail either way: where a count of tiles may be one too many, or masks go."""
        count = max(tiles // 2 // (_WIDEST_TILE // TILE) ** 2, 1)
        across = self._random.choice((1, 2)) if count >= 32 else 1
        down, across = (1, count) if self._op.most_rows else (count // across, across)
        sizes = {"m": _WIDEST_TILE * down, "n": _WIDEST_TILE * across, "g": 1, "batch": 1}
        return self._small(self._ordinary(base), sizes)

    def _many_groups(self, base: Case, tiles: int) -> Case:
        """Hundreds, most of them idle, as experts are when decoding."""
        random, space, grouping = self._random, self._space, self._op.grouping
        most = min(4 * tiles, grouping.most_groups)
        count = random.choice(
            [n for n in (33, 130, 258, 384, 520, min(grouping.most_groups, 1030)) if n <= max(most, 33)][-2:]
        )
        case = self._small(self._ordinary(base), {"g": count, "m": grouping.rows(3, blocks=4)})
        case, dim = grouping.mostly_idle(case, space, random, busy=tiles // 12), grouping.group_dim
        return sized(case, {dim: case.sizes()[dim]}, space) if dim and case not in space else case

    def _strip(self, base: Case, dim: str, tiles: int) -> Case:
        """All the tiles in one line, or as many as take it past 65,535."""
        sizes = dict.fromkeys(self._op.dims, 1) | dict.fromkeys(self._op.sides, 16)
        return self._small(self._ordinary(base), sizes | {dim: min(tiles * TILE, 2**16) + self._tail()})

    def _sampled(self, base: Case, other: int, **sizes: int) -> Case:
        sizes = dict.fromkeys(self._op.dims, 1) | dict.fromkeys("mnk", other) | sizes
        return self._small(self._ordinary(base), sizes, sampled=True)

    def _long(self, base: Case, dim: str) -> Case:
        """A batch past 65,535, or a size so far past that its tiles are."""
        return self._sampled(base, 2, **{dim: (2**16 if dim == "batch" else _PAST_THE_GRID) + self._tail()})

    def _square(self, base: Case, dims: tuple[str, ...]) -> Case:
        """A tensor of these dimensions, whose last tiles start past 2³¹ elements."""
        *outer, rows, columns = dims
        if "k" in dims:
            rows, columns = rows if columns == "k" else columns, "k"
        sizes = {columns: self._random.choice((1024, 2048)) if columns == "k" else 32768}
        if outer and self._op.grouping.stacked and self._random.random() < 0.5:
            sizes |= {rows: 4096, outer[0]: 2**31 // (4096 * sizes[columns]) + 2}
        else:
            sizes[rows] = 2**31 // sizes[columns] + 512 + self._tail()
        return self._sampled(base, 16, **sizes)

    def _wide(self, base: Case, rows: int, *, dense: bool = False) -> Case:
        """An output with so few rows that an offset passes 2³¹ within one tile's rows, or within one row.

        Dense operands have offsets as large, but on a CPU only broadcast ones have values.
        """
        rows = self._op.grouping.rows(rows, blocks=1)
        case = self._sampled(base, 1, m=rows, n=2**31 // max(rows - 1, 1) + 512 + self._tail())
        return case if dense and case.fits else self._thrifty(case)

    def _narrow(self, base: Case) -> Case:
        """An output of one column, with over 2³¹ rows in all."""
        rows = {"batch": 2**11 + 2, "m": 2**20} if "batch" in self._op.dims else {"m": 2**31 + 512}
        return self._thrifty(self._sampled(base, 1, **rows | {"m": rows["m"] + self._tail()}))

    def _thrifty(self, case: Case) -> Case:
        """With each input as small in memory as broadcasting can make it."""
        for operand in (x for x in case.operands if x.role is not Role.OUTPUT):
            layouts = (replace(case.layout(operand.name), broadcast=(dim,)) for dim in range(len(operand.dims)))
            options = [] if operand.role is Role.INDEX else [case.with_layout(operand.name, x) for x in layouts]
            case = min((x for x in (case, *options) if x in self._space), key=lambda x: x.nbytes, default=case)
        return case
