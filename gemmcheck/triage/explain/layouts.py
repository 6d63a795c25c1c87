"""What a condition may say of where operands lie: their layouts and strides, and how two strides compare."""

from collections.abc import Collection, Iterator
from functools import partial, reduce
from itertools import combinations

from ...properties.case import Case
from ...properties.declaring import Claims
from ...properties.domain import LAYOUTS
from ...properties.ops import Operand
from ...properties.space import Space
from ..condition import LAYOUT, Clause, listed
from .fitting import Candidate
from .sizes import Quantity, SizeClauses, cost_of
from .table import Table

_MOST_KINDS = 3  # of layout, of which any one will do
_DENSE = ("contiguous", "offset", "misaligned")
# Each as a plain operand has it, and otherwise; and the layouts that a kernel may take if it needs the first.
_OF_A_PLACE = {
    "{0}.dense": ("{}.is_contiguous()", "not {}.is_contiguous()", _DENSE),
    "{0}.aligned": ("{} is 16-byte aligned", "{} is not 16-byte aligned", ()),
    "not {0}.gaps": ("{} has no gaps", "{} has gaps", {*LAYOUTS} - {"padded"}),
    "not {0}.column_major": ("{} is not column-major", "{} is column-major", {*LAYOUTS} - {"transposed"}),
}
# What a kernel may take for the stride between matrices, if it never reads that; and the layouts for which it is.
_IN_PLACE_OF_THE_MATRIX_STRIDE = {
    ("rows", "row_stride"): _DENSE,
    ("columns", "column_stride"): ("transposed", *_DENSE[1:]),
    ("rows", "columns"): ("transposed", *_DENSE),
}
_STRIDE_ALONG = {"columns": "column_stride", "rows": "row_stride", "matrices": "matrix_stride"}  # innermost first


