"""The source of a short adapter or setup, which a reproducer carries in place of importing the user's file.

The file is read and not imported, since that would load torch.
"""

import ast
import sys
from pathlib import Path

from ..properties.syntax import parse
from .reference import Reference, is_reserved

_MOST_LINES = 10


def adapter_source(reference: Reference) -> list[str] | None:
    """The statements that define it, if it only hands its operands on to a kernel that lives elsewhere.

    A copy of the kernel itself would go on failing once that is mended.
    """
    needed = _statements(reference)
    if not needed:
        return None
    nodes = [node for statement in needed for node in ast.walk(statement)]
    in_torch = any(isinstance(x, ast.Attribute) and ast.unparse(x).startswith(("torch._", "torch.ops.")) for x in nodes)
    return _lines(needed, reference) if in_torch or not all(map(is_reserved, _modules(needed))) else None


def setup_source(reference: Reference) -> list[str] | None:
    """The statements that do what it does, if it only sets switches such as torch's."""
    if not (needed := _statements(reference)):
        return None
    *imports, function = needed
    if not isinstance(function, ast.FunctionDef) or ast.unparse(function.args):
        return None
    sets = all(isinstance(x, ast.Assign) and isinstance(x.targets[0], ast.Attribute) for x in function.body)
    statements = [*imports, *function.body]
    return _lines(statements, reference) if sets and not any(isinstance(x, ast.FunctionDef) for x in imports) else None


def _statements(reference: Reference) -> list[ast.stmt] | None:
    """Those of its file that it needs. None if the file does more than import and define."""
    try:
        body = parse(Path(reference.location).read_bytes()).body if reference.location.endswith(".py") else []
    except (OSError, SyntaxError, ValueError):
        return None
    binders: dict[str, list[ast.stmt]] = {}
    for statement in filter(_counts, body):
        if not (parts := _bindings(statement)):
            return None
        for name, part in parts:
            binders.setdefault(name, []).append(part)
    needed: list[ast.stmt] = []
    waiting = [reference.attribute]
    while waiting:
        name = waiting.pop()
        if name.startswith("__"):
            return None
        for statement in (x for x in binders.get(name, ()) if x not in needed):
            needed.append(statement)
            if any(isinstance(x, ast.Global) or getattr(x, "decorator_list", None) for x in ast.walk(statement)):
                return None
            waiting += [x.id for x in ast.walk(_bare(statement)) if isinstance(x, ast.Name)]
    return sorted(needed, key=lambda statement: statement.lineno)


def _counts(statement: ast.stmt) -> bool:
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    is_main = isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"
    return not (is_text or is_main)


def _bindings(statement: ast.stmt) -> list[tuple[str, ast.stmt]]:
    """Each name that it binds, with a statement that binds that one alone. Empty if it may do anything else."""
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
            return [(name, statement)]
        case ast.Import(names=names):
            return [(x.asname or x.name.partition(".")[0], ast.copy_location(ast.Import([x]), x)) for x in names]
        case ast.ImportFrom(module=module, names=names, level=0) if names[0].name != "*":
            return [(x.asname or x.name, ast.copy_location(ast.ImportFrom(module, [x], 0), x)) for x in names]
    return []


def _bare(statement: ast.stmt) -> ast.stmt:
    """Take a function's docstring and annotations away."""
    if isinstance(statement, ast.FunctionDef):
        statement.body, statement.returns = [*filter(_counts, statement.body)] or statement.body, None
        for argument in (x for x in ast.walk(statement.args) if isinstance(x, ast.arg)):
            argument.annotation = None
    return statement


def _modules(statements: list[ast.stmt]) -> list[str]:
    nodes = [node for statement in statements for node in ast.walk(statement)]
    plain = [alias.name for x in nodes if isinstance(x, ast.Import) for alias in x.names]
    return plain + [x.module or "" for x in nodes if isinstance(x, ast.ImportFrom)]


def _lines(statements: list[ast.stmt], reference: Reference) -> list[str] | None:
    texts, root = [ast.unparse(statement) for statement in statements], Path(reference.folder)
    tops = {module.partition(".")[0] for module in _modules(statements)} - sys.stdlib_module_names
    if "" in tops or sum(text.count("\n") + 1 for text in texts) > _MOST_LINES:
        return None
    beside = any((root / top).is_dir() or any(root.glob(f"{top}.*")) for top in tops)
    return [*(["import sys", f"sys.path.insert(0, {str(root)!r})"] if beside else []), *texts]
