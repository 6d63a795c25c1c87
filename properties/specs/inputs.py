"""The tensors of a function, as people write them: `x[m,k] w[2*n,k] ids[m,2]:int32<n`."""

import keyword
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ...oracles.formats import FORMATS, INT32, Format, format_of
from ..checks import check_choice
from ..sizes import dim_named
from ..ways import GPU_WAYS

_MOST_TENSORS, _MOST_DIMS, _MOST_RANK = 64, 8, 6
UNKNOWN = "?"  # a length of an output that follows no formula
UINT8 = Format("uint8", "uint8", 1, 8, 1.0, 255.0, integer=True)
_INDEX_FORMATS = {
    "int32": INT32,
    "int64": Format("int64", "int64", 8, 63, 1.0, 2.0**63 - 1, integer=True),
    "uint8": UINT8,
    "bool": Format("bool", "bool", 1, 1, 1.0, 1.0, integer=True),
}
_SPELLINGS = {"long": "int64", "int": "int32"}
# Conditions and calls have another use for these.
_TAKEN = {"always", "any", "cdiv", "config", "dtype", "b_dtype", "out_dtype", "values", "group", "unused", "fenced"}
_TAKEN |= {"positive_poison", "later_group"}
_TAKEN |= {"frozen", "repeated", "autotunes", "earlier_calls", "mixed_blocks", "padding_block", "aliasing", *GPU_WAYS}
TAKEN_BY_CALLS = {"out", "grad", "out_dtype"}
_TENSOR = re.compile(r"([^\s,;\[\]]*)\s*\[([^\[\]]*)\]((?:\s*(?::|<|>=?)\s*[\w.*/]+)*)[\s,;]*")
_SIZE_NAME = re.compile("[a-z]+(?:_[a-z]+)*")
_EXAMPLE = 'as in "x[m,k] w[n,k] bias[n]"'


class Length(NamedTuple):
    """The product of some sizes and a number, divided by another and rounded down."""

    dims: tuple[str, ...] = ()
    times: int = 1
    per: int = 1

    def __str__(self) -> str:
        factors = [str(self.times)] * (self.times != 1 or not self.dims) + [*self.dims]
        return "*".join(factors) + f"/{self.per}" * (self.per != 1)

    def at(self, sizes: Mapping[str, int]) -> int:
        return math.prod([sizes[dim] for dim in self.dims]) * self.times // self.per


@lru_cache(maxsize=2**10)
def length_of(text: str) -> Length:
    """Raises ValueError."""
    if text == UNKNOWN:
        return Length()
    product, slash, per = re.sub(r"(?<=\d)(?=[a-z])", "*", "".join(text.lower().split())).partition("/")
    factors = product.rstrip("/").split("*")
    per = per.removeprefix("/")
    numbers, names = [x for x in factors if x.isdecimal()], [x for x in factors if not x.isdecimal()]
    if not all(_SIZE_NAME.fullmatch(x) for x in names) or (slash and not (per.isdecimal() and int(per) and names)):
        raise ValueError(f"cannot read the size {text!r}; write a name of letters, a number, or a form as 2*n or k/32")
    if taken := next((x for x in names if x in _TAKEN or keyword.iskeyword(x)), None):
        raise ValueError(f"a size cannot be named {taken}, since conditions use that word; choose another")
    if not (times := math.prod(map(int, numbers))):
        raise ValueError(f"the size {text!r} is 0; a function is checked on tensors that hold something")
    return Length(tuple(map(dim_named, names)), times, int(per or 1))


@dataclass(frozen=True)
class Described:
    """An input, a module's parameter, or an output."""

    name: str
    lengths: tuple[str, ...]  # none for a scalar
    form: Format | None = None  # otherwise it has the case's dtype
    below: str = ""  # its values are whole numbers from 0 to under this length
    least: str = ""  # ">0" or ">=0"
    contiguous: bool = False  # it has no other layout
    fixed: bool = False  # it gets no gradient
    viewed_as: str = ""  # the torch dtype that a kernel gets its bytes in, where torch can do little with that

    def __str__(self) -> str:
        marks = [f":{self.form.name}" if self.form else "", f"<{self.below}" * bool(self.below), self.least]
        return f"{self.name}[{','.join(self.lengths)}]{''.join(marks)}{':contiguous' * self.contiguous}"

    @property
    def is_real(self) -> bool:
        return not (self.form and self.form.integer)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(dim for text in self.lengths for dim in length_of(text).dims))


