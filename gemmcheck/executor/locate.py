"""Say where the wrong elements of an output lie, and which terms of their sums went astray."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..oracles.fetching import fetch
from ..oracles.floats import round_to
from ..oracles.verdict import Mismatch
from ..properties.case import Case
from ..properties.outputs.lowering import origin
from ..properties.outputs.windows import Window

_TILES = (256, 128, 64, 32, 16)
# With fewer wrong elements, a part of K may account for them by chance.
_FEWEST = 12


def locate(case: Case, window: Window, got: Tensor, mismatch: Mismatch) -> str:
    """`got` and `mismatch` are the window's."""
    if window.parts is None:
        return ", ".join(_in_any_tensor(mismatch.box, window.shape))
    *outer, columns = mismatch.box
    shape = case.out_shapes[window.output]
    if window.shape != shape:
        return ""
    name, count = case.spec.grouping.spelling.name.format(window.output), len(case.out_shapes)
    places = [f"{name} of {count}"] if count > 1 else []
    if len(outer) == 2:
        nouns = ("group", "groups") if case.spec.out_dims[0] == "g" else ("matrix", "matrices")
        places += _along(*nouns, outer[0], shape[0], tiled=False)
        places += _along("row", "rows", outer[1], shape[1])
    elif outer:
        places += _rows(case, outer[0], shape[0])
    places += _along("column", "columns", columns, shape[-1])
    where = ", ".join(places) or ("the whole output" if mismatch.count > got.numel() // 2 else "scattered elements")
    terms = _terms(case, window, got, mismatch)
    return f"{where}; {terms}" if terms else where


def _in_any_tensor(box: tuple[tuple[int, int], ...], shape: tuple[int, ...]) -> Iterator[str]:
    """Only a matrix has rows: of a result of [tokens, slots, N], they might be the tokens or the slots."""
    *outer, columns = zip(box, shape, strict=True)
    if len(outer) == 1:
        yield from _along("row", "rows", *outer[0])
    else:
        for dim, (own, size) in enumerate(outer):
            yield from (f"{x} in dimension {dim}" for x in _along("index", "indices", own, size, tiled=False))
    yield from _along("column", "columns", *columns)


def _rows(case: Case, box: tuple[int, int], m: int) -> list[str]:
    first, last = box
    grouping = case.spec.grouping
    noun, starts, sizes = grouping.noun, grouping.row_starts(case), [rows for rows, _, _ in case.products]
    for index, (start, size) in enumerate(zip(starts, sizes, strict=False)):
        if start <= first <= last < start + size:
            which = [f"{noun} {index} of {len(sizes)}"] * (len(sizes) > 1)
            return which + _along("row", "rows", (first - start, last - start), size)
    if first in starts[1:]:
        return [f"{noun}s from {starts.index(first)} on"]
    return _along("row", "rows", box, m - case.unused)


def _along(one: str, many: str, box: tuple[int, int], size: int, *, tiled: bool = True) -> list[str]:
    first, last = box
    if first <= size // 8 and last >= size - 1 - size // 8:  # some elements are right by luck
        return []
    text = f"{one} {first}" if first == last else f"{many} {first} to {last}"
    tile = next((tile for tile in _TILES if first == size // tile * tile > 0 and last == size - 1), None)
    return [f"the {one} tail after tiles of {tile} ({text})" if tile and tiled else f"{text} of {size}"]


def _terms(case: Case, window: Window, got: Tensor, mismatch: Mismatch) -> str:
    if len(mismatch.sample) < _FEWEST or got.ndim == 1:
        return ""
    rows, addends = [], []
    for index in mismatch.sample:
        for region, product in window.parts or ():
            own = [at - start for at, start in zip(index, origin(region, len(index)), strict=True)]
            if all(0 <= at < size for at, size in zip(own, product.shape, strict=True)):
                one = product.window(*(slice(at, at + 1) for at in own))
                a, b = (x.double() * (s.spread(x) if s else 1) for x, s in ((one.a, one.a_scale), (one.b, one.b_scale)))
                rows.append(one.alpha * a.flatten() * b.flatten())
                addends += [one.beta * one.c.double().sum()] if one.beta and one.c is not None else []
    if len(rows) != len(mismatch.sample) or len({len(row) for row in rows}) > 1:  # groups along K
        return ""
    terms = torch.stack(rows)
    parts = dict(_parts_of_k(terms.shape[1]))
    figures = [torch.stack([got[index] for index in mismatch.sample]).double()]
    figures += [terms.sum(1) + (torch.stack(addends) if addends else 0), *(terms[:, x].sum(1) for x in parts.values())]
    values, sums, *of_parts = fetch([torch.stack(figures)])()[0]
    fitting: dict[tuple[int, range], str] = {}
    for (name, part), of_part in zip(parts.items(), of_parts, strict=True):
        for sign, verb in ((-1, "lacks"), (1, "counts twice")):
            if torch.equal(round_to(sums + sign * of_part, case.out_format), values):
                fitting.setdefault((sign, range(terms.shape[1])[part]), f"each sum {verb} {name}")
    return fitting.popitem()[1] if len(fitting) == 1 else ""  # among equal terms, any may be the one


def _parts_of_k(k: int) -> Iterator[tuple[str, slice]]:
    for tile in (tile for tile in _TILES[::-1] if tile < k):
        last = (k - 1) // tile * tile
        yield f"the last K tile (terms from {last} on)", slice(last, k)
        yield f"the first K tile (terms up to {tile - 1})", slice(tile)
    if k > 1:
        yield "its last term", slice(k - 1, k)
        yield "its first term", slice(1)
