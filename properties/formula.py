"""A condition on cases, as a user writes it: `k > 64 and k % 64 != 0 and b.transposed`.

docs/ci.md lists the names. The text is parsed as a Python expression, and never run as one.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise, product
from typing import Any

from ..oracles.formats import FORMATS, format_of
from .case import Case
from .checks import check_choice
from .facts import OF_AN_OPERAND, each_of, readers
from .ops import Op
from .syntax import parse
from .values.families import FAMILIES

_MOST_CHARACTERS = 4000
_SIGNS = {"≠": "!=", "≤": "<=", "≥": ">=", "×": "*", "&&": " and ", "||": " or "}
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
_WORDS = {"dtype": FORMATS, "b_dtype": FORMATS, "out_dtype": FORMATS, "values": FAMILIES}

Value = Callable[[dict[str, Any]], Any]


class Formula:
    """Raises ValueError, naming the part that it cannot read."""

    def __init__(self, text: object, op: Op) -> None:
        if not isinstance(text, str) or not 0 < len(text.strip()) <= _MOST_CHARACTERS:
            raise ValueError(f"a condition should be text of 1 to {_MOST_CHARACTERS} characters, as in 'k % 16 != 0'")
        self.text, self._readers = text.strip(), readers(op)
        # A report's own line goes on to say what makes no difference.
        source = " ".join(re.sub(r";\s*any .*", "", text.lower()).split())
        for sign, plain in _SIGNS.items():
            source = source.replace(sign, plain)
        try:
            self._node = parse(re.sub(r"(?<![=!<>])=(?!=)", "==", source), mode="eval").body
            self.holds = self._truth(self._node)
        except (SyntaxError, RecursionError, MemoryError):
            raise ValueError(f"cannot read the condition {text!r}; write it as in 'k > 64 and b.transposed'") from None
        except ValueError as error:
            raise ValueError(f"in the condition {text!r}: {error}") from None

    @property
    def value(self) -> Value:
        """What it comes to, given what its names are."""
        return self._value(self._node, "")

    @property
    def names(self) -> list[str]:
        return sorted(set(self._names(self._node)))

    def _truth(self, node: ast.expr) -> Callable[[Case], bool]:
        match node:
            case ast.Call(ast.Name("any"), [inner], []):
                of_one, used = self._value(inner, ""), sorted(set(self._names(inner)))
                return lambda case: _holds_of_any(of_one, (x for x in each_of(case, used) if len(x) == len(used)))
        if isinstance(node, ast.BoolOp):
            parts, combine = [*map(self._truth, node.values)], all if isinstance(node.op, ast.And) else any
            return lambda case: combine(part(case) for part in parts)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            denied = self._truth(node.operand)
            return lambda case: not denied(case)
        value, names = self._value(node, ""), sorted(set(self._names(node)))

        def holds(case: Case) -> bool:
            each = product(*(set(self._readers[name](case)) for name in names))
            return _holds_of_any(value, (dict(zip(names, values, strict=True)) for values in each))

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
            case ast.Call(ast.Name("cdiv"), [left, right], []) if not about:
                size, tile = self._value(left, ""), self._value(right, "")
                return lambda facts: _cdiv(size(facts), tile(facts))
            case ast.BoolOp(sign, parts) if not about:
                values, combine = [self._value(x, "") for x in parts], all if isinstance(sign, ast.And) else any
                return lambda facts: combine(value(facts) for value in values)
            case ast.UnaryOp(ast.Not(), operand) if not about:
                denied = self._value(operand, "")
                return lambda facts: not denied(facts)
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
            check_choice(f"layout of {operand}", word.partition(".")[2], OF_AN_OPERAND)
        names = [name for name in self._readers if "." not in name]
        raise ValueError(check_choice("name", word, names, "or an operand and its layout, as in b.transposed"))


def _holds_of_any(value: Value, each: Iterator[dict[str, Any]]) -> bool:
    for facts in each:
        with suppress(ZeroDivisionError):
            if value(facts):
                return True
    return False


def _cdiv(size: int, tile: int) -> int:
    return -(-size // tile)


@lru_cache(maxsize=2**10)
def formula_of(text: str, op: Op) -> Formula:
    return Formula(text, op)
