"""Which built-in targets can show a change to a place in the device code.

A target qualifies if its kernel calls the function, if some plan of its path takes every branch on the way there,
and if the changed code can matter to it, as a batch's index cannot to `mm`.
"""

import ast
import re
from collections.abc import Iterator
from functools import cache
from itertools import product
from types import SimpleNamespace

from gemmcheck.targets.builtin import PATHS

from .mutants import device_functions, sites, statement_of
from .operators import Site

Route = tuple[str, str]  # an op and a path

_IN_CUDA = ("cuda", "wgmma", "simt")
ROUTES = tuple((op, path) for op in PATHS for path in PATHS[op] if path not in _IN_CUDA and "+" not in path)

# In the tables below, a pattern is searched for in "op path".
_KERNELS = {
    "dense_kernel": "^b?mm",
    "grouped_kernel": "^grouped_mm",
    "listed_kernel": "^grouped_gemm",
    "m_grouped_kernel": "^m_grouped_mm",
    "block_fp8_kernel": "^block_fp8",
    "add_slices_kernel": "split_k",
    "skinny_triton_kernel": "^skinny_mm",
}
_STRIDED_OUTPUT = "m_grouped_mm|skinny_mm|grouped_gemm"
# Code that can matter only on some routes. On the rest it is a constant, unused, or 64 bits wide already.
_MATTERS = {
    "even_mn": "^(b?mm|block_fp8_matmul) pointer",
    "even_k": "(?<!grouped_gemm) pointer",
    "[ab]_strides": " (?!tma)",
    "a_matrix|a_index|part|length|first_block|first_matrix": "bmm|split_k",
    "b_matrix|b_index|matrix|across": "bmm|grouped_mm|split_k",
    "first_row": "^grouped_mm",
    "column": "^(?!skinny_mm)",
    "depth": "tma",
    "k > 0": "grouped_gemm|m_grouped_mm",
    r"address_tile (.* \* )?element": _STRIDED_OUTPUT,
    r"strides.*\.to\(tl\.int64": "^(?!grouped_gemm)",
    r"n\.to\(tl\.int64": f"^(?!{_STRIDED_OUTPUT})",
}


def routes_for(function: str, site: Site) -> list[Route]:
    """Never empty for code that runs: if it matters on no route, any that runs it will do."""
    running = [route for route in ROUTES if _runs(route, function, site)]
    statement = statement_of(site)
    parts = [site.node, *(statement.targets if isinstance(statement, ast.Assign) else ())]
    if isinstance(parent := site.ancestors[-1], ast.BinOp) and isinstance(parent.op, ast.Mult):
        parts.append(parent)  # a factor matters only where the other is not always 0
    text = " ".join([function, *map(ast.unparse, parts)])
    patterns = [pattern for code, pattern in _MATTERS.items() if re.search(rf"\b({code})\b", text)]
    return [route for route in running if all(_is(route, pattern) for pattern in patterns)] or running


def _is(route: Route, pattern: str) -> bool:
    return bool(re.search(pattern, " ".join(route)))


def _runs(route: Route, function: str, site: Site) -> bool:
    return _is_called(route, function) and _can_take(route, tuple(_branches(site)))


@cache
def _is_called(route: Route, function: str) -> bool:
    if function in _KERNELS:
        return _is(route, _KERNELS[function])
    return any(_runs(route, caller, site) for caller, site in _names() if ast.unparse(site.node) == function)


@cache
def _names() -> list[tuple[str, Site]]:
    """Each place where one device function names another."""
    functions = device_functions()
    every = ((name, site) for name, (_, function) in functions.items() for site in sites(function))
    return [(name, site) for name, site in every if isinstance(site.node, ast.Name) and site.node.id in functions]


def _branches(site: Site) -> Iterator[tuple[str, bool]]:
    """The conditions on the way to a site, each with the value that it must have."""
    for parent, child in zip(site.ancestors, (*site.ancestors[1:], site.node), strict=True):
        if isinstance(parent, ast.If) and child is not parent.test:
            yield ast.unparse(parent.test), child in parent.body
        elif isinstance(parent, ast.IfExp) and child is not parent.test:
            yield ast.unparse(parent.test), child is parent.body


@cache
def _can_take(route: Route, branches: tuple[tuple[str, bool], ...]) -> bool:
    return any(all(_may_be(*branch, known) for branch in branches) for known in _constants(route))


def _constants(route: Route) -> Iterator[dict[str, object]]:
    """What the device code may be specialised on, as far as that differs between routes."""
    flags = ({False, _is(route, _MATTERS[flag])} for flag in ("even_mn", "even_k"))
    for even_mn, even_k, strided in product(*flags, {False, _is(route, _STRIDED_OUTPUT)}):
        plan = SimpleNamespace(path=route[1], even_mn=even_mn, even_k=even_k)
        if _is(route, "skinny_mm"):
            plan.out_vector = 1
        yield {"PLAN": plan, "scales": () if _is(route, "block_fp8") else None, "strides": () if strided else None}


def _may_be(condition: str, value: bool, known: dict[str, object]) -> bool:
    try:
        return bool(eval(condition, {}, known)) is value
    except (NameError, AttributeError):  # it depends on the operands
        return True
