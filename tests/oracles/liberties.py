"""Kernels that take a declared liberty, each in its own way. They return the dtype `out`."""

from functools import partial, reduce

import torch
from summation import perfect, tensor_core


def cut(x, *, add=0, bits=13):
    """Drop the low bits of fp32 operands, after adding `add` to them."""
    if x.dtype != torch.float32:
        return x
    return ((x.view(torch.int32) + add) & -(1 << bits)).view(torch.float32).where(x.isfinite(), x)


def cut_to_even(x):
    return cut(x, add=0xFFF + (x.view(torch.int32) >> 13 & 1)) if x.dtype == torch.float32 else x


def flush(x):
    return x.float().masked_fill(x.float().abs() < torch.finfo(x.dtype).tiny, 0).to(x.dtype)


def keep(x):
    return x


def with_operands(a, b, out, *, change_a, change_b, dot=perfect, finish=keep):
    return finish(dot(change_a(a), change_b(b)).to(out))


def flushing_dot(a, b):
    """Flush every product, and every sum of a tree."""
    terms = flush(a.float()[:, :, None] * b.float())
    while terms.shape[1] > 1:
        terms = torch.nn.functional.pad(terms, (0, 0, 0, terms.shape[1] % 2))
        terms = flush(terms[:, ::2] + terms[:, 1::2])
    return terms.sum(1)


def slices(a, b, length=None, count=None):
    """The fp32 sums of runs of `length` terms, or of `count` interleaved slices."""
    terms = a.double()[:, :, None] * b.double()
    side = length or count
    terms = torch.nn.functional.pad(terms, (0, 0, 0, side - len(b) % side)).unflatten(1, (-1, side))
    return terms.sum(2 if length else 1).float().unbind(1)


def by_sign(a, b):
    """The two slices with the largest sums."""
    terms = a.double()[:, :, None] * b.double()
    return terms.where(~(terms < 0), 0).sum(1).float(), terms.where(terms < 0, 0).sum(1).float()


def atomics(parts, out, finish=keep):
    return reduce(lambda total, part: finish(total + finish(part.to(out))), parts, torch.zeros((), dtype=out))


def in_place(parts, out):
    """cuBLAS's serial split: each slice reads the output, adds its fp32 sum, and writes it back."""
    return reduce(lambda total, part: (total.float() + part).to(out), parts, torch.zeros((), dtype=out))


def workspace(parts, out):
    return torch.stack(parts).to(out).float().sum(0).to(out)


def tree(parts, out):
    half = len(parts) // 2
    return tree(parts[:half], out) + tree(parts[half:], out) if half else parts[0].to(out)


def everything(a, b, out):
    return atomics([flush(part) for part in slices(flush(cut(a)), flush(cut(b)), length=16)], out, flush)


KERNELS = {
    "tf32": {
        "truncates": partial(with_operands, change_a=cut, change_b=cut),
        "rounds away": partial(with_operands, change_a=partial(cut, add=0x1000), change_b=partial(cut, add=0x1000)),
        "rounds one to even": partial(with_operands, change_a=keep, change_b=cut_to_even),
        "tensor core": partial(with_operands, change_a=cut, change_b=cut, dot=partial(tensor_core, at_once=64)),
    },
    "split_k_16bit": {
        "atomics": lambda a, b, out: atomics(slices(a, b, length=8), out),
        "in place": lambda a, b, out: in_place(slices(a, b, length=8), out),
        "workspace": lambda a, b, out: workspace(slices(a, b, count=3), out),
        "tree": lambda a, b, out: tree(slices(a, b, count=32), out),
        "by sign": lambda a, b, out: atomics(by_sign(a, b), out),
    },
    "flush_subnormals": {
        "operands": partial(with_operands, change_a=flush, change_b=flush),
        "intermediates": partial(with_operands, change_a=keep, change_b=keep, dot=flushing_dot),
        "output": partial(with_operands, change_a=keep, change_b=keep, finish=flush),
        "all three": partial(with_operands, change_a=flush, change_b=flush, dot=flushing_dot, finish=flush),
    },
    "flush_subnormals,split_k_16bit,tf32": {"everything": everything},
}
