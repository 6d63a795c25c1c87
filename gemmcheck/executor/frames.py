"""Read an error's traceback: whose code each frame is, and what it was doing."""

import ast
import dis
import inspect
import linecache
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import FrameType
from typing import Any

from ..properties.syntax import parse

_HARNESS = ("gemmcheck.executor.", "gemmcheck.patches.", "gemmcheck.properties.")
# A kernel uses these, but they are no part of it.
LIBRARIES = frozenset({"torch", "triton", "numpy", "einops", *sys.stdlib_module_names})


@dataclass(frozen=True)
class Frame:
    live: FrameType
    line: int
    offset: int  # of the instruction that failed

    @property
    def module(self) -> str:
        return str(self.live.f_globals.get("__name__", ""))

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def is_the_harness(self) -> bool:
        return self.module.startswith(_HARNESS)

    @property
    def is_the_kernel(self) -> bool:
        return not self.is_the_harness and self.package not in LIBRARIES

    @property
    def is_native(self) -> bool:
        """Cython and TVM's FFI make up frames for compiled code."""
        return Path(self.live.f_code.co_filename).suffix in (".pyx", ".pxi", ".c", ".cc", ".cpp", ".cu", ".h", ".cuh")

    @property
    def place(self) -> str:
        return f"{Path(self.live.f_code.co_filename).name}:{self.line}"

    @property
    def instruction(self) -> str:
        """The offset may be that of a cache behind it."""
        return next(filter("CACHE".__ne__, (dis.opname[code] for code in self.live.f_code.co_code[self.offset :: -2])))

    @property
    def raises(self) -> bool:
        """By a `raise` or an `assert`, and not by something that it called."""
        return self.instruction == "RAISE_VARARGS"

    @property
    def handles_anything(self) -> bool:
        """Whether it is inside an `except` that takes every error."""
        return any(
            isinstance(node, ast.ExceptHandler)
            and node.lineno <= self.line <= (node.end_lineno or 0)
            and (node.type is None or ast.unparse(node.type) in ("Exception", "BaseException"))
            for node in self._nodes()
        )

    def callee(self) -> tuple[str, Any]:
        """The last name in what it was calling, and that function if names alone lead to it. Otherwise "" and None."""
        span = next(islice(self.live.f_code.co_positions(), self.offset // 2, None))
        calls = (node for node in self._nodes() if isinstance(node, ast.Call))
        call = next((x for x in calls if (x.end_lineno, x.end_col_offset) == span[1::2]), None)
        if call is None:
            return "", None
        return getattr(call.func, "attr", getattr(call.func, "id", "")), self._value(call.func)

    def _value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name):
            return {**self.live.f_builtins, **self.live.f_globals, **self.live.f_locals}.get(node.id)
        if isinstance(node, ast.Attribute) and (owner := self._value(node.value)) is not None:
            return inspect.getattr_static(owner, node.attr, None)
        return None

    def _nodes(self) -> list[ast.AST]:
        return _parsed("".join(linecache.getlines(self.live.f_code.co_filename)))


@lru_cache(maxsize=16)
def _parsed(source: str) -> list[ast.AST]:
    with suppress(SyntaxError, ValueError):  # the file has changed since it was imported
        return [node for node in ast.walk(parse(source)) if isinstance(node, ast.Call | ast.ExceptHandler)]
    return []


def frames_of(error: BaseException) -> list[Frame]:
    """From the outermost."""
    frames, entry = [], error.__traceback__
    while entry:
        frames.append(Frame(entry.tb_frame, entry.tb_lineno, max(entry.tb_lasti, 0)))
        entry = entry.tb_next
    return frames


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and those that a wrapper has put its own in place of."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def text_of(error: BaseException) -> str:
    """Without the C++ stack that torch adds in a kernel process."""
    return str(error).partition("\nException raised from ")[0].strip()
