"""A Triton matmul, and three copies of it with a planted fault each. The faults are model-written.

    gemmcheck verify examples/planted.py:right --op mm
    gemmcheck verify examples/planted.py:wrong_result --op mm
    gemmcheck verify examples/planted.py:illegal_address --op mm
    gemmcheck verify examples/planted.py:hang --op mm --timeout 3

All four are right for contiguous operands whose sizes are multiples of 64, as most tests would have them.
"""

import torch
import triton
import triton.language as tl

TILE = 64


@triton.jit
def _matmul(a, b, out, done, m, n, k, a_strides, b_strides, TILE: tl.constexpr, FAULT: tl.constexpr):
    tile, across = tl.program_id(0).to(tl.int64), (n - 1) // TILE + 1
    rows = tile // across * TILE + tl.arange(0, TILE)[:, None]
    columns = tile % across * TILE + tl.arange(0, TILE)[None, :]

    steps = tl.cdiv(k, TILE)
    if FAULT == "wrong result":  # rounds down: a partial K tile after the first is dropped
        steps = tl.maximum(k // TILE, tl.minimum(k, 1))
    total = tl.zeros((TILE, TILE), tl.float32)
    for step in range(steps):
        terms = step * TILE + tl.arange(0, TILE).to(tl.int64)
        left = a + rows * a_strides[0] + terms[None, :] * a_strides[1]
        right = b + terms[:, None] * b_strides[0] + columns * b_strides[1]
        left = tl.load(left, mask=(rows < m) & (terms[None, :] < k), other=0.0)
        right = tl.load(right, mask=(terms[:, None] < k) & (columns < n), other=0.0)
        total = tl.dot(left, right, total, input_precision="ieee")

    place = rows * n + columns
    if FAULT == "illegal address":  # a partial tile after the first gets a wild offset
        place += (tile % across * (n % TILE)) << 44
    tl.store(out + place, total.to(out.dtype.element_ty), mask=(rows < m) & (columns < n))

    if FAULT == "hang":  # the last program waits for one more tile than there is, if M has a tail
        tl.atomic_add(done, 1)
        expected = tl.num_programs(0) + tl.where((m > TILE) & (m % TILE != 0), 1, 0)
        if tile == tl.num_programs(0) - 1:
            while tl.atomic_add(done, 0) < expected:
                pass


def _launch(a: torch.Tensor, b: torch.Tensor, fault: str) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty((m, n), dtype=a.dtype, device=a.device)
    if out.numel():
        done = torch.zeros(1, dtype=torch.int32, device=a.device)
        grid = (triton.cdiv(m, TILE) * triton.cdiv(n, TILE),)
        _matmul[grid](a, b, out, done, m, n, k, a.stride(), b.stride(), TILE, fault)
    return out


def right(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return _launch(a, b, "none")


def wrong_result(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return _launch(a, b, "wrong result")


def illegal_address(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return _launch(a, b, "illegal address")


def hang(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return _launch(a, b, "hang")
