"""The elements of an output, on their way to be compared with another kernel's."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Elements:
    """Flat NumPy arrays in fp64, of the elements that the op specifies."""

    got: Any
    reference: Any

    def differing(self, other: "Elements") -> Any:
        """One NaN is as good as another, and so is one zero."""
        return (self.got != other.got) & ((self.got == self.got) | (other.got == other.got))

    def errors_beside(self, other: "Elements") -> tuple[float, float]:
        """The RMS error of each, over the elements whose true value is finite. A NaN counts as infinitely far."""
        import numpy as np

        finite = np.isfinite(self.reference) & (np.isfinite(self.got) | np.isfinite(other.got))
        errors = (
            np.nan_to_num(x.got[finite] - self.reference[finite], nan=np.inf, posinf=np.inf) for x in (self, other)
        )
        with np.errstate(over="ignore"):
            here, there = (float(np.sqrt((error**2).sum() / max(len(error), 1))) for error in errors)
        return here, there
