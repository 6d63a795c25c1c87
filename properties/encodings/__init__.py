"""What is particular to a number format: a file for each kind, and the table of them. None loads torch.

`base.py` lists what an encoding knows. A format's bits and range are facts of the oracle, in `oracles/formats.py`.
Block scales go with any of these, so `block_scales.py` is not in the table.
"""

from collections.abc import Iterable

from ...oracles.formats import FP32, TF32, Format
from .base import Encoding
from .floats import Floats
from .fp8 import Fp8
from .integers import Integers

ENCODINGS: list[Encoding] = [
    Floats(),
    Fp8(),
    Integers(),
]


def encoding_of(form: Format) -> Encoding:
    name = (FP32 if form is TF32 else form).name
    return next(each for each in ENCODINGS if name in each.operands or name in each.outputs)


def shared_encoding(dtypes: Iterable[str]) -> Encoding | None:
    """That of some operands, if they all have the same."""
    names = set(dtypes)
    return next((each for each in ENCODINGS if names.issubset(each.operands)), None)


def operand_dtypes() -> tuple[str, ...]:
    return tuple(name for each in ENCODINGS for name in each.operands)


def output_dtypes() -> tuple[str, ...]:
    return tuple(name for each in ENCODINGS for name in each.outputs)
