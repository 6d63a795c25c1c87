"""A condition on cases, as a user writes it: `k > 64 and k % 64 != 0 and b.transposed`.

docs/ci.md lists the names. The text is parsed as a Python expression, and never run as one.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise, product
from typing import Any

from ..oracles.formats import FORMATS, format_of
from .case import Case
from .checks import check_choice
from .domain import LAYOUTS, USES
from .ops import OPS, Op
from .space import uses
from .syntax import parse
from .values.families import FAMILIES

_MOST_CHARACTERS = 4000
_SIGNS = {"≠": "!=", "≤": "<=", "≥": ">=", "&&": " and ", "||": " or "}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, among: item in among,
    ast.NotIn: lambda item, among: item not in among,
}
_FACTS: dict[str, Callable[[Case], Any]] = {
    "always": lambda case: True,
    "dtype": lambda case: case.dtype,
    "b_dtype": lambda case: case.b_dtype or case.dtype,
    "out_dtype": lambda case: case.out_format.name,
    "values": lambda case: case.values,
    "config": lambda case: -1 if case.config is None else case.config,
    "autotunes": lambda case: case.config is None,
    "unused": lambda case: case.unused,
    "fenced": lambda case: bool(case.fence),
    "earlier_calls": lambda case: bool(case.before),
    "repeated": lambda case: case.count > 1 and not case.way.on_gpu,
    **{name: fact for op in OPS.values() for name, fact in op.grouping.facts.items()},
}
_WORDS = {"dtype": FORMATS, "b_dtype": FORMATS, "out_dtype": FORMATS, "values": FAMILIES}

# Each value that a name has in a case: a size has one for each problem or group.
Reader = Callable[[Case], list[Any]]
Value = Callable[[dict[str, Any]], Any]


class Formula:
    """Raises ValueError, naming the part that it cannot read."""

    def __init__(self, text: object, op: Op) -> None:
        if not isinstance(text, str) or not 0 < len(text.strip()) <= _MOST_CHARACTERS:
            raise ValueError(f"a condition should be text of 1 to {_MOST_CHARACTERS} characters, as in 'k % 16 != 0'")
        self.text, self._readers = text.strip(), _readers(op)
        # A report's own line goes on to say what makes no difference.
        source = " ".join(re.sub(r";\s*any .*", "", text.lower()).split())
        for sign, plain in _SIGNS.items():
            source = source.replace(sign, plain)
        try:
            self.holds = self._truth(parse(re.sub(r"(?<![=!<>])=(?!=)", "==", source), mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError):
            raise ValueError(f"cannot read the condition {text!r}; write it as in 'k > 64 and b.transposed'") from None
        except ValueError as error:
            raise ValueError(f"in the condition {text!r}: {error}") from None

    def _truth(self, node: ast.expr) -> Callable[[Case], bool]:
        if isinstance(node, ast.BoolOp):
            parts, combine = [*map(self._truth, node.values)], all if isinstance(node.op, ast.And) else any
            return lambda case: combine(part(case) for part in parts)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            denied = self._truth(node.operand)
            return lambda case: not denied(case)
        value, names = self._value(node, ""), sorted(set(self._names(node)))

        def holds(case: Case) -> bool:
            for values in product(*(set(self._readers[name](case)) for name in names)):
                with suppress(ZeroDivisionError):
                    if value(dict(zip(names, values, strict=True))):
                        return True
            return False

        return holds

    def _names(self, node: ast.expr) -> Iterator[str]:
        written = (ast.unparse(part) for part in ast.walk(node) if isinstance(part, ast.Name | ast.Attribute))
        return (name for name in written if name in self._readers)

    def _value(self, node: ast.expr, about: str) -> Value:
        """`about` is the name that it is compared with, where that has words or pairs for values."""
        match node:
            case ast.Compare(left, signs, others) if not about and all(type(sign) in _OPERATORS for sign in signs):
                return self._comparison([left, *others], signs)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS and not about:
                first, second = self._value(left, ""), self._value(right, "")
                return lambda facts: _OPERATORS[type(sign)](first(facts), second(facts))
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)) if not about:
                return lambda facts: -number
            case ast.Constant(int() | float() as number) if not about:
                return lambda facts: number
            case ast.Tuple([ast.Constant(int() as bn), ast.Constant(int() as bk)]) if about == "block_size":
                return lambda facts: (bn, bk)
            case ast.Name() | ast.Attribute() | ast.Constant(str()):
                return self._word(ast.unparse(node).strip("'"), about)
        raise ValueError(f"{ast.unparse(node)!r} has no meaning here")

    def _comparison(self, sides: list[ast.expr], signs: list[ast.cmpop]) -> Value:
        about = next((name for name in map(ast.unparse, sides) if name in (*_WORDS, "block_size")), "")
        values = [self._value(sides[0], about)]
        for side, sign in zip(sides[1:], signs, strict=True):
            several = isinstance(sign, ast.In | ast.NotIn)
            items = [self._value(x, about) for x in (getattr(side, "elts", [side]) if several else [side])]
            values.append((lambda facts, xs=items: [x(facts) for x in xs]) if several else items[0])  # type: ignore[misc]
            if several and len(signs) > 1:
                raise ValueError("'in' cannot be chained with another comparison")
        return lambda facts: all(
            _OPERATORS[type(sign)](x(facts), y(facts)) for sign, (x, y) in zip(signs, pairwise(values), strict=True)
        )

    def _word(self, word: str, about: str) -> Value:
        if word in self._readers and _WORDS.get(word) is _WORDS.get(about) and (word == "block_size") <= bool(about):
            return lambda facts: facts[word]
        if about in _WORDS:
            word = check_choice("value family", word, FAMILIES) if about == "values" else format_of(word).name
            return lambda facts: word
        if word in self._readers:
            raise ValueError(f"{word} should be compared with one of its own values")
        operands = {name.partition(".")[0] for name in self._readers if "." in name}
        if (operand := word.partition(".")[0]) in operands and "." in word:
            check_choice(f"layout of {operand}", word.partition(".")[2], LAYOUTS)
        names = [name for name in self._readers if "." not in name]
        raise ValueError(check_choice("name", word, names, "or an operand and its layout, as in b.transposed"))


def _readers(op: Op) -> dict[str, Reader]:
    def reader(fact: Callable[..., Any], *more: str) -> Reader:
        return lambda case: [fact(case, *more)]

    def laid_out(case: Case, argument: str, kind: str) -> bool:
        return any(kind in (case.layout_kinds(x) or ("contiguous",)) for x in case.operands if x.argument == argument)

    found: dict[str, Reader] = {dim: operator.methodcaller("extents", dim) for dim in op.extents}
    numbers = ("alpha", "beta", "block_size", *op.grouping.options)
    found |= {name: reader(getattr, name) for name in numbers if name in op.fields}
    found |= {name: reader(fact) for name, fact in _FACTS.items()}
    found |= {name: reader(lambda case, use: use in uses(case), name) for name in USES}
    return found | {f"{x.argument}.{kind}": reader(laid_out, x.argument, kind) for x in op.operands for kind in LAYOUTS}
