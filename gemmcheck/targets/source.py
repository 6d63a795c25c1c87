"""Python source that stands for a live callable in a reproducer: a lambda, a partial, a local function."""

import ast
import inspect
import linecache
import sys
import textwrap
from collections.abc import Iterable
from functools import partial
from typing import Any

from ..properties.syntax import parse
from .compiled import compiled_from, is_torch_module
from .inspection import (
    closure_of,
    code_objects,
    extension_of,
    function_within,
    is_in_a_test,
    is_literal,
    is_triton_kernel,
    reference_into,
    reference_to,
)
from .operators import path_of
from .reference import Reference
from .registration import Registration


class _NoSource(Exception):
    pass


def source_of(
    value: Any, needs: dict[str, Registration] | None = None, *, blank_parameters: bool = False
) -> tuple[list[str], str] | None:
    """Statements, which also register the ops that it needs, and then an expression. None if a part has no source.

    `blank_parameters` is for a module that will be given others.
    """
    writer = _Writer(blank_parameters)
    try:
        for registration in (needs or {}).values():
            writer.register(registration)
        expression = writer.express(value)
    except _NoSource:
        return None
    return writer.lines, expression


class _Writer:
    def __init__(self, blank_parameters: bool) -> None:
        self._blank_parameters = blank_parameters
        self.lines: list[str] = []
        self._bound: dict[str, Any] = {}
        self._modules: dict[int, str] = {}

    def register(self, registration: Registration) -> None:
        for module in registration.modules:
            self.lines += reference_into(module, "").source()[0]
        for call in registration.calls:
            self.lines.append(f"torch.{call.function}({self._arguments(call.args, call.keywords)})")

    def express(self, value: Any) -> str:
        if is_literal(value):
            return repr(value)
        if type(value) in (list, tuple):
            return f"{type(value).__name__}([{', '.join(map(self.express, value))}])"
        if type(value) is dict:
            return f"{{{', '.join(f'{self.express(k)}: {self.express(v)}' for k, v in value.items())}}}"
        if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
            return str(value)
        if self._blank_parameters and isinstance(value, sys.modules["torch"].nn.Parameter):
            return "torch.nn.Parameter()"
        if isinstance(value, partial):
            self.lines.append("import functools")
            return f"functools.partial({self._arguments((value.func, *value.args), value.keywords)})"
        if path := value.name if type(value).__name__ == "_OpNamespace" else path_of(value):
            return f"torch.ops.{path}"
        if inspect.ismodule(value) and not extension_of(value):
            return self._import(reference_into(value.__name__, ""))
        if not is_in_a_test(value) and (reference := reference_to(value)):
            return self._import(reference)
        if (compiled := compiled_from(value)) and compiled.original is not value:
            return f"torch.compile({self._arguments([compiled.original], compiled.options)})"
        if inspect.ismethod(value):
            return f"{self.express(value.__self__)}.{value.__name__}"
        if inspect.isclass(value):
            return self._define_class(value)
        if is_torch_module(value):
            return self._build(value)
        if inspect.isfunction(function := _beneath_its_decorators(value)):
            return self._define(function, value)
        raise _NoSource

    def _arguments(self, args: Iterable[Any], keywords: dict[str, Any]) -> str:
        return ", ".join([*map(self.express, args), *(f"{name}={self.express(x)}" for name, x in keywords.items())])

    def _import(self, reference: Reference) -> str:
        lines, expression = reference.source()
        self.lines += lines
        return expression

    def _build(self, module: Any) -> str:
        """A torch module, from its attributes: the arguments that it was made with are not known."""
        name = self._modules.setdefault(id(module), f"module_{len(self._modules)}")
        if name not in self._bound:
            blank = vars(sys.modules["torch"].nn.Module())
            self._bound[name] = module
            state = {key: x for key, x in module.__getstate__().items() if key not in blank or x != blank[key]}
            self.lines.append(f"torch.nn.Module.__init__({name} := object.__new__({self.express(type(module))}))")
            self.lines += [f"vars({name}).update({self.express(state)})"] if state else []
            if compiled := compiled_from(module):
                self.lines.append(f"{name}.compile({self._arguments((), compiled.options)})")
        return name

    def _define_class(self, cls: type) -> str:
        if self._bound.setdefault(cls.__name__, cls) is not cls:
            raise _NoSource
        try:
            node = parse(textwrap.dedent(inspect.getsource(cls)))
        except (OSError, TypeError, SyntaxError):
            raise _NoSource from None
        methods = [x for x in (getattr(x, "__func__", x) for x in vars(cls).values()) if inspect.isfunction(x)]
        scope = dict(vars(sys.modules[cls.__module__]))
        for method in methods:
            scope |= closure_of(method)
        self._bind_names(node, scope, methods)
        self.lines.append(ast.unparse(node))
        return str(cls.__name__)

    def _bind(self, name: str, value: Any) -> None:
        if name in self._bound:
            if self._bound[name] is not value:
                raise _NoSource
            return
        self._bound[name] = value
        if inspect.ismodule(value) and value.__name__.startswith("triton."):
            self.lines.append(f"import {value.__name__} as {name}")
        elif (expression := self.express(value)) != name:
            self.lines.append(f"{name} = {expression}")

    def _bind_names(self, node: ast.AST, scope: dict[str, Any], functions: list[Any]) -> None:
        local = {name for each in functions for code in code_objects(each.__code__) for name in code.co_varnames}
        for name in dict.fromkeys(part.id for part in ast.walk(node) if isinstance(part, ast.Name)):
            if name in scope and name not in local:
                self._bind(name, scope[name])

    def _define(self, function: Any, decorated: Any) -> str:
        node = _node_of(function)
        if isinstance(node, ast.FunctionDef):
            if function is decorated and node.decorator_list:  # what they made of it is another object, of its name
                node.name, node.decorator_list = f"plain_{node.name}", []
            while self._bound.setdefault(node.name, decorated) is not decorated:
                node.name += "_"
        defaults = zip(reversed(node.args.defaults), reversed(function.__defaults__ or ()), strict=False)
        for default, value in defaults:
            if isinstance(default, ast.Name):
                self._bind(default.id, value)
        self._bind_names(node, function.__globals__ | closure_of(function), [function])
        if isinstance(node, ast.Lambda):
            return f"({ast.unparse(node)})"
        self.lines.append(ast.unparse(node))
        return node.name


def _beneath_its_decorators(value: Any) -> Any:
    """The function whose `def` made this value; or else the value itself."""
    inner = inspect.unwrap(value) if not is_triton_kernel(value) and callable(value) else value
    if inner is not value and inspect.isfunction(inner) and inner.__globals__.get(inner.__name__) is value:
        return inner if getattr(_node_of(inner), "decorator_list", None) else value
    return function_within(value)


def _node_of(function: Any) -> ast.Lambda | ast.FunctionDef:
    code = function.__code__
    spots = [(line, column) for line, _, column, end in code.co_positions() if line and column and end]
    found: list[ast.Lambda | ast.FunctionDef] = []
    for node in ast.walk(parse("".join(linecache.getlines(code.co_filename)))):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if min([node.lineno, *(part.lineno for part in node.decorator_list)]) == code.co_firstlineno:
                found.append(node)
        elif isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno:
            # Several may share a line: the right one is the innermost that holds all the instructions.
            start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
            if all(start <= spot <= end for spot in spots):
                found.append(node)
    if not found:
        raise _NoSource
    return found[-1]
