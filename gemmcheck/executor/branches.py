"""From the lines that a call ran, to the branches of the kernel's own Python that it took and that it passed by."""

import ast
import inspect
import linecache
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import NamedTuple

from ..properties.syntax import parse
from .frames import LIBRARIES
from .packages import own_packages, package_of

_NOT_OWN = LIBRARIES | {"gemmcheck", "hypothesis"}  # whose hook runs at any collection of garbage
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class _Branch(NamedTuple):
    place: str
    lines: range
    within: range | None  # the branch that holds it
    raises: bool


def is_the_kernels(module: str) -> bool:
    return module.partition(".")[0] not in _NOT_OWN


def home_of(target: Callable[..., object]) -> str:
    """Empty unless it is a function of the kernel's own."""
    inner = inspect.unwrap(target) if inspect.isfunction(target) else None
    return inner.__code__.co_filename if inspect.isfunction(inner) and is_the_kernels(str(inner.__module__)) else ""


def branches(hit: Mapping[CodeType, set[int]], home: str = "") -> tuple[frozenset[str], frozenset[str]]:
    """Those that ran, with each function itself; and the outermost of those that did not, unless they just raise.

    The latter are of the target's own package. `home` is the target's file, unless that is the first to have run.
    """
    each = {x: _in_one(x.co_filename, x.co_firstlineno, x.co_name, frozenset(lines)) for x, lines in hit.items()}
    own = own_packages(home or next(iter(hit)).co_filename) if hit else ()
    passed_by = [passed for code, (_, passed) in each.items() if package_of(code.co_filename) in own]
    return frozenset().union(*[taken for taken, _ in each.values()]), frozenset().union(*passed_by)


@lru_cache(maxsize=1024)
def _in_one(file: str, line: int, name: str, lines: frozenset[int]) -> tuple[frozenset[str], frozenset[str]]:
    taken, passed = set(), set()
    for branch in _branches_of(file, line, name):
        if not lines.isdisjoint(branch.lines):
            taken.add(branch.place)
        elif not branch.raises and branch.within and not lines.isdisjoint(branch.within):
            passed.add(branch.place)
    return frozenset(taken), frozenset(passed)


@lru_cache(maxsize=1024)
def _branches_of(file: str, line: int, name: str) -> tuple[_Branch, ...]:
    if not (function := _functions_in(file).get((line, name))):
        return ()
    path, whole = Path(file), range(line, (function.end_lineno or line) + 1)
    shown = f"{path.parent.name}/{path.name}" if path.with_name("__init__.py").exists() else path.name
    return _Branch(f"{shown}:{function.lineno}", whole, None, False), *_inside(function.body, whole, shown)


@lru_cache(maxsize=16)
def _functions_in(file: str) -> dict[tuple[int, str], _Function]:
    """By the first line, which is a decorator's if there is one, and the name."""
    with suppress(SyntaxError, ValueError):  # the file has changed since it was imported
        nodes = (x for x in ast.walk(parse("".join(linecache.getlines(file)))) if isinstance(x, _Function))
        return {(min(x.lineno for x in (node, *node.decorator_list)), node.name): node for node in nodes}
    return {}


def _inside(body: list[ast.stmt], within: range, file: str) -> Iterator[_Branch]:
    for node in (x for x in body if not isinstance(x, _Function | ast.ClassDef)):
        blocks = [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]
        blocks += [x.body for x in (*getattr(node, "handlers", ()), *getattr(node, "cases", ()))]
        for block in filter(None, blocks):
            lines = range(block[0].lineno, (block[-1].end_lineno or 0) + 1)
            yield _Branch(f"{file}:{lines.start}", lines, within, isinstance(block[-1], ast.Raise))
            yield from _inside(block, lines, file)