def read_inputs(given: object) -> tuple[Described, ...]:
    """From text, or a list of texts. Raises ValueError, naming the part at fault."""
    texts = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(f"inputs is {given!r}, but should be text, {_EXAMPLE}")
    inputs = read_tensors(" ".join(map(str, texts)).strip().strip("'\""))
    if not inputs:
        raise ValueError(f"the inputs name no tensor; list each with its sizes, {_EXAMPLE}")
    names = [each.name for each in inputs]
    for each in inputs:
        _check_input(each, names.count(each.name), {dim for x in inputs for dim in x.dims})
    if len({dim for each in inputs for dim in each.dims}) > _MOST_DIMS:
        raise ValueError(f"the inputs have over {_MOST_DIMS} named sizes; give some of them as numbers")
    return inputs


def read_tensors(text: str) -> tuple[Described, ...]:
    found = tuple(_each_in(text.strip().lower()))
    if len(found) > _MOST_TENSORS:
        raise ValueError(f"there are {len(found)} tensors, but the most is {_MOST_TENSORS}")
    return found


def form_named(name: str) -> Format:
    """Of an input or an output."""
    word = name.removeprefix("torch.")
    return _INDEX_FORMATS.get(_SPELLINGS.get(word, word)) or format_of(word)


def _each_in(text: str) -> Iterator[Described]:
    at = 0
    while at < len(text):
        if not (found := _TENSOR.match(text, at)):
            how = f"give each a name and sizes, {_EXAMPLE}; a single number is alpha[]"
            raise ValueError(f"cannot read the inputs from {text[at:]!r} on; {how}")
        name, inside, marks = found.groups()
        parts = [part.strip() for part in inside.split(",")] if inside.strip() else []
        lengths = tuple(part if part == UNKNOWN else str(length_of(part)) for part in parts)
        yield Described(name, lengths, **_marks(name, marks))  # type: ignore[arg-type]
        at = found.end()


def _marks(name: str, text: str) -> dict[str, object]:
    found: dict[str, object] = {}
    for sign, word in re.findall(r"(:|<|>=?)\s*([\w.*/]+)", text):
        if sign == "<":
            found["below"] = str(length_of(word))
        elif sign != ":":
            if word not in ("0", "0.0"):
                raise ValueError(f"{name} is given {sign}{word}, but the only lower limits are >0 and >=0")
            found["least"] = f"{sign}0"
        elif word == "contiguous":
            found["contiguous"] = True
        else:
            known = {*_INDEX_FORMATS, *_SPELLINGS, *FORMATS, "contiguous"}
            try:
                found["form"] = form_named(word)
            except ValueError:
                check_choice(f"dtype of {name}", word, sorted(known))
    return found


def _check_input(each: Described, times: int, dims: set[str]) -> None:
    name = each.name
    if not re.fullmatch(r"[a-z_][a-z0-9_]*", name) or keyword.iskeyword(name):
        raise ValueError(f"the input {str(each)!r} needs a name of letters and digits, {_EXAMPLE}")
    if name in TAKEN_BY_CALLS:
        raise ValueError(f"an input cannot be named {name}; inputs go by their order, so any other name will do")
    if times > 1:
        raise ValueError(f"{times} inputs are named {name}; give each its own name, whatever the case of its letters")
    if len(each.lengths) > _MOST_RANK or UNKNOWN in each.lengths:
        raise ValueError(f"the input {name} should have at most {_MOST_RANK} sizes, each a name or a number")
    if each.below and each.is_real:
        raise ValueError(f"{name} has an upper limit, so it needs an integer dtype, as in {name}[m]:int32<{each.below}")
    if each.form in (INT32, _INDEX_FORMATS["int64"]) and not each.below:
        raise ValueError(f"say what the values of {name} lie under, as in {each}<n or {each}<100")
    if unknown := [dim for dim in length_of(each.below or "1").dims if dim not in dims]:
        raise ValueError(f"the values of {name} lie under {unknown[0]}, but no input has that size")
