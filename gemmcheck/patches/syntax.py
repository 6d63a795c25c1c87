"""Give a kernel's Python the meaning that Triton's compiler gives it. The interpreter of 3.6 and 3.7 gives it Python's.

This rewrites the source to call `meanings.py`. Each new node has the place of the one that it stands for.
"""

import ast
from typing import Any

_MEANINGS = "_as_compiled"  # that module's name among a kernel's globals
_TAKE_PLAIN_VALUES = ("float", "int", "len", "list", "isinstance", "getattr", "hasattr")


def mend_syntax() -> None:
    from triton.runtime import interpreter as it

    from . import meanings

    transform = it.FunctionRewriter._transform_ast
    setattr(it, _MEANINGS, meanings)  # the interpreter copies its own globals to each kernel's
    it.FunctionRewriter._transform_ast = lambda self, source: ast.fix_missing_locations(
        _Rewriter().visit(transform(self, source))
    )


def _call(meaning: str, at: ast.AST, *args: ast.expr, keywords: list[ast.keyword] | None = None) -> ast.expr:
    function = ast.Attribute(ast.Name(_MEANINGS, ast.Load()), meaning, ast.Load())
    return ast.copy_location(ast.Call(function, list(args), keywords or []), at)


def _plain(node: ast.expr) -> ast.expr:
    return node if isinstance(node, ast.Constant | ast.Starred) else _call("plain", node, node)


def _deferred(node: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Lambda(ast.arguments([], [], None, [], [], None, []), _plain(node)), node)


class _Rewriter(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        """A node's parts are rewritten before it is."""
        if isinstance(node, ast.arguments):  # whose annotations the interpreter reads as text
            return node
        self.generic_visit(node)
        rewrite = getattr(self, f"rewrite_{type(node).__name__}", None)
        return (rewrite and rewrite(node)) or node

    def rewrite_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return _call("and_" if isinstance(node.op, ast.And) else "or_", node, *map(_deferred, node.values))

    def rewrite_UnaryOp(self, node: ast.UnaryOp) -> ast.AST | None:
        return _call("not_", node, _plain(node.operand)) if isinstance(node.op, ast.Not) else None

    def rewrite_IfExp(self, node: ast.IfExp) -> ast.AST:
        return _call("choose", node, _plain(node.test), _deferred(node.body), _deferred(node.orelse))

    def rewrite_BinOp(self, node: ast.BinOp) -> None:
        node.left, node.right = _plain(node.left), _plain(node.right)

    def rewrite_Compare(self, node: ast.Compare) -> None:
        node.left, node.comparators = _plain(node.left), [*map(_plain, node.comparators)]

    def rewrite_Attribute(self, node: ast.Attribute) -> ast.AST | None:
        if node.attr == "value" and isinstance(node.ctx, ast.Load):
            return _call("value_of", node, node.value)
        if node.attr != "type":  # which a constexpr has of its own
            node.value = _call("owner", node.value, node.value, ast.Constant(node.attr))
        return None

    def rewrite_Call(self, node: ast.Call) -> ast.AST | None:
        name = node.func.id if isinstance(node.func, ast.Name) else ""
        if name in ("min", "max"):
            return _call("extreme", node, node.func, *node.args, keywords=node.keywords)
        if name in _TAKE_PLAIN_VALUES:
            node.args = [*map(_plain, node.args)]
        return None

    def rewrite_Assign(self, node: ast.Assign) -> None:
        node.value = _call("variable", node, node.value)

    def rewrite_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            node.value = _call("annotated", node, node.value, node.annotation)

    def rewrite_AugAssign(self, node: ast.AugAssign) -> ast.AST | None:
        if not isinstance(node.target, ast.Name):
            return None
        before = ast.copy_location(ast.Name(node.target.id, ast.Load()), node.target)
        after = ast.copy_location(ast.BinOp(_plain(before), node.op, _plain(node.value)), node)
        return ast.copy_location(ast.Assign([node.target], _call("variable", node, after)), node)

    def rewrite_Return(self, node: ast.Return) -> None:
        if node.value:
            node.value = _call("returned", node, node.value)

    def rewrite_For(self, node: ast.For) -> None:
        if isinstance(loop := node.iter, ast.Call) and ast.unparse(loop.func).rpartition(".")[2] == "range":
            node.iter = _call("counters", loop, *loop.args, keywords=loop.keywords)

    def rewrite_While(self, node: ast.While) -> None:
        node.test = _call("condition", node.test, node.test)

    def rewrite_Assert(self, node: ast.Assert) -> ast.AST:
        return ast.copy_location(ast.Expr(_call("assert_", node, node.test, *filter(None, [node.msg]))), node)
