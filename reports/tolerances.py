"""Tolerances for `torch.testing.assert_close`, and what a given one accepts. docs/reports.md has the method.

Operands are taken to be normal, with a standard deviation of 1 once they are scaled, and so an output has one of √K.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

from .blocks import grouped
from .measures import Accuracy
from .results import Job

MARGIN = 4
ELEMENTS = 256 * 256  # of the output that a given tolerance is tried on
K_TILE = 64
_RANGES = (64, 256, 1024, 4096, 16384, 65536)
_ULP = {"bf16": 2.0**-7, "fp16": 2.0**-10, "fp32": 2.0**-23, "int32": 0.0}  # at most, as a share of the number
_FINEST = {"bf16": 2.0**-133, "fp16": 2.0**-24, "fp32": 2.0**-149, "int32": 0.0}
_FEWEST_ELEMENTS = 1000
_NORMAL = NormalDist()
_LARGEST = _NORMAL.inv_cdf(1 - math.log(2) / ELEMENTS / 2)  # of so many standard normal numbers, at the median
_STEPS = 200
_NUMBER = r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"


@dataclass(frozen=True)
class Kind:
    """The rows that share their tolerances, and what was measured of them on normal values."""

    op: str
    dtype: str
    out_dtype: str
    precision: tuple[str, ...]
    cells: list[Accuracy]

    @property
    def measured_to(self) -> int:
        return max((cell.longest for cell in self.cells), default=0)

    @property
    def ranges(self) -> list[int]:
        return [k for k in _RANGES if (k < _RANGES[-1] or self.measured_to > _RANGES[-2]) and self.error(k) is not None]

    def error(self, k: int) -> float | None:
        """The most that a right kernel loses before it rounds. A declared precision must have been measured."""
        if not _ULP[self.out_dtype]:
            return 0.0
        own = [cell for cell in self.cells if max(cell.k, _RANGES[0]) == k]
        if self.precision and sum(cell.kernel.elements for cell in own) < _FEWEST_ELEMENTS:
            return None
        measured = (cell.kernel.error * (2 / math.pi * cell.k + 1) for cell in self.cells if cell.k <= k)
        return max([self._modelled(k), *measured])

    def _modelled(self, k: int) -> float:
        """A kernel may take a liberty at few shapes, as cuBLAS splits K, and so at none that was measured."""
        root, fp8 = math.sqrt(k), self.dtype in ("e4m3", "e5m2")
        ulp = _ULP[self.out_dtype] * (self.out_dtype != "fp32")
        declared = {
            "tf32": root * 2.0**-8 * (self.dtype == "fp32"),
            "dequantised_16bit": root * 2.0**-6,
            "bias_after_cast": 2 * root * ulp,
            "split_k_16bit": 4 * root * ulp,
            "fast_fp8": k * root * 2.0**-18 * fp8,
        }
        rounding, truncation = k * 2.0**-22, k * root * 2.0**-27
        return rounding + truncation + root * 2.0**-9 * fp8 + sum(declared.get(name, 0) for name in self.precision)

    def atol(self, k: int, std: float = 1.0) -> float:
        return _rounded_up(max(MARGIN * (self.error(k) or 0) * std**2, self.finest))

    @property
    def finest(self) -> float:
        """The ulp of the output's subnormals, which small operands reach in fp16."""
        return _FINEST[self.out_dtype]

    @property
    def rtol(self) -> float:
        """Two roundings of nearly the same number may fall one ulp apart. fp32's is too fine to stand alone."""
        return _rounded_up(_ULP[self.out_dtype] * (MARGIN if self.out_dtype == "fp32" else 1))


def kinds(jobs: list[Job]) -> Iterator[Kind]:
    presets = (job for job in jobs if job.is_one_product)
    for (op, dtype, precision), own in grouped(presets, lambda x: (x.op, x.dtype, tuple(x.precision))).items():
        outputs = {edge.removeprefix("output: ") for job in own for edge in job.edges if edge.startswith("output: ")}
        normal = [cell for job in own for cell in job.accuracy if cell.values == "normal"]
        for out in sorted((outputs or {dtype}) & _ULP.keys() if any(job.cases for job in own) else ()):
            yield Kind(op, dtype, out, precision, [cell for cell in normal if cell.out_dtype == out])


