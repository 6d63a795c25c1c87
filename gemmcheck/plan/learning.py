"""Learn what a kernel accepts from what it refuses: find one case that it takes, and vary each part of that."""

import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, product, zip_longest
from typing import Any, TypeVar

from ..properties.case import Case
from ..properties.declaring import Claims, combined
from ..properties.domain import LAYOUTS, Domain
from ..properties.extent import Extent
from ..properties.layout import Layout
from ..properties.moves.relatives import alone
from ..properties.moves.resizing import mapped, resized
from ..properties.moves.sizing import plainest, sized
from ..properties.ops import Operand, Role
from ..properties.sizes import Range
from ..properties.space import Space
from ..properties.specs.terms import term_for
from ..targets.tables import Hint
from .targeted.thresholds import SHAPE_LISTS

T = TypeVar("T")
# Yields cases, is sent whether each was accepted, and returns what that shows.
Probing = Generator[Case, bool, T]

_ROUND = ((64, 64, 64), (128, 128, 128), (16, 128, 128), (16, 16, 16), (1, 128, 128), (256, 256, 256), (64, 64, 512))
# The strides of a scale make no difference while it has one block.
_SEVERAL_BLOCKS = {"m": 64, "n": 256, "k": 512}
_MOST_NAMED = 24
_MOST_SHAPE_TRIALS = 400
_MOST_SHAPES = 32
_VECTOR = 16  # bytes


