"""Products of small integers for the `wgmma` path, whose results are exact. Each gives its result and the right one."""

import itertools

import torch

from gemmcheck import impl


def operand(device, dtype, *shape, turned=False):
    """With NaN beside each line. Lines start on 16 bytes, unless `turned` is a layout's name."""
    start, step, flip = {"shifted": (1, 1, False), "shifted columns": (3, 1, True), "stepped": (0, 2, False)}.get(
        turned, (0, 1, turned)
    )
    *count, lines, length = (*shape[:-2], shape[-1], shape[-2]) if flip else shape
    room = torch.full((*count, lines, length * step // 16 * 16 + 32 + start), torch.nan, device=device)
    own = slice(start, start + length * step, step)
    room[..., own].random_(-2, 3)
    matrix = room.to(dtype)[..., own]
    return matrix.mT if flip else matrix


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


def scaled(
    device,
    config,
    m,
    n,
    k,
    block=(128, 128),
    out_dtype=torch.bfloat16,
    b_dtype=torch.float8_e4m3fn,
    turned=(False, False),
):
    (bn, bk), a = block, operand(device, torch.float8_e4m3fn, m, k, turned=turned[0])
    b = operand(device, b_dtype, n, k, turned=turned[1])
    a_scale, b_scale = (torch.randint(1, 8, (-(-k // bk), rows), device=device).T.float() for rows in (m, -(-n // bn)))
    x = a.double() * a_scale.repeat_interleave(bk, 1)[:, :k]
    y = b.double() * b_scale.repeat_interleave(bn, 0).repeat_interleave(bk, 1)[:n, :k]
    out = impl.block_fp8_matmul(a, b, a_scale, b_scale, block, out_dtype, path="wgmma", config=config)
    return out, (x @ y.T).to(out_dtype)


def listed(device, config, problems, layouts=((False, False),), dtype=torch.bfloat16, beta=-2):
    """The layouts take turns."""
    a, b, c = [], [], []
    for (m, n, k), turned in zip(problems, itertools.cycle(layouts)):
        a.append(operand(device, dtype, m, k, turned=turned[0]))
        b.append(operand(device, dtype, k, n, turned=turned[1]))
        c.append(operand(device, dtype, m, n, turned=turned[1]))
    outs = impl.grouped_gemm(a, b, c if beta else None, 0.5, beta, path="wgmma", config=config)
    right = [(0.5 * x.float() @ y.float() + beta * z.float()).to(dtype) for x, y, z in zip(a, b, c, strict=True)]
    return torch.cat([x.flatten() for x in outs]), torch.cat([x.flatten() for x in right])


def full_width(device, config, k, a_bits, scale=1.0):
    """fp32 products that need all 24 bits, of which `a` has so many. Each sum has one, at a random place."""
    a = torch.randint(2 ** (a_bits - 1), 2**a_bits, (70, 1), device=device).double() * scale
    b = torch.randint(2 ** (24 - a_bits) // 2, 2 ** (24 - a_bits), (k, 67), device=device).double().clamp(min=1)
    a = a * torch.nn.functional.one_hot(torch.randint(k, (70,), device=device), k)
    return impl.mm(a.float(), b.float(), path="wgmma", config=config), (a @ b).float()


def beyond_the_pieces(device, config, k):
    """fp32 with infinities, a NaN, and numbers too large to be split. NaN is given as 7."""
    a, b = (operand(device, torch.float32, *shape) for shape in ((20, k), (k, 70)))
    a[1, 3], a[9, k - 1], b[k // 2, 65], b[5, 2] = torch.inf, torch.nan, -torch.inf, torch.inf
    a[12] *= 2.0**110
    right = (a.double()[:, :, None] * b.double()).sum(1).float()
    results = impl.mm(a, b, path="wgmma", config=config), right
    return tuple(x.where(~x.isnan(), 7) for x in results)
