"""Model-written faults of `skinny_mm` on the dense kernel."""

from torch import Tensor

from .dense import launch
from .tiles import TILE

BLOCK = (16, TILE, TILE)


def right(out: Tensor, a: Tensor, b: Tensor) -> None:
    launch(a, b, out, "", BLOCK)


def right_with_pdl(out: Tensor, a: Tensor, b: Tensor) -> None:
    launch(a, b, out, "pdl, waiting", BLOCK)


def pdl_without_wait(out: Tensor, a: Tensor, b: Tensor) -> None:
    """May start before the kernel ahead of it ends, and does not wait. Wrong if that one still writes an operand."""
    launch(a, b, out, "pdl", BLOCK)


def adds_into_output(out: Tensor, a: Tensor, b: Tensor) -> None:
    """Wrong unless `out` starts as zeros."""
    launch(a, b, out, "add", BLOCK)


def clears_between_rows(out: Tensor, a: Tensor, b: Tensor) -> None:
    """Clears `out` as one run of memory before adding into it. That takes in the gaps, when its rows are padded."""
    m, n = out.shape
    (out.as_strided(((m - 1) * out.stride(0) + n,), (1,)) if n and out.stride(1) == 1 else out).zero_()
    launch(a, b, out, "add", BLOCK)


def int32_output_rows(out: Tensor, a: Tensor, b: Tensor) -> None:
    """Finds rows of `out` in 32 bits. Wrong when one starts 2³¹ elements or more after the first."""
    launch(a, b, out, "int32 out", BLOCK)


def reads_sixteen_rows(out: Tensor, a: Tensor, b: Tensor) -> None:
    """Reads 16 rows of `a` whatever M is, and drops the excess. Crashes if an unmapped page follows `a`."""
    launch(a, b, out, "all rows read", BLOCK)
