"""Values that are hard on a tight bound, and right orders of summing that do not look at them, quick at long K."""

import numpy as np
import torch
from liberties import cut
from summation import fp8_tensor_core, tensor_core


def _wave(k, period):
    return torch.where(torch.arange(k) % period < period / 2, 1.0, -1.0)


def _repeated(values, x):
    return torch.tensor(values)[torch.arange(x.shape[1]) % len(values)].expand_as(x)


def _first(x, *values):
    return torch.cat([torch.tensor(values).expand(len(x), -1), x[:, len(values) :]], 1)


# Each makes `a [M, K]` and the transpose of `b` from two draws of a standard normal.
VALUES = {
    "normal": lambda x, y: (x, y),
    "one sign": lambda x, y: (x.abs(), -y.abs()),
    "uniform": lambda x, y: (x.erf().abs(), y.erf().abs()),
    "relu": lambda x, y: (x.relu(), y),
    "drifting": lambda x, y: (x + 0.3, y + 0.3),
    "constant rows": lambda x, y: (x[:, :1].expand_as(x), y[:, :1].expand_as(y)),
    "nearly constant": lambda x, y: (x[:, :1] + 1e-5 * x, y[:, :1] + 1e-5 * y),
    "sorted": lambda x, y: (x.sort().values, y.abs()),
    "both sorted": lambda x, y: (x.sort().values, y.sort().values),
    "alternating": lambda x, y: (x.abs() * _wave(x.shape[1], 2), y.abs()),
    "period 7": lambda x, y: (x.abs() * _wave(x.shape[1], 7), y.abs()),
    "period 128": lambda x, y: (x.abs() * _wave(x.shape[1], 128), y.abs()),
    "alternating squares": lambda x, y: (x, x * _wave(x.shape[1], 2)),
    "repeating": lambda x, y: (_repeated([0.3, 0.1, -0.2, -0.2], x), y[:, :1].expand_as(y)),
    "two values": lambda x, y: (torch.where(x > 0.6745, 0.3, -0.1), y[:, :1].expand_as(y)),
    "gram": lambda x, y: (x, x),
    "large pair first": lambda x, y: (_first(x.abs() / 64, 200.0, -200.0), _first(y.abs() / 64, 100.0, 100.0)),
    "too small to count": lambda x, y: (_first(x.abs() / 64, 256.0), _first(y.abs() / 64, 130.0)),
    "heavy tails": lambda x, y: (x**3, y**3),
    "sparse": lambda x, y: (x * (x.abs() > 2), y),
}


def drawn(values, dtype, k, side=4, seed=0):
    x, y = torch.randn(2, side, k, generator=torch.Generator().manual_seed(seed))
    a, b = VALUES[values](x, y)
    return a.contiguous().to(dtype), b.contiguous().to(dtype).T


def _terms(a, b):
    return a.float()[:, None] * b.float().T


def _along(terms):
    """One after another in fp32. torch's own cumsum keeps more bits."""
    return torch.from_numpy(np.cumsum(terms.numpy(), -1, dtype=np.float32)[..., -1])


def _folded(terms, *sides):
    return torch.nn.functional.pad(terms, (0, -terms.shape[-1] % np.prod(sides))).unflatten(-1, (-1, *sides))


def _shuffled(x):
    return x[..., torch.randperm(x.shape[-1], generator=torch.Generator().manual_seed(1))]


def _lanes(count, width=1):
    return lambda a, b: _along(_along(_folded(_terms(a, b), count, width).transpose(-2, -3).flatten(-2)))


def _on_tensor_cores(pick):
    """Each piece of K has an accumulator of its own."""
    return lambda a, b: sum(tensor_core(a[:, at], b[at]) for at in pick(torch.arange(len(b))))


def three_tf32(a, b):
    """Three products of TF32 pieces for every eight terms, all into one truncating accumulator."""
    (a_high, a_low), (b_high, b_low) = ((cut(x), cut(x - cut(x))) for x in (a.contiguous(), b.T.contiguous()))
    x, y = (
        torch.stack([_folded(piece, 8) for piece in pieces], -2).flatten(1)
        for pieces in ((a_low, a_high, a_high), (b_high, b_low, b_high))
    )
    return tensor_core(x, y.T, at_once=8)


def promoted_fp8(a, b):
    return sum(fp8_tensor_core(x, y) for x, y in zip(a.split(128, 1), b.split(128), strict=True))


ROUNDING = {
    "blas": lambda a, b: a.float() @ b.float(),
    "sequential": lambda a, b: _along(_terms(a, b)),
    "reversed": lambda a, b: _along(_terms(a, b).flip(-1)),
    "rotated": lambda a, b: _along(_terms(a, b).roll(len(b) // 3, -1)),
    "shuffled": lambda a, b: _along(_shuffled(_terms(a, b))),
    "blocked": lambda a, b: _along(_along(_folded(_terms(a, b), 4))),
    "atomics": lambda a, b: _along(_shuffled(_along(_folded(_terms(a, b), 64)))),
    **{f"{count} lanes": _lanes(count) for count in (2, 3, 7, 32)},
    "2 lanes of tiles": _lanes(2, 64),
}
TRUNCATING = {
    "hopper": tensor_core,
    "ampere": lambda a, b: tensor_core(a, b, at_once=8, fraction_bits=24),
    "hopper reversed": _on_tensor_cores(lambda at: [at.flip(0)]),
    "hopper in halves": _on_tensor_cores(lambda at: at.chunk(2)),
    "hopper in 2 lanes": _on_tensor_cores(lambda at: [at[::2], at[1::2]]),
}


def orders_for(dtype):
    if dtype.itemsize == 1:
        return ROUNDING | {"promoted": promoted_fp8}
    return ROUNDING | TRUNCATING | ({"3xTF32": three_tf32} if dtype == torch.float32 else {})
