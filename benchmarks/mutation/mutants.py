"""Every mutant that the operators make of the device code in `gemmcheck.impl`. The code is read, not imported."""

import ast
import copy
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import gemmcheck

from .operators import OPERATORS, Site, words


@dataclass(frozen=True)
class Mutant:
    id: str  # function/operator/statement/change, and a number if those are not enough
    operator: str
    module: str
    function: ast.FunctionDef
    site: Site
    new: str

    @property
    def change(self) -> str:
        return f"{ast.unparse(self.site.node)}  ->  {ast.unparse(ast.parse(self.new))}"

    @property
    def source(self) -> str:
        """Of the whole mutated function."""
        node = self.site.node
        new = ast.parse(self.new).body[0] if isinstance(node, ast.stmt) else ast.parse(self.new, mode="eval").body
        return ast.unparse(copy.deepcopy(self.function, {id(node): new})) + "\n"


@cache
def device_functions() -> dict[str, tuple[str, ast.FunctionDef]]:
    """Each jit function by its name, with its module. No search calls a backward pass, and so none has mutants."""
    root, found = Path(gemmcheck.__file__).parent, {}
    for file in sorted({*(root / "impl").rglob("*.py")} - {root / "impl" / "grouped" / "outer.py"}):
        module = ".".join(file.relative_to(root.parent).with_suffix("").parts)
        for node in ast.parse(file.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.FunctionDef) and any("triton.jit" in ast.unparse(x) for x in node.decorator_list):
                found[node.name] = module, node
    return found


@cache
def all_mutants() -> tuple[Mutant, ...]:
    return tuple(mutant for module, function in device_functions().values() for mutant in mutate(module, function))


def mutate(module: str, function: ast.FunctionDef) -> Iterator[Mutant]:
    seen: Counter[str] = Counter()
    for site in sites(function):
        for name, operator in OPERATORS.items():
            for change, new in operator(site):
                stem = "/".join([function.name, name, _name_statement(statement_of(site)), change])
                seen[stem] += 1
                yield Mutant(stem + f"/{seen[stem]}" * (seen[stem] > 1), name, module, function, site, new)


def sites(function: ast.FunctionDef) -> Iterator[Site]:
    """The statements and expressions of its body, in the order of the source."""
    scope = {argument.arg for argument in function.args.args}

    def visit(node: ast.AST, ancestors: tuple[ast.AST, ...]) -> Iterator[Site]:
        if isinstance(node, ast.stmt | ast.expr):
            yield Site(node, ancestors, frozenset(scope))
        for child in ast.iter_child_nodes(node):
            yield from visit(child, (*ancestors, node))
        if isinstance(node, ast.Assign):
            scope.update(name.id for name in ast.walk(node.targets[0]) if isinstance(name, ast.Name))

    for statement in function.body:
        yield from visit(statement, (function,))


def statement_of(site: Site) -> ast.stmt:
    return next(node for node in (site.node, *reversed(site.ancestors)) if isinstance(node, ast.stmt))


def _name_statement(statement: ast.stmt) -> str:
    """By the first variable that it assigns, or else by its first word."""
    return words(statement).partition("-")[0]
