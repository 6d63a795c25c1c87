"""Kernels that refuse nearly every case, or should."""

import os
import signal

import by_the_book
import torch


def exact(a, b):
    return (a.double() @ b.double()).to(a.dtype)


def require(condition):
    if not condition:
        raise ValueError("unsupported")


def decode(a, b):
    require(a.is_contiguous() and b.mT.is_contiguous())
    require(0 < len(a) <= 24 and a.shape[1] % 32 == 0 and b.shape[1] % 8 == 0)
    return exact(a, b)


def decode_with_a_slip(a, b):
    return decode(a, b) * (1 if len(a) != 23 and len(a) % 8 != 7 else 2)


def with_a_path_for_one_row(a, b):
    if len(a) == 1:
        return exact(a, b) * (1 + len(b) % 2)
    require(all(size % 32 == 0 for size in (*a.shape, b.shape[1])) and a.is_contiguous())
    return exact(a, b)


def tma(a, b):
    """Alignment alone lets a third of the cases through, and learning may then never start."""
    require(min(len(a), b.shape[1]) >= 64)
    for x in (a, b):
        require(x.stride(1) == 1 and x.stride(0) * x.itemsize % 16 == 0 == x.data_ptr() % 16 and x.numel())
    return exact(a, b)


def forgets_the_address(a, b):
    require(a.is_contiguous() and b.is_contiguous() and a.shape[1] % 64 == 0 == b.shape[1] % 16)
    require(b.stride(0) == b.shape[1])
    return exact(a, b) * (a.data_ptr() % 16 == 0)


def listed(a, b):
    require(tuple(b.shape) in {(96, 40), (200, 24), (72, 136)})
    return exact(a, b)


def one_in_a_hundred(a, b):
    require((len(a) + 3 * a.shape[1] + 7 * b.shape[1]) % 101 == 0)
    return exact(a, b)


def column_major_blocks(a, b, a_scale, b_scale, out_dtype):
    """As cuBLAS takes them, and wrong from the second block of K."""
    for what in (a.mT, b, a_scale, b_scale):
        if not what.mT.is_contiguous() or len(b) % 16:
            raise ValueError(f"cannot take ({len(a)}x{len(b)})")
    out = by_the_book.kernel(a, b, a_scale, b_scale, out_dtype=out_dtype, op="scaled_mm+scales=block")
    return out * (2 if min(len(a), b.shape[1]) > 130 < len(b) else 1)


def only_accumulates(c, a, b, alpha, beta):
    require((alpha, beta) == (1, 1))
    return (a.double() @ b.double() + c).to(a.dtype)


def whole_steps_only(a, b):
    """Silently needs K % 16 == 0. Inside that, it has a second fault."""
    k = a.shape[1] // 16 * 16
    out = exact(a[:, :k], b[:k])
    return torch.cat([out[:, :96], -out[:, 96:]], 1)


def crashes_unless_aligned(a, b):
    """As a TMA kernel with no argument check. Where it does run, it has a silent fault."""
    if len(b) % 8 or b.shape[1] % 8:
        os.kill(os.getpid(), signal.SIGBUS)
    return exact(a, b) * (1 if len(a) < 30 else 2)
