"""The sizes that a kernel's own source and tables name. Dispatch often keys on one of them.

A hint gives some of the sizes m, n, k, g and batch.
"""

import ast
import inspect
import math
import re
import textwrap
from collections.abc import Iterable, Iterator
from itertools import chain, permutations, product, zip_longest
from pathlib import Path
from typing import Any

from ..properties.syntax import parse
from .fingerprint import reachable, written_by_a_library
from .inspection import closure_of
from .tables import Hint, dim_named, hints_in_files

_MOST = 4000
_LARGEST = 2**20
_MOST_DIMS = 4  # a number up to this is likelier a rank or an item's bytes than a size
_ORDERS = {2: ("nk", "kn", "mn", "mk"), 3: ("mnk", "mkn", "nkm")}
# For each comparison with a number, the steps from it to the sizes on either side of the edge, the true one first.
_SIDES: dict[type, tuple[int, ...]] = {ast.Lt: (-1, 0), ast.LtE: (0, 1), ast.Gt: (1, 0), ast.GtE: (0, -1)}
_MIRRORED: dict[type, type] = {ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE}


def shapes_named_by(kernel: Any) -> list[list[Hint]]:
    """Hints in lists by their source: conditions, tuples, files, and lone numbers. A last list has each threshold."""
    values = reachable(kernel)
    conditions: list[Hint] = []
    thresholds: list[Hint] = []
    folders = set()
    for function in [x for x in values if inspect.isfunction(x) and not written_by_a_library(x)]:
        try:
            tree = parse(textwrap.dedent(inspect.getsource(function.__code__)))
        except (OSError, SyntaxError):
            continue
        scope = function.__globals__ | closure_of(function)
        folders.add(Path(function.__code__.co_filename).parent)
        for node in ast.walk(tree):
            conditions += _of_condition(node, scope)
            thresholds += _thresholds_in(node, scope)
            if isinstance(node, ast.Constant | ast.BinOp | ast.Tuple | ast.List):
                values.append(_value(node, scope))
    # A table is looked up by shape, and what it holds is mostly tiles. So keys go first.
    values[:0] = [key for value in values if isinstance(value, dict | set | frozenset) for key in list(value)[:_MOST]]
    texts = {str(value) for value in values if isinstance(value, str | Path)}
    conditions.sort(key=len, reverse=True)
    rows = [*filter(None, map(_of_record, values)), *_in_turn(map(_of_tuple, values))]
    lone = _in_turn(map(_of_number, sorted({x for value in values for x in _numbers_in(value)}, reverse=True)))
    seen: set[frozenset[tuple[str, int]]] = set()
    shapes = [list(_new(hints, seen))[:_MOST] for hints in (conditions, rows, hints_in_files(folders, texts), lone)]
    # Those that name their size go first.
    each = dict.fromkeys(item for hint in sorted(thresholds, key=len) for item in hint.items())
    return [*shapes, [{dim: size} for dim, size in each if 1 < size <= _LARGEST][:_MOST]]


def _new(hints: Iterable[Hint], seen: set[frozenset[tuple[str, int]]]) -> Iterator[Hint]:
    for hint in hints:
        telling = any(map(_is_telling, hint.values())) and all(0 < size <= _LARGEST for size in hint.values())
        if telling and (key := frozenset(hint.items())) not in seen:
            seen.add(key)
            yield hint


def _is_telling(size: int) -> bool:
    """Small sizes and tile edges are drawn often enough anyway."""
    return size > 17 and not any(abs(size - edge) <= 1 for edge in (32, 64, 128))


def _in_turn(lists: Iterable[Iterable[Hint]]) -> list[Hint]:
    """The first of each, then the second of each, and so on."""
    return [hint for hint in chain.from_iterable(zip_longest(*lists)) if hint]


