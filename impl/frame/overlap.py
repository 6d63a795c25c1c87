"""Whether a caller's output shares memory with an input. Views with gaps may interleave without meeting."""

import torch


def check_apart(op: str, out: torch.Tensor, **inputs: torch.Tensor) -> None:
    for name, x in inputs.items():
        distance = x.data_ptr() - out.data_ptr()
        if out.numel() and x.numel() and -span_of(x) < distance < span_of(out) and _meet(out, x, distance):
            raise ValueError(
                f"{op}: out shares memory with {name}, which is read while out is written; "
                f"pass a tensor of its own, such as a.new_empty({list(out.shape)})"
            )


def span_of(x: torch.Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    return x.itemsize * (1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True)))


def _meet(first: torch.Tensor, second: torch.Tensor, distance: int) -> bool:
    """NumPy decides it exactly, for arrays that lie alike. They are never read."""
    import numpy as np
    from numpy.lib.stride_tricks import as_strided

    starts = as_strided(np.empty(1, np.uint8), (2, 1), (distance, 1))
    x, y = (
        as_strided(start, (*each.shape, each.itemsize), (*(step * each.itemsize for step in each.stride()), 1))
        for start, each in zip(starts, (first, second), strict=True)
    )
    return bool(np.shares_memory(x, y))