class LayoutClauses:
    """`case` is the shrunk one. `of_one` is "problem" if each of those has operands of its own."""

    def __init__(self, table: Table, case: Case, space: Space, of_one: str, sizes: SizeClauses) -> None:
        self._table, self._case, self._space, self._of_one, self._sizes = table, case, space, of_one, sizes

    def __iter__(self) -> Iterator[Candidate]:
        operands = self._space.op.operands
        for operand in operands:
            yield from self._kinds(operand)
            yield from self._places(operand)
            yield from self._strides(operand)
            yield from self._broadcasts(operand) if operand.dims[1:] else ()
            yield from self._between_matrices(operand) if operand.dims[2:] else ()
        for pair in combinations(operands, 2):
            yield from self._unlike(*pair) if pair[0].dims == pair[1].dims else ()

    def _needed(self, of: Collection[Operand], formula: str, text: str, cost: float, claims: Claims) -> Candidate:
        names = [operand.argument for operand in of]

        def plain(case: Case) -> Case:
            return reduce(self._space.plainest, (x for x in case.operands if x.argument in names), case)

        subject = f"{LAYOUT} of {' and '.join(names)}"
        clause = partial(Clause, subject, text, formula, need=True, of_one=self._of_one, claims=claims, without=plain)
        return Candidate(formula, self._table.where(formula), cost, clause)

    def _hidden_by(self, formula: str, text: str, cost: float) -> Candidate:
        clause = partial(Clause, "", text, formula, of_one=self._of_one)
        return Candidate(formula, self._table.where(formula), cost, clause)

    def _allowed(self, operand: Operand) -> list[str]:
        return [kind for kind in LAYOUTS if kind in self._space.layouts(operand)]

    def _only(self, kinds: Collection[str], *operands: Operand) -> Claims:
        left = {x.argument: [kind for kind in self._allowed(x) if kind in kinds] for x in operands}
        return {"layouts": left} if all({"contiguous", "transposed"} & {*own} for own in left.values()) else {}

    def _kinds(self, operand: Operand) -> Iterator[Candidate]:
        name, others = operand.argument, [kind for kind in self._allowed(operand) if kind != "contiguous"]
        for kinds in (x for count in range(_MOST_KINDS) for x in combinations(others, count + 1)):
            formula, claims = " or ".join(f"{name}.{x}" for x in kinds), self._only({*LAYOUTS} - {*kinds}, operand)
            formula = f"({formula})" if kinds[1:] else formula
            yield self._needed([operand], formula, f"{name} is {listed(kinds)}", 1 + 4 * len(kinds), claims)
        for kind in others:
            yield self._hidden_by(f"not {name}.{kind}", f"{name} is not {kind}", 6)

    def _places(self, operand: Operand) -> Iterator[Candidate]:
        name = operand.argument
        for fact, (usual, otherwise, taken) in _OF_A_PLACE.items():
            formula = fact.format(name)
            claims = self._only(taken, operand) if taken else {"align": 16} if name in ("a", "b") else {}
            yield self._hidden_by(formula, usual.format(name), 6.5)
            yield self._needed(
                [operand], f"not {formula}".removeprefix("not not "), otherwise.format(name), 6.5, claims
            )

    def _strides(self, operand: Operand) -> Iterator[Candidate]:
        name, anchor = operand.argument, self._table.rows_of[self._case]
        for stride in ("row", "column"):
            formula, text = f"{name}.{stride}_stride", f"the {stride} stride of {name}"
            claims = (
                self._only({*LAYOUTS} - {"transposed", "stepped", "broadcast"}, operand) if stride == "column" else {}
            )
            yield self._hidden_by(f"{formula} == 1", f"{text} is 1", 7)
            yield self._needed([operand], f"{formula} != 1", f"{text} is not 1", 7, claims)
            yield self._needed([operand], f"{formula} > 1", f"{text} is over 1", 7, claims)
            for value in [value for value, rows in self._table.column(formula).items() if value > 1 and rows & anchor]:
                yield self._needed([operand], f"{formula} == {value}", f"{text} is {value}", 11 + cost_of(value), {})
            dividend = _in_torchs_words(operand).get(f"{stride}_stride", text)
            for period in (2, 4, 8, 16):
                quantity = Quantity(formula, dividend, 8, f"stride of {name}", self._of_one)
                yield from self._sizes.remainders(quantity, period)

    def _broadcasts(self, operand: Operand) -> Iterator[Candidate]:
        """Along one dimension, as where a kernel has a path for a weight that a batch shares."""
        words, claims = _in_torchs_words(operand), self._only({*LAYOUTS} - {"broadcast"}, operand)
        for stride in (x for x in _STRIDE_ALONG.values() if x in words):
            yield self._needed([operand], f"{operand.argument}.{stride} == 0", f"{words[stride]} = 0", 6, claims)

    def _between_matrices(self, operand: Operand) -> Iterator[Candidate]:
        """As where a kernel reads a [G, K, N] as a [G × K, N]."""
        name, words = operand.argument, _in_torchs_words(operand)
        plainest = "contiguous" if "contiguous" in self._allowed(operand) else "transposed"
        for at, (factors, kinds) in enumerate(_IN_PLACE_OF_THE_MATRIX_STRIDE.items()):
            formula = f"{name}.matrix_stride != {' * '.join(f'{name}.{x}' for x in factors)}"
            text = f"{words['matrix_stride']} ≠ {' × '.join(map(words.__getitem__, factors))}"
            if plainest in kinds:
                yield self._needed([operand], formula, text, 7.5 + at / 10, self._only(kinds, operand))

    def _unlike(self, one: Operand, other: Operand) -> Iterator[Candidate]:
        """As where a kernel reads both with the strides of one. A dimension of size 1 has no stride that counts."""
        x, y, claims = one.argument, other.argument, self._only(_DENSE, one, other)
        along = list(_STRIDE_ALONG.items())[: len(one.dims)]
        formula = " or ".join(f"{x}.{size} > 1 and {x}.{stride} != {y}.{stride}" for size, stride in along)
        if len(along) == len(one.dims):
            yield self._needed([one, other], f"({formula})", f"{x}.stride() ≠ {y}.stride()", 7.5, claims)
        for _, stride in along if along[1:] else ():
            text = " ≠ ".join(_in_torchs_words(each)[stride] for each in (one, other))
            yield self._needed([one, other], f"{x}.{stride} != {y}.{stride}", text, 8, claims)


def _in_torchs_words(operand: Operand) -> dict[str, str]:
    """Its sizes and strides."""
    name, dims, words = operand.argument, operand.dims, {}
    for at, (size, stride) in zip(range(len(dims))[::-1], _STRIDE_ALONG.items(), strict=False):
        words[size] = dims[at].upper() if len(dims[at]) == 1 else f"{name}.size({at})"
        words[stride] = f"{name}.stride({at})"
    return words