def _value(node: ast.AST, scope: dict[str, Any]) -> Any:
    """Of an expression of literals and global constants; otherwise None."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            found = scope.get(name)
            return found.value if type(found).__name__ == "constexpr" else found  # type: ignore[union-attr]
        case ast.Tuple(items) | ast.List(items) | ast.Set(items):
            return tuple(_value(item, scope) for item in items)
        case ast.BinOp(left, operation, right):
            x, y = _value(left, scope), _value(right, scope)
            if type(x) is type(y) is int and 0 <= y < _LARGEST:
                small = min(y, 64)
                return {ast.Mult: x * y, ast.Add: x + y, ast.LShift: x << small, ast.Pow: x**small}.get(type(operation))
    return None


def _of_condition(node: ast.AST, scope: dict[str, Any]) -> list[Hint]:
    """Sizes that make a condition true, and those just across its edges."""
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        parts = [hints[:8] for part in node.values if (hints := _of_condition(part, scope))][:4]
        merged = ({dim: size for hint in choice for dim, size in hint.items()} for choice in product(*parts))
        return list(merged)[:32]
    return [hint for comparison in _comparisons(node, scope) for hint in _compared(*comparison)]


def _thresholds_in(node: ast.AST, scope: dict[str, Any]) -> Iterator[Hint]:
    """Each number that a size is compared with. Where its name does not say which size, it is given to all three."""
    for subject, _, value in _comparisons(node, scope):
        is_tuple = isinstance(subject, ast.Tuple) and isinstance(value, tuple)
        for part, size in zip(subject.elts, value, strict=False) if is_tuple else [(subject, value)]:  # type: ignore[attr-defined]
            if type(size) is int and (dim := _dim_of(part)):
                yield {dim: size}
            elif type(size) is int and size > _MOST_DIMS and not _is_a_remainder(part):
                yield dict.fromkeys("mnk", size)


def _is_a_remainder(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)


def _comparisons(node: ast.AST, scope: dict[str, Any]) -> Iterator[tuple[ast.AST, type, Any]]:
    """What is compared, how, and with which value."""
    if not isinstance(node, ast.Compare):
        return
    for left, operation, right in zip([node.left, *node.comparators], node.ops, node.comparators, strict=False):
        kind: type = type(operation)
        if _value(right, scope) is None:
            left, right, kind = right, left, _MIRRORED.get(kind, kind)
        value = _value(right, scope)
        several = kind in (ast.In, ast.NotIn) and isinstance(value, tuple | list | set | frozenset | dict)
        for each in list(value)[:_MOST] if several else [value]:
            yield left, kind, each


def _compared(subject: ast.AST, kind: type, value: Any) -> list[Hint]:
    if isinstance(subject, ast.Tuple) and isinstance(value, tuple):
        pairs = zip(map(_dim_of, subject.elts), value, strict=False)
        return [{dim: size for dim, size in pairs if dim and type(size) is int}]
    if type(value) is not int:
        return []
    if _is_a_remainder(subject):
        return []
    if dim := _dim_of(subject):
        return [{dim: value + step} for step in _SIDES.get(kind, (0,))]
    step = _SIDES.get(kind, (0,))[0]
    return [{dim: value + step} for dim in "knm"] if value > 17 else []


def _dim_of(node: ast.AST) -> str | None:
    return dim_named(getattr(node, "id", None) or getattr(node, "attr", ""))


def _of_record(value: object) -> Hint:
    pairs = value.items() if isinstance(value, dict) else ()
    return {dim: size for key, size in pairs if (dim := dim_named(str(key))) and type(size) is int}


def _of_tuple(value: object) -> list[Hint]:
    if isinstance(value, str) and re.fullmatch(r"\d+([x,_]\d+){1,2}", value):
        value = tuple(map(int, re.findall(r"\d+", value)))
    sizes = [x for x in value if type(x) is int] if isinstance(value, tuple | list) else []
    if all(size <= 256 and size & (size - 1) == 0 for size in sizes):  # a tile
        return []
    return [dict(zip(dims, sizes, strict=True)) for dims in _ORDERS.get(len(sizes), ())]


def _numbers_in(value: object) -> list[int]:
    return [x for x in (value if isinstance(value, tuple) else [value]) if type(x) is int and _is_telling(x)]


def _of_number(number: int) -> list[Hint]:
    """As each size; and as a limit on one size, or on the product of two."""
    found = [{dim: number + step} for step in (0, 1) for dim in "knm"]
    if 4096 < number < 2**30:
        found += [dict.fromkeys(dims, math.isqrt(number) + 1) for dims in permutations("mnk", 2)]
    return found