def _rounded_up(number: float) -> float:
    """To two digits."""
    unit = 10.0 ** (math.floor(math.log10(number)) - 1) if number else 1
    return float(f"{math.ceil(number / unit - 1e-9) * unit:.2g}")


@dataclass(frozen=True)
class Tolerance:
    """A user's own, where `atol` may grow with a power of K."""

    atol: float
    rtol: float
    power: float = 0.0

    @classmethod
    def parse(cls, atol: str, rtol: str) -> "Tolerance":
        """Raises ValueError."""
        factors = re.sub(r"^\s*atol\s*=|\s|math\.", "", atol.lower()).replace("k**0.5", "sqrt(k)").split("*")
        powers = [power for word in factors if (power := {"k": 1.0, "sqrt(k)": 0.5}.get(word))]
        numbers = [float(word) for word in factors if re.fullmatch(_NUMBER, word)]
        if len(numbers) != 1 or len(powers) != len(factors) - 1 or len(powers) > 1 or math.isinf(numbers[0]):
            raise ValueError(f"atol is {atol!r}, but should be a number from 0 up, or as in 1e-4*K or 1e-3*sqrt(K)")
        relative = re.sub(r"^\s*rtol\s*=|\s", "", rtol.lower())
        if not re.fullmatch(_NUMBER, relative) or math.isinf(float(relative)):
            raise ValueError(f"rtol is {rtol!r}, but should be a number from 0 up, as in 0.016")
        return cls(numbers[0], float(relative), sum(powers))

    def __str__(self) -> str:
        return f"atol={self.atol:g}{ {0: '', 0.5: '·√K', 1: '·K'}[self.power] }, rtol={self.rtol:g}"

    def _at(self, k: int, std: float) -> float:
        """`atol`, for operands of unit size."""
        return float(self.atol * k**self.power / std**2)

    def fails_a_right_kernel(self, kind: Kind, k: int, std: float = 1.0) -> bool:
        """Near zero, by what accumulation loses; or at the foot of a binade, by one ulp."""
        atol, top = self._at(k, std), math.floor(math.log2(_LARGEST * math.sqrt(k) * std**2))
        foot, error = 2.0**top / std**2, kind.error(k) or 0
        return max(error, kind.finest / std**2) > atol or _ULP[kind.out_dtype] * foot > atol + self.rtol * foot

    def scale_error(self, k: int, std: float = 1.0) -> float:
        """The largest share by which every element may be off, and pass as often as not. All zeros are off by 1."""
        return self.rtol + self._at(k, std) / (_LARGEST * math.sqrt(k))

    def accepts_dropping(self, terms: int, k: int, std: float = 1.0) -> bool:
        """More often than not."""
        kept, width = math.sqrt(k - terms), 2 * _LARGEST / _STEPS
        sizes = ((step + 0.5) * width for step in range(_STEPS))
        allowed = ((x, (self._at(k, std) + self.rtol * x * kept) / math.sqrt(terms)) for x in sizes)
        failing = sum(2 * _NORMAL.pdf(x) * width * math.erfc(room / math.sqrt(2)) for x, room in allowed)
        return failing * ELEMENTS < math.log(2)

    def lets_through(self, k: int, std: float = 1.0) -> str:
        if (scale := self.scale_error(k, std)) >= 1:
            return "ALL ZEROS"
        dropped = {K_TILE: f"a dropped K tile of {K_TILE}", 1: "a dropped term"}
        found = [text for terms, text in dropped.items() if terms < k and self.accepts_dropping(terms, k, std)]
        return " and ".join([*found[:1], f"a scale error of {100 * scale:.2g}%"])
