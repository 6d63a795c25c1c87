"""Small exact problems for the kernels' tests."""

import itertools

import torch

from gemmcheck import impl

OP_PATHS = [(op, path) for op in ("mm", "bmm", "grouped_mm") for path in impl.paths(op)]
KERNEL_PATHS = [(op, path) for op, path in OP_PATHS if op != "mm"]  # mm runs the kernel of bmm


def in_triton(pairs):
    return [(op, path) for op, path in pairs if path not in ("wgmma", "simt")]


def integers(*shape, dtype=torch.bfloat16, device="cpu", transposed=False):
    """Values whose products sum exactly in fp32, in lines that start on 16 bytes and are padded with NaN."""
    *batch, lines, length = (*shape[:-2], shape[-1], shape[-2]) if transposed else shape
    buffer = torch.full((*batch, lines, length // 8 * 8 + 8), torch.nan, dtype=dtype, device=device)
    values = buffer[..., :length].copy_(torch.randint(-2, 3, (*batch, lines, length)))
    return values.mT if transposed else values


def operands(op, m=72, n=40, k=88, *, device="cpu", **layout):
    a = integers(*([3] if op == "bmm" else []), m, k, device=device, **layout)
    b = integers(*([] if op == "mm" else [3]), k, n, device=device, **layout)
    if op != "grouped_mm":
        return a, b
    return a, b, torch.tensor([m // 7, m // 7, m], dtype=torch.int32, device=device)


def expected(a, b, offs=None):
    if offs is None:
        return (a.double() @ b.double()).to(a.dtype)
    spans = itertools.pairwise([0, *offs.tolist()])
    return torch.cat([expected(a[start:end], matrix) for matrix, (start, end) in zip(b, spans, strict=True)])


def assert_exact(op, arguments, **keywords):
    torch.testing.assert_close(getattr(impl, op)(*arguments, **keywords), expected(*arguments), rtol=0, atol=0)


BAD_OFFSETS = [[50, 10, 72], [-5, -(2**31), 30], [2**31 - 1, 5, 2**31 - 1], [73, 74, 1000]]


def assert_bad_offsets_are_clamped(path, offsets, device):
    """A stray read would show as NaN, or as another row's product."""
    for transposed in (False, True):
        a, b, _ = operands("grouped_mm", device=device, transposed=transposed)
        offs = torch.tensor(offsets, dtype=torch.int32, device=device)
        right = expected(a, b, offs.clamp(0, len(a)).cummax(0).values)
        assert torch.equal(impl.grouped_mm(a, b, offs, path=path)[: len(right)], right)
