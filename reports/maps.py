"""A map of wrong elements: its edges, its caption, and its form as text."""

from collections.abc import Iterator
from itertools import groupby, pairwise

from .measures import WrongMap

_USUAL_TILE = (64, 64)


def row_edges(shown: WrongMap) -> dict[int, str]:
    """Each is a "tile" or a "group". Tiles start afresh in each group."""
    starts = pairwise([0, *shown.groups, shown.shape[0]])
    tiles = {row: "tile" for start, end in starts for row in _tiles(shown, 0, start, end)}
    return tiles | dict.fromkeys(shown.groups, "group")


def column_edges(shown: WrongMap) -> range:
    return _tiles(shown, 1, 0, shown.shape[1])


def _tiles(shown: WrongMap, axis: int, start: int, end: int) -> range:
    """None where they would be as dense as the cells."""
    side = (shown.tile or _USUAL_TILE)[axis]
    return range(start + side - shown.origin[axis] % side, end, side) if side > shown.cell[axis] else range(0)


def runs(shown: WrongMap) -> Iterator[tuple[str, int, int, int, int]]:
    """Each run of like cells: its character, and its column, row, width and height in elements."""
    (rows, columns), (height, width) = shown.shape, shown.cell
    for row, line in enumerate(shown.grid):
        x, y = 0, row * height
        for mark, cells in groupby(line):
            end = min(x + width * len(list(cells)), columns)
            yield mark, x, y, end - x, min(height, rows - y)
            x = end


def caption(shown: WrongMap) -> str:
    part = "{} rows × {} columns".format(*shown.shape)
    part += " from row {}, column {}".format(*shown.origin) * any(shown.origin)
    cells = ", in cells of {}×{}".format(*shown.cell) * (max(shown.cell) > 1)
    tiles = "{}×{}".format(*(shown.tile or _USUAL_TILE)) + ("" if shown.tile else ", assumed")
    return f"Wrong elements of the first failing case ({shown.sizes}): {part}{cells}. Tiles: {tiles}."


def as_text(shown: WrongMap) -> str:
    height, width = shown.cell
    cuts = [0, *(edge // width for edge in column_edges(shown)), None]
    rules = {row // height: "-="[kind == "group"] for row, kind in sorted(row_edges(shown).items(), key=_groups_last)}
    lines = []
    for row, cells in enumerate(shown.grid):
        line = "|".join(cells[start:end] for start, end in pairwise(cuts))
        lines += [rules[row] * len(line)] if row in rules else []
        lines.append(line)
    return "\n".join([*lines, "", "# wrong   + partly   . right   | - tile edges   = group edges"])


def _groups_last(edge: tuple[int, str]) -> bool:
    return edge[1] == "group"
