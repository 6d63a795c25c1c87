"""One product of quantised factors: `dequant_mm`, `mx_mm`, and `scaled_mm` where its result has a scale."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...oracles.formats import FP32
from ...oracles.precision import relative_bound
from ..encodings.floats import FLOATS
from ..encodings.fp8 import FP8
from ..encodings.scaled_fp8 import ScaledFp8
from ..encodings.weight_formats import MICROSCALED, OF_CODES, read_weights
from ..encodings.weights import Matrix, Weights
from ..groupings.preset_sizes import PresetSizes
from ..memory.named import Named
from ..ops import Op, Operand
from ..specs.inputs import Described
from ..specs.terms import Terms
from ..values.side import Recipe
from .base import SIXTEEN_BITS, Reference, Stages, read_group_size, staged_op

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from ..case import Case

_OUTPUT = Described("", ("m", "n"))
_OUT_SCALE = Operand.of(Described("out_scale", (), FP32, fixed=True))
_OUTPUTS = (*FLOATS, *FP8)
_SCALES = {"row": ((1, 0), (1, 0)), "tensor": ((0, 0), (0, 0)), "block": ((1, 128), (128, 128))}


class QuantisedProduct(Stages):
    def working_dtype(self, case: Case) -> torch.dtype:
        """Where neither factor is plain, bf16 holds a microscaled one exactly. An fp32 scale may not be rounded."""
        import torch

        if self.first.is_plain:
            return super().working_dtype(case)
        in_16_bits = not isinstance(self.first.weights, ScaledFp8) or "dequantised_16bit" in case.precision
        return torch.bfloat16 if in_16_bits else torch.float32

    def variants(self, case: Case, matrix: Matrix, named: Named) -> list[Tensor]:
        """Where both factors are FP8, a narrow sum may lose a share of each term. On values of few bits it is exact."""
        found, run = super().variants(case, matrix, named), matrix.weights.narrow_run
        fast, k = "fast_fp8" in case.precision, case.sizes()["k"]
        if matrix is not self.first or not run or not (fast or self.wish(case, matrix.name).is_real):
            return found
        lost = relative_bound(0, k if fast else min(k, run))
        return [*found, found[0] * (1 + lost), found[0] * (1 - lost)]

    def recipe(self, case: Case, operand: Operand) -> Recipe:
        if operand.name != _OUT_SCALE.name:
            return super().recipe(case, operand)
        return self.wish(case, operand.name).scales(FP32, 0.5 if case.values == "ones" else 0.25)

    def references(self, case: Case, named: Named) -> list[Reference]:
        import torch

        dtype = getattr(torch, case.out_format.torch_name)

        def reference(named: Named) -> Tensor:
            a, b = named["a"], named[self.matrices[0].name].mT
            found = a @ b if a.dtype == dtype and _OUT_SCALE.name not in named else a.float() @ b.float()
            found = found * named[_OUT_SCALE.name] if _OUT_SCALE.name in named else found
            return (found + named["bias"] if "bias" in named else found).to(dtype)

        return [reference]


def dequant_mm(terms: Terms) -> Op:
    weights = read_weights(terms, OF_CODES)
    matrix = Matrix("q", "n", "k", weights, k_first=terms.choice("b", ("kn", "nk")) == "kn", prefix="")
    stages = QuantisedProduct(Matrix("a", "m", "k"), (matrix,))
    arguments = ("a", "q", "scale", "zero", *["group_size"] * weights.has_group_size), ()
    pins, bias = read_group_size(terms, stages), [Operand.of(Described("bias", ("n",)))] * terms.switch("bias")
    return staged_op(terms, stages, PresetSizes, bias, _OUTPUT, arguments, SIXTEEN_BITS, pins, differentiable=True)


def mx_mm(terms: Terms) -> Op:
    """Unless `a` is plain, the dtype of a case is that of its result."""
    weights, dtypes = read_weights(terms, MICROSCALED), terms.dtypes("a_dtype", SIXTEEN_BITS)
    factors = Matrix("a", "m", "k", Weights() if dtypes else weights), Matrix("b", "n", "k", weights)
    return _scaled(terms, factors, dtypes)


def scaled_mm(terms: Terms) -> Op:
    a, b = (ScaledFp8(block, None) for block in _SCALES[terms.choice("scales", _SCALES)])
    factors = Matrix("a", "m", "k", a), Matrix("b", "n", "k", b, k_first=terms.choice("b", ("kn", "nk")) == "kn")
    return _scaled(terms, factors, terms.dtypes("a_dtype", FP8) or FP8)


def _scaled(terms: Terms, factors: tuple[Matrix, Matrix], dtypes: tuple[str, ...]) -> Op:
    outputs = terms.dtypes("out_dtype", _OUTPUTS) or FLOATS
    return staged_op(
        terms,
        QuantisedProduct(factors[0], factors[1:]),
        PresetSizes,
        [_OUT_SCALE] * terms.switch(_OUT_SCALE.name),
        _OUTPUT,
        (("a", "b", "a_scale", "b_scale"), ("out_dtype",)),
        dtypes or outputs,
        {"out_dtype": outputs} if dtypes else {},
        differentiable=False,
    )
