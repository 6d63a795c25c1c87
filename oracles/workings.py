"""What the default bound hands to the stages that widen it."""

from dataclasses import dataclass

from torch import Tensor

from .factor import Factor
from .floats import finite_part
from .formats import FP32
from .product import Product


@dataclass(frozen=True)
class Bound:
    """The fields of an `Expectation` that a declaration may change."""

    slack: Tensor
    unjudged: Tensor
    any_non_finite: Tensor
    maybe_nan: Tensor


@dataclass(frozen=True)
class Workings:
    """What the default bound was made from. The figures include `alpha` and the addend."""

    product: Product
    a: Factor
    b: Factor
    reference: Tensor  # the sum of the finite terms
    special: Tensor  # the sum of the others
    size: Tensor
    step: Tensor  # divides every term
    peak: Tensor  # the largest fp32 intermediate
    share: float  # of `size`, that fp32 accumulation may lose
    underflows: Tensor  # how many times an fp32 underflow may count

    @property
    def alpha(self) -> float:
        return abs(self.product.alpha)

    @property
    def c(self) -> Tensor | None:
        return self.product.c if self.product.beta != 0 else None

    def inexact_slack(self) -> Tensor:
        """The default bound, even for the elements that are exact by default."""
        return self.share * self.size + self.underflows * FP32.smallest_subnormal

    def addend(self) -> Tensor | float:
        """The size of `beta·c`."""
        return 0.0 if self.c is None else (self.product.beta * finite_part(self.c.double())).abs()
