"""The formats of numbers, and the names that people give them."""

from dataclasses import dataclass

from .spelling import did_you_mean


@dataclass(frozen=True)
class Format:
    name: str
    torch_name: str
    itemsize: int
    bits: int  # of the significand, the leading one included
    smallest_normal: float
    largest: float
    integer: bool = False

    @property
    def fp8(self) -> bool:
        return self.itemsize == 1 and not self.integer

    @property
    def smallest_subnormal(self) -> float:
        return self.smallest_normal * 2.0 ** (1 - self.bits)


FP32 = Format("fp32", "float32", 4, 24, 2.0**-126, (2 - 2.0**-23) * 2.0**127)
FP16 = Format("fp16", "float16", 2, 11, 2.0**-14, 65504.0)
BF16 = Format("bf16", "bfloat16", 2, 8, 2.0**-126, (2 - 2.0**-7) * 2.0**127)
E4M3 = Format("e4m3", "float8_e4m3fn", 1, 4, 2.0**-6, 448.0)
E5M2 = Format("e5m2", "float8_e5m2", 1, 3, 2.0**-14, 57344.0)
# What a tensor core keeps of an fp32 operand. No tensor has it as its dtype.
TF32 = Format("tf32", "float32", 4, 11, 2.0**-126, (2 - 2.0**-10) * 2.0**127)

INT8 = Format("int8", "int8", 1, 7, 1.0, 127.0, integer=True)
INT32 = Format("int32", "int32", 4, 31, 1.0, 2.0**31 - 1, integer=True)

FORMATS = {f.name: f for f in (FP32, FP16, BF16, E4M3, E5M2, INT8, INT32)}
_SPELLINGS = {
    **FORMATS,
    **{f.torch_name: f for f in FORMATS.values()},
    "float": FP32,
    "f32": FP32,
    "half": FP16,
    "f16": FP16,
    "e4m3fn": E4M3,
    "fp8_e4m3": E4M3,
    "float8e4nv": E4M3,
    "fp8_e5m2": E5M2,
    "float8e5": E5M2,
}


def format_of(dtype: object) -> Format:
    """The format of a torch dtype or of its name: `bf16`, `bfloat16`, `torch.bfloat16`, `BF16`."""
    name = str(dtype).strip().lower().removeprefix("torch.").removeprefix("tl.")
    if name not in _SPELLINGS:
        hint = did_you_mean(name, _SPELLINGS) if isinstance(dtype, str) else ""
        raise ValueError(f"dtype {str(dtype)!r} is not supported; {hint}use one of {', '.join(FORMATS)}")
    return _SPELLINGS[name]
