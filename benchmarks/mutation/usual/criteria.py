"""The pass criteria that well-known projects use, as their test suites state them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

_RTOL = {"bf16": 0.016, "fp16": 1e-3, "fp32": 1.3e-6}


@dataclass(frozen=True)
class Comparison:
    """Both tensors are fp64, and the reference has been rounded to the output's dtype."""

    got: "Tensor"
    reference: "Tensor"
    k: int
    out_dtype: str
    fp8: bool

    def is_close(self, atol: float, rtol: float) -> bool:
        return self.got.allclose(self.reference, atol=atol, rtol=rtol)

    @property
    def mean_error(self) -> float:
        return float((self.got - self.reference).abs().mean() / self.reference.abs().mean())

    @property
    def cosine(self) -> float:
        return float((self.got * self.reference).sum() / (self.got.norm() * self.reference.norm()))

    @property
    def difference(self) -> float:
        return float(1 - 2 * (self.got * self.reference).sum() / (self.got**2 + self.reference**2).sum())


# Each says whether the output passes. None lets a NaN through.
CRITERIA: dict[str, Callable[[Comparison], bool]] = {
    "FlagGems": lambda x: x.is_close(1e-4 * x.k, _RTOL[x.out_dtype]),
    "vLLM block FP8": lambda x: x.mean_error < 1e-3,
    "vLLM fused-A": lambda x: x.cosine > 0.999,
    "DeepGEMM": lambda x: x.difference < (1e-3 if x.fp8 else 1e-5),
    "torch.testing": lambda x: x.is_close(1e-5, _RTOL[x.out_dtype]),
    "KernelBench": lambda x: x.is_close(1e-2, 1e-2),
}
