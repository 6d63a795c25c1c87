"""An adapter for the Triton `scaled_int8_mm` of torchao 0.18: `torchao-int8` in pyproject.toml.

Its result has the dtype of its scales.
"""

from torch import Tensor
from torchao.prototype.quantized_training.int8_mm import scaled_int8_mm


def int8_mm(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return scaled_int8_mm(a, b, a_scale, b_scale)
