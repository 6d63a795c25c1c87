"""The tensors of a call, by the names of its operands."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

Named = Mapping[str, "Tensor"]
