"""Right ways to sum a product. Each takes matrices of any float dtype and returns fp32."""

import torch


def in_order(a, b):
    total = torch.zeros(len(a), b.shape[1])
    for k in range(len(b)):
        total += a[:, k, None].float() * b[k].float()
    return total


def backwards(a, b):
    return in_order(a.float().flip(1), b.float().flip(0))


def fused(a, b):
    """One rounding for each multiply-add."""
    total = torch.zeros(len(a), b.shape[1])
    for k in range(len(b)):
        total = (total.double() + a[:, k, None].double() * b[k].double()).float()
    return total


def pairwise(a, b):
    half = len(b) // 2
    return in_order(a, b) if half == 0 else pairwise(a[:, :half], b[:half]) + pairwise(a[:, half:], b[half:])


def split_k(a, b):
    return sum((in_order(a[:, i::7], b[i::7]) for i in range(7)), torch.zeros(()))


def by_sign(a, b):
    """The positive terms, then the negative ones: the order with the largest partial sums."""
    terms = a.float()[:, :, None] * b.float()
    return terms.where(~(terms < 0), 0).sum(1) + terms.where(terms < 0, 0).sum(1)


def perfect(a, b):
    return (a.double()[:, :, None] * b.double()).sum(1).float()


def tensor_core(a, b, at_once=16, fraction_bits=25, kept_bits=23, start=0):
    """Hopper's adder: terms are cut below the largest exponent field, and their sum is truncated."""
    exponents = [
        torch.frexp(x.double().abs().clamp(min=torch.finfo(x.dtype).tiny))[1].where(x.double() != 0, -1000) - 1
        for x in (a, b)
    ]
    total = torch.zeros(len(a), b.shape[1], dtype=torch.float64) + start
    for k in range(0, len(b), at_once):
        part = slice(k, k + at_once)
        terms = torch.cat([a.double()[:, part, None] * b.double()[part], total[:, None]], 1)
        top = (exponents[0][:, part, None] + exponents[1][part]).amax(1)
        top = top.maximum(torch.frexp(total)[1].where(total != 0, -300) - 1)
        total = _truncate(terms, top[:, None] - fraction_bits).sum(1)
        total = _truncate(total, (torch.frexp(total)[1] - 1 - kept_bits).clamp(min=-149))
    return total.float()


def fp8_tensor_core(a, b, start=0):
    return tensor_core(a, b, at_once=32, fraction_bits=13, kept_bits=13, start=start)


def _truncate(x, exponent):
    unit = torch.ldexp(torch.ones(exponent.shape, dtype=torch.float64), exponent)
    return (x / unit).trunc() * unit


ORDERS = [in_order, backwards, fused, pairwise, split_k, by_sign, perfect, tensor_core]
