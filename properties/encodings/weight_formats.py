"""The table of the formats that a preset of several stages may have for its weights."""

from ..specs.terms import Terms
from .microscaled import Microscaled
from .packed import Nf4, Packed
from .scaled_fp8 import ScaledFp8
from .weights import Weights

# In each, the first is the default.
OF_CODES: dict[str, type[Weights]] = {"int4": Packed, "int2": Packed, "int8": Packed, "nf4": Nf4}
MICROSCALED: dict[str, type[Weights]] = dict.fromkeys(("mxfp4", "mxfp8", "nvfp4"), Microscaled)
OF_EXPERTS: dict[str, type[Weights]] = {"none": Weights, **OF_CODES, **MICROSCALED, "e4m3": ScaledFp8}


def read_weights(terms: Terms, formats: dict[str, type[Weights]]) -> Weights:
    terms.rename("bits", "format", "int{}")
    name = terms.choice("format", formats)
    return formats[name].read(name, terms)
