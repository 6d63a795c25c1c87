"""A plain masked Triton matmul, autotuned as most are, and the same with its K mask forgotten."""

import torch
import triton
import triton.language as tl

CONFIGS = [
    triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k}, num_stages=stages, num_warps=warps)
    for m, n, k, stages, warps in [  # in fp32, at most 128 KiB of shared memory
        (128, 128, 32, 4, 8),
        (128, 64, 32, 4, 4),
        (64, 128, 32, 4, 4),
        (64, 64, 64, 3, 4),
        (128, 32, 32, 4, 4),
        (64, 64, 32, 4, 4),
        (64, 32, 32, 5, 2),
        (32, 64, 32, 5, 2),
    ]
]


@triton.autotune(configs=CONFIGS, key=["M", "N", "K"])
@triton.jit
def matmul_kernel(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    stride_am: tl.tensor,
    stride_ak: tl.tensor,
    stride_bk: tl.tensor,
    stride_bn: tl.tensor,
    stride_cm: tl.tensor,
    stride_cn: tl.tensor,
    MASK_K: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    tile = tl.program_id(0).to(tl.int64)
    across = tl.cdiv(N, BLOCK_N)
    rows = (tile // across * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    columns = (tile % across * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        depths = start + tl.arange(0, BLOCK_K).to(tl.int64)
        in_a, in_b = rows < M, columns < N
        if MASK_K:
            in_a &= depths[None, :] < K
            in_b &= depths[:, None] < K
        left = tl.load(a + rows * stride_am + depths[None, :] * stride_ak, in_a, other=0.0)
        right = tl.load(b + depths[:, None] * stride_bk + columns * stride_bn, in_b, other=0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    in_c = (rows < M) & (columns < N)
    tl.store(c + rows * stride_cm + columns * stride_cn, total.to(c.dtype.element_ty), in_c)


def tiles(m: int, n: int, meta: dict[str, int]) -> tuple[int]:
    """The grid: one program for each tile of the output."""
    return (-(-m // meta["BLOCK_M"]) * -(-n // meta["BLOCK_N"]),)


def _product(a: torch.Tensor, b: torch.Tensor, mask_k: bool) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    if 0 in (m, n, k):
        return a.new_zeros(m, n)
    c = a.new_empty(m, n)
    launch = matmul_kernel[lambda meta: tiles(m, n, meta)]
    launch(a, b, c, m, n, k, *a.stride(), *b.stride(), *c.stride(), MASK_K=mask_k)
    return c


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Right in fp16, bf16 and fp32, whatever the sizes and strides."""
    return _product(a, b, mask_k=True)


def matmul_without_k_mask(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Reads past its operands where K is no multiple of the tile's."""
    return _product(a, b, mask_k=False)


def in_torch(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Right too, with nothing to compile."""
    return (a.float() @ b.float()).to(a.dtype)
