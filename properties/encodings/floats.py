"""fp32, fp16 and bf16, for which the families are written."""

from .base import Encoding

FLOATS = ("fp32", "fp16", "bf16")


class Floats(Encoding):
    operands = outputs = FLOATS