class Learner:
    """`named` holds the sizes in the kernel's source, and `said` the texts of its refusals."""

    def __init__(self, space: Space, dtype: str, extent: Extent, named: list[list[Hint]], said: list[str]) -> None:
        self._space, self._op, self._dtype, self._extent, self._said = space, space.op, dtype, extent, said
        hints = (hint for rank in zip_longest(*named[:SHAPE_LISTS]) for hint in rank if hint)
        self.named = [own for hint in islice(hints, 500) if (own := {x: hint[x] for x in hint if x in self._op.dims})]

    def anchor(self) -> Probing[Case | None]:
        """A case that the kernel accepts, from among those that kernels usually do."""
        for case in dict.fromkeys(self._likely()):
            if case.fits and (yield case):
                return case
        return None

    def _likely(self) -> Iterator[Case]:
        base = self._sized(self._space.smallest(self._dtype), {"g": 2, "batch": 2, "m": 1, "n": 1, "k": 1})
        turnable = [x for x in self._op.operands if x.role in (Role.FACTOR, Role.SCALE)]
        turnable = [x for x in turnable if not x.described or "transposed" in self._space.layouts(x)][:4]
        orders = [[x for i, x in enumerate(turnable[::-1]) if bits >> i & 1] for bits in range(2 ** len(turnable))]
        numbers = (int(x) for text in self._said for x in re.findall(r"\b\d{1,5}\b", text) if int(x) % 8 == 0 < int(x))
        shapes = chain(
            [_SEVERAL_BLOCKS] * any("_blocks" in dim for x in turnable for dim in x.dims),
            (dict(zip("mnk", sizes, strict=True)) for sizes in _ROUND),
            ({"m": 16, "n": 128, "k": 128} | hint for hint in self.named[:_MOST_NAMED]),
            ({"m": 16, "n": 128, "k": 128, dim: size} for size in sorted(set(numbers))[::-1][:4] for dim in "kn"),
        )
        for turn, shape in enumerate(shapes):
            with suppress(ValueError):  # too large
                for order in orders if turn < 3 else orders[:: max(len(orders) // 4, 1)]:
                    case = self._sized(base, shape)
                    for operand in order:
                        case = _with_layouts(case, operand, Layout(transposed=True))
                    yield case

    def _sized(self, case: Case, sizes: dict[str, int]) -> Case:
        """With groups of equal size."""
        case, grouping = sized(case, sizes, self._space), self._op.grouping
        size = sizes.get(grouping.group_dim)
        return case if size is None else grouping.with_groups(case, [size] * case.sizes()["g"])

    def domain(self, anchor: Case, drawn: Iterator[Case]) -> Probing[tuple[Space, Claims]]:
        """The space around an accepted case, and what would declare it."""
        anchor = replace(alone(anchor), values=self._space.family("signs"), aliased=False)
        if (plain := plainest(anchor, self._space)) != anchor and (yield plain):
            anchor = plain
        pins = yield from self._pins(anchor)
        found = yield from self._layouts(anchor)
        for operand in self._op.operands if found["align"] else ():  # odd sizes then need padding
            if operand.role is Role.FACTOR and "padded" in found["layouts"].get(operand.argument, LAYOUTS):
                anchor = _with_layouts(anchor, operand, replace(_layout(anchor, operand), align=_VECTOR))
        found |= yield from self._sizes(anchor, drawn)
        switched = yield from self._whole_groups(anchor, found["multiples"], pins)
        terms, pins = [*(term_for(name, values) for name, values in pins.items()), *switched], pins | switched
        return Space(self._op, Domain(**combined(self._space.declared, found)), pins), found | {"spec": terms}

    def _pins(self, anchor: Case) -> Probing[dict[str, tuple[Any, ...]]]:
        pins = {}
        for field in (*self._op.scalars, *self._op.grouping.options):
            options, taken = set(self._space.choices(field, self._dtype)), [getattr(anchor, field)]
            for value in sorted(options - {*taken}, key=str):
                sizes = self._op.grouping.sizes_for(field, value)
                taken += [value] * (yield replace(resized(anchor, sizes), **{field: value}))
            if not options <= {*taken}:
                pins[field] = tuple(self._dtype if value is None else value for value in taken)
        return pins

    def _whole_groups(
        self, anchor: Case, multiples: dict[str, int], pins: dict[str, tuple[Any, ...]]
    ) -> Probing[dict[str, tuple[Any, ...]]]:
        """A step of the anchor's group size may be one of any case's own. It then lowers `multiples`."""
        dims = self._op.grouped_dims
        if dims and all(multiples.get(dim) == anchor.group_size for dim in dims):
            sizes = pins.get("group_size") or self._space.choices("group_size", self._dtype)
            for size in sorted({x for x in sizes if x < anchor.group_size}):
                if (yield resized(anchor.changed(group_size=size), dict.fromkeys(dims, anchor.group_size + size))):
                    multiples |= dict.fromkeys(dims, size)
                    return {"whole_groups": (True,)}
        return {}

    def _layouts(self, anchor: Case) -> Probing[dict[str, Any]]:
        taken: dict[Operand, set[str]] = {}
        align = 0
        for operand in self._op.operands:
            own, vector = _layout(anchor, operand), _VECTOR // anchor.itemsize(operand)
            order, other = ("transposed", "contiguous") if own.transposed else ("contiguous", "transposed")
            changes: dict[str, list[dict[str, Any]]] = {
                other: [{"transposed": not own.transposed}],
                "interleaved": [{"interleaved": True}],
                "padded": [{"pad": vector}],
                "stepped": [{"step": 2, "pad": pad} for pad in (0, 1)[: len(operand.dims)]],
                "broadcast": [{"broadcast": (0,)}],
                "offset": [{"offset": vector}],
                "misaligned": [{"offset": 1}],
            }
            taken[operand] = {order}
            for kind in (kind for kind in changes if kind in self._space.layouts(operand)):
                if (yield from _each(_with_layouts(anchor, operand, replace(own, **x)) for x in changes[kind])):
                    taken[operand].add(kind)
            if operand.role is Role.FACTOR and "padded" in taken[operand]:
                align = align if (yield _with_layouts(anchor, operand, replace(own, pad=1, align=0))) else _VECTOR
        possible = Space(self._op, Domain(align=align)).layouts
        layouts = {
            operand.argument: [kind for kind in LAYOUTS if kind in kinds & possible(operand)]
            for operand, kinds in taken.items()
            if not kinds >= possible(operand)
        }
        return {"layouts": layouts, "align": align}

    def _sizes(self, anchor: Case, drawn: Iterator[Case]) -> Probing[dict[str, Any]]:
        multiples: dict[str, int] = {}
        ranges: dict[str, Range] = {}
        fixed = []
        for dim in self._op.dims:
            step = yield from self._step(anchor, dim)
            if step is None:
                fixed.append(dim)
                continue
            multiples |= {dim: step} if step > self._space.multiple(dim) else {}
            low, high = yield from self._range(anchor, dim, step)
            if self._op.grouping.extent_of(dim) == "group":  # every group had those sizes
                count = anchor.sizes()["g"]
                low, high = low if low <= 1 else low * count, high and high * count
            ranges |= {dim: (low, high)} if low or high else {}
        if emptied := self._op.grouping.with_an_empty_group(anchor):
            ranges |= {} if (yield emptied) else {"group": (1, None)}
        shapes = (yield from self._shapes(anchor, fixed, drawn)) if fixed else []
        return {"multiples": multiples, "ranges": ranges, "shapes": shapes}

    def _takes(self, anchor: Case, dim: str, size: int) -> Probing[bool]:
        try:
            case = mapped(anchor, dim, lambda _: size)
        except ValueError:  # the op has no such size
            return False
        return case.fits and (yield case)

    def _own(self, anchor: Case, dim: str) -> int:
        return max(anchor.extents(self._op.grouping.extent_of(dim)))

    def _step(self, anchor: Case, dim: str) -> Probing[int | None]:
        """None if no other size will do. After the finest, steps are tried from the coarsest: a wrong one may crash."""
        size, unit = self._own(anchor, dim), self._space.multiple(dim)
        if (yield from self._holds(anchor, dim, unit)):
            return unit
        found, wrong = 0, [unit]
        for step in (step for step in range(size // unit * unit, unit, -unit) if size % step == 0):
            if found % step == 0 and not (found and any(other % step == 0 for other in wrong)):
                if (yield from self._holds(anchor, dim, step)):
                    found, wrong = step, []
                else:
                    wrong.append(step)
        return found if found and (dim in self._op.sides or found <= 32) else None

    def _holds(self, anchor: Case, dim: str, step: int) -> Probing[bool]:
        """A step must hold twice, or it is chance."""
        size = self._own(anchor, dim)
        for near, far in ((size + step, size + 3 * step), (size - step, size - 3 * step), (size + step, size - step)):
            if min(near, far) > 0 and (yield from self._all(anchor, dim, (near, far))):
                return True
        return False

    def _all(self, anchor: Case, dim: str, sizes: Iterable[int]) -> Probing[bool]:
        for size in sizes:
            if not (yield from self._takes(anchor, dim, size)):
                return False
        return True

    def _range(self, anchor: Case, dim: str, step: int) -> Probing[tuple[int, int | None]]:
        size, extent = self._own(anchor, dim), self._extent
        low = yield from self._edge(anchor, dim, step, size, step)
        if low == step and self._op.grouping.limits(dim)[0]:
            low = 0
        elif low == step:
            low = int(not self._op.most_rows or dim != "m") - (yield from self._takes(anchor, dim, 0))
        furthest = extent.long_k if dim == "k" else extent.size if dim in self._op.sides else extent.count
        furthest = min(max(-(-furthest // step) * step, 4 * size), self._space.limits(dim)[1] // step * step)
        high = yield from self._edge(anchor, dim, step, size, furthest)
        return low, None if high == furthest else high

    def _edge(self, anchor: Case, dim: str, step: int, taken: int, furthest: int) -> Probing[int]:
        """The last size that is accepted on the way from one that is."""
        if furthest == taken or (yield from self._takes(anchor, dim, furthest)):
            return furthest
        while abs(furthest - taken) > step:
            middle = (furthest + taken) // 2 // step * step
            taken, furthest = (middle, furthest) if (yield from self._takes(anchor, dim, middle)) else (taken, middle)
        return taken

    def _shapes(self, anchor: Case, dims: list[str], drawn: Iterator[Case]) -> Probing[list[dict[str, int]]]:
        """Sizes that cannot change alone may be tied to each other, or come from a list."""
        own = {dim: anchor.extents(dim)[0] for dim in dims}
        changes = (*((1, more) for more in (1, -1, 16, -16, 33)), (2, 0), (0.5, 0), (0.25, 0), (3, 0), (4, 0), (0, 1))
        candidates = chain(
            ({dim: int(size * times + more) for dim, size in own.items()} for times, more in changes),
            (own | {dim: hint[dim] for dim in dims if dim in hint} for hint in self.named),
            (dict(zip(dims, sizes, strict=True)) for sizes in product((16, 64, 128, 256), repeat=min(len(dims), 3)))
            if len(dims) <= 3
            else (),
            ({dim: case.extents(dim)[0] for dim in dims} for case in drawn if not case.empty and len(dims) > 1),
        )
        shapes, tried = [own], [own]
        for shape in islice(candidates, _MOST_SHAPE_TRIALS if len(dims) > 1 else len(changes) + len(self.named) + 4):
            if shape not in tried and min(shape.values()) > 0 and len(shapes) < _MOST_SHAPES:
                tried.append(shape)
                with suppress(ValueError):  # the op has no such size
                    case = resized(anchor, shape, self._space.multiple("group"))
                    shapes += [shape] * (case in self._space and case.fits and (yield case))
        return shapes


def _each(cases: Iterable[Case]) -> Probing[bool]:
    for case in cases:
        if not (yield case):
            return False
    return True


def _layout(case: Case, operand: Operand) -> Layout:
    return case.layout(next(each.name for each in case.operands if each.argument == operand.argument))


def _with_layouts(case: Case, operand: Operand, layout: Layout) -> Case:
    """In every problem, where there are several."""
    own = ((each.name, layout) for each in case.operands if each.argument == operand.argument)
    return replace(case, layouts=(*case.layouts, *own))
