"""Products of small integers for the `wgmma` path, whose results are exact. Each gives its result and the right one."""

import itertools

import torch

from gemmcheck import impl


def operand(device, dtype, *shape, turned=False):
    """With NaN beyond the end of each line, and lines that start on 16 bytes."""
    *count, lines, length = (*shape[:-2], shape[-1], shape[-2]) if turned else shape
    room = torch.full((*count, lines, length // 16 * 16 + 16), torch.nan, device=device)
    room[..., :length].random_(-2, 3)
    matrix = room.to(dtype)[..., :length]
    return matrix.mT if turned else matrix


def batch(device, config, count, m, n, k, turned=(False, False), dtype=torch.bfloat16):
    a, b = operand(device, dtype, count, m, k, turned=turned[0]), operand(device, dtype, count, k, n, turned=turned[1])
    return impl.bmm(a, b, path="wgmma", config=config), (a.float() @ b.float()).to(dtype)


def offsets(device, config, groups, n, k, turned=(False, False), dtype=torch.bfloat16):
    m, ends = sum(groups), list(itertools.accumulate(groups))
    a = operand(device, dtype, m + 5, k, turned=turned[0])
    b = operand(device, dtype, len(groups), k, n, turned=turned[1])
    out = impl.grouped_mm(a, b, torch.tensor(ends, dtype=torch.int32, device=device), path="wgmma", config=config)
    return out[:m], torch.cat([x.float() @ y.float() for x, y in zip(a[:m].split(groups), b, strict=True)]).to(dtype)


def indices(device, config, blocks, n, k, turned=(False, False), dtype=torch.bfloat16, out_turned=False):
    """`blocks` has the group and the rows of each. Both results include the room round the output."""
    owners = [group if row < rows else -1 for group, rows in blocks for row in range(128)]
    m, m_indices = len(owners), torch.tensor(owners, dtype=torch.int32, device=device)
    a, b = operand(device, dtype, m, k, turned=turned[0]), operand(device, dtype, 3, n, k, turned=turned[1])
    room = torch.full((2, max(m, n) // 8 * 8 + 8, max(m, n) // 8 * 8 + 8), 7, dtype=dtype, device=device)
    out, right = (room.mT if out_turned else room)[:, :m, :n]
    impl.m_grouped_mm(a, b, out, m_indices, path="wgmma", config=config)
    right.copy_(sum((a.float() @ b[group].float().T) * (m_indices == group)[:, None] for group in range(3)))
    return room[0], room[1]


def scaled(device, config, m, n, k, block=(128, 128), out_dtype=torch.bfloat16, b_dtype=torch.float8_e4m3fn):
    (bn, bk), a, b = block, operand(device, torch.float8_e4m3fn, m, k), operand(device, b_dtype, n, k)
    a_scale, b_scale = (torch.randint(1, 8, (-(-k // bk), rows), device=device).T.float() for rows in (m, -(-n // bn)))
    x = a.double() * a_scale.repeat_interleave(bk, 1)[:, :k]
    y = b.double() * b_scale.repeat_interleave(bn, 0).repeat_interleave(bk, 1)[:n, :k]
    out = impl.block_fp8_matmul(a, b, a_scale, b_scale, block, out_dtype, path="wgmma", config=config)
    return out, (x @ y.T).to(out_dtype)
