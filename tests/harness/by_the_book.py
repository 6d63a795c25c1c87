"""A right kernel for any op, written from the reference manual and apart from the harness's own lowering."""

from itertools import pairwise

import torch

from gemmcheck.properties.specs.spec import op_named

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32, "int32": torch.int32}


def scaled(x, scale, block):
    """`x` in fp64, with each element times the scale of its block."""
    if scale is None:
        return x.double()
    rows, columns = (torch.arange(n) // (side or 2**40) for n, side in zip(x.shape[-2:], block, strict=True))
    return x.double() * scale.double()[..., rows[:, None], columns]


def product(op, x, slip):
    a_block, b_block = op.a_block, op.b_block and op.b_block[:: 1 if op.b_dims == ("k", "n") else -1]
    if "block_size" in x:
        a_block, b_block = (1, x["block_size"][1]), x["block_size"][::-1]
    a, b, sa, sb = torch.atleast_2d(x["a"]), x["b"], x.get("a_scale"), x.get("b_scale")
    sa = sa if sa is None else torch.atleast_2d(sa)
    if op.b_dims == ("n", "k"):
        b, sb = b.mT, sb if sb is None else sb.mT
    ends = [0, *x["offs"].tolist()] if "offs" in x else []
    bias = x["bias"].double() if "bias" in x else 0.0
    if op.preset == "k_grouped_mm":
        out = torch.zeros(len(ends) - 1, len(a), b.shape[1], dtype=torch.float64)
        for g, (lo, hi) in enumerate(pairwise(ends)):
            own_a = sa[:, g, None] if sa is not None and a_block[1] is None else sa
            own_b = sb[g, None] if sb is not None and b_block[0] is None else sb
            out[g] = slip(scaled(a, own_a, a_block))[:, lo:hi] @ scaled(b, own_b, b_block)[lo:hi]
        return out + (bias[:, None] if "bias" in x else 0)
    a, b = slip(scaled(a, sa, a_block)), scaled(b, sb, b_block)
    if ends or "m_indices" in x:
        owner = (
            x["m_indices"]
            if "m_indices" in x
            else torch.bucketize(torch.arange(len(a)), x["offs"].contiguous(), right=True)
        )
        out = a.new_zeros(len(a), b.shape[-1])
        for g in set(owner.tolist()) & set(range(len(b))):
            out[owner == g] = a[owner == g] @ b[g] + (bias[g] if "bias" in x else 0)
        return out
    out = a @ b + (bias[..., None, :] if "bias" in x else 0)
    return out[0] if x["a"].ndim == 1 else out


def one_problem(op, x, slip):
    out = product(op, x, slip)
    if "c" in x:
        out = x["alpha"] * out + (x["beta"] * x["c"].double() if x["beta"] else 0)
    if "out" in x:
        return x["out"].copy_(out)
    return out.to(x.get("out_dtype") or DTYPES.get(op.pinned.get("out_dtype", [""])[0], x["a"].dtype))


def kernel(*args, op, wrong=False, **keywords):
    """If `wrong`, the third term of each sum counts twice."""
    op = op_named(op)
    x = dict(zip(op.positional, args, strict=True)) | keywords
    assert tuple(x) == op.arguments

    def slip(a):
        return a * (1 + wrong * (torch.arange(a.shape[-1]) == 2))

    if op.preset != "grouped_gemm":
        return one_problem(op, x, slip)
    each = ({name: v[i] if isinstance(v, list) else v for name, v in x.items()} for i in range(len(x["a"])))
    return [one_problem(op, own, slip) for own in each]
