"""Tell a reproducer how a Module was made, since the driver can load neither torch nor the user's code."""

import ast
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..outcome import ModuleUse
from ..properties.syntax import parse
from .code import Code
from .modules import AsFunction, init_inputs_for
from .source import source_of


def use_of(code: Code, kernel: Any, reference: Any, function: Any) -> ModuleUse | None:
    """`function` is what `kernel_function` made of the kernel."""
    if not isinstance(function, AsFunction):
        return None
    places = {id(x): at for at, x in enumerate(function.parameters)}
    names = tuple((name, places[id(x)]) for name, x in function.module.named_parameters(remove_duplicate=False))
    use = ModuleUse(names, has_buffers=any(True for _ in function.module.buffers()))
    if inspect.isclass(kernel):
        lines, arguments = _as_source(init_inputs_for(kernel, reference))
        return replace(use, arguments=arguments, lines=tuple(lines))
    if not (code.source or code.reference) and (source := source_of(kernel, blank_parameters=True)):
        return replace(use, instance=source[1], lines=tuple(source[0]))
    return use


def _as_source(get_init_inputs: Callable[[], Any] | None) -> tuple[list[str], str]:
    """Literals if they are such, so that the script needs no second file."""
    text = repr(list(get_init_inputs() if get_init_inputs else ()))
    with suppress(SyntaxError, ValueError):
        ast.literal_eval(parse(text, "eval"))
        return [], text[1:-1]
    lines, expression = source_of(get_init_inputs) or ([], "get_init_inputs")
    return lines, f"*{expression}()"
