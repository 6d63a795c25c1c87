"""The arithmetic that a right kernel may use: fp32 accumulation as tensor cores do it, or less if it says so.

docs/oracle.md explains these figures. Both the oracle and the exact value families take them from here.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from .formats import BF16, FP16, FP32, TF32, Format
from .spelling import did_you_mean

# Partial sums are exact while they stay below this many quanta.
EXACT_SUM = 2**24
EXACT_FP8_SUM = 2**14

# With no scale blocks along K, an FP8 kernel moves its narrow sum into fp32 after this many terms.
FP8_RUN = 128

# Under `split_k_16bit`, K is cut into at most so many slices, or into more of at least this mean length.
FREE_SLICES = 32
LEAST_SLICE = 8

# Under `divided_scales`, the units in the last place that one rescaling may lose: two for each side's quotient, as a
# GPU's fast division does, and half of one for each of four products. It may happen once for so many terms.
RESCALING_ULPS = 6
RESCALING_RUN = 32

# A new declaration needs an entry here, a field of `Liberties`, a stage in `widening`, and families that fit it.
# Those that allow least come first: of several that accept an output, a report names the first.
DECLARATIONS: dict[str, str] = {
    "divided_scales": "scales may be applied through fp32 quotients or reciprocals",
    "flush_subnormals": "subnormal operands, intermediates and outputs may be flushed to zero",
    "bias_after_cast": "the product and the addend may each be rounded to a 16-bit output's dtype before they meet",
    "tf32": "fp32 operands may be rounded or truncated to 10 fraction bits",
    "dequantised_16bit": "operands may be multiplied by their scales and rounded to bf16 or fp16 before the product",
    "fast_fp8": "the 13-bit accumulator of FP8 tensor cores need never be moved into fp32",
    "split_k_16bit": "the partial sums of a split K may be rounded to, and added in, a 16-bit output's dtype",
}


def parse_precision(given: object) -> tuple[str, ...]:
    """The declarations named by None, a string such as "TF32, split-k-16bit", or an iterable: sorted, once each."""
    if given is None:
        return ()
    # Iterating over {"tf32": False} would declare what it denies.
    items = given if isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping) else [given]
    names = set()
    for item in items:
        for word in item.replace(",", " ").split() if isinstance(item, str) else [item]:
            name = word.lower().replace("-", "_").replace("quantized", "quantised") if isinstance(word, str) else ""
            if name not in DECLARATIONS:
                hint = did_you_mean(name, DECLARATIONS)
                raise ValueError(f"unknown precision {word!r}; {hint}choose from {', '.join(DECLARATIONS)}")
            names.add(name)
    return tuple(sorted(names))


@dataclass(frozen=True)
class Liberties:
    """What some declarations allow a kernel whose output has the format `out`."""

    out: Format
    tf32: bool
    split: bool
    flush: bool
    fast: bool
    cast: bool
    dequantised: bool
    divided: bool

    @classmethod
    @lru_cache(maxsize=256)
    def of(cls, precision: tuple[str, ...], out: Format) -> "Liberties":
        names = () if out.integer else parse_precision(precision)
        return cls(
            out,
            tf32="tf32" in names,
            split="split_k_16bit" in names and out.itemsize == 2,
            flush="flush_subnormals" in names,
            fast="fast_fp8" in names,
            cast="bias_after_cast" in names and out.itemsize == 2,
            dequantised="dequantised_16bit" in names,
            divided="divided_scales" in names,
        )

    def dequantised_to(self, operand: Format, *, own_scale: bool) -> tuple[Format, ...]:
        """What an operand of a scaled product may be rounded to. Without a scale, only fp32 has to be."""
        return (BF16, FP16) if self.dequantised and (own_scale or operand is FP32) else ()

    def never_promotes(self, scale_run: int | None) -> bool:
        """Whether one narrow FP8 sum may span all of K. Only by being rescaled can it outlive a scale block."""
        return self.fast and (scale_run is None or self.divided)

    def kept(self, operand: Format) -> Format:
        """The format whose numbers are multiplied unchanged."""
        return TF32 if self.tf32 and operand is FP32 else operand

    def finest(self, form: Format) -> float:
        """The smallest number of `form` that is sure to survive."""
        return form.smallest_normal if self.flush else form.smallest_subnormal


def most_slices(k: int) -> int:
    return max(FREE_SLICES, -(-k // LEAST_SLICE))


def relative_bound(terms: int, fp8_run: int = 0) -> float:
    """The largest accumulation error, as a share of the sum of the terms' sizes.

    An addition may lose a whole unit in the last place, not half of one: tensor cores truncate.
    """
    growth = (terms + 2) * 2.0**-23
    # However long the run, cutting toward zero cannot lose more than all that was added.
    growth += min((fp8_run + 2 * math.ceil(fp8_run / 32)) * 2.0**-13, math.log(2))
    return math.expm1(growth)
