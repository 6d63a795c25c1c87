"""No family of values is one that a kernel could pass by doing nothing."""

from dataclasses import replace

import pytest
import torch

from gemmcheck.oracles.assembly import assemble
from gemmcheck.oracles.judge import judge
from gemmcheck.properties import Case
from gemmcheck.properties.memory.operands import build
from gemmcheck.properties.outputs.lowering import lower
from gemmcheck.properties.values.families import EXACT, families_of

CPU = torch.device("cpu")
FLOATS = ("bf16", "fp16", "fp32")
CALLS = {
    **{f"mm {x}": Case(op="mm", dtype=x, m=12, n=12, k=70) for x in FLOATS},
    **{
        f"addend {x} {alpha} {beta}": Case(op="grouped_gemm", dtype=x, problems=((12, 12, 70),), alpha=alpha, beta=beta)
        for x in FLOATS
        for alpha, beta in ((2, 0.5), (-0.5, -2))
    },
    **{
        f"{x} to {out}": Case(op="block_fp8_matmul", dtype=x, m=12, n=200, k=70, block_size=(32, 32), out_dtype=out)
        for x in ("e4m3", "e5m2")
        for out in FLOATS
    },
}


@pytest.mark.parametrize("call", CALLS)
def test_every_family_rejects_zeros_and_the_exact_ones_are_exact(call):
    for family in families_of(CALLS[call].spec):
        for seed in (0, 1):
            case = replace(CALLS[call], values=family, seed=seed)
            (parts,) = lower(case, {operand.name: operand.tensor for operand in build(case, CPU)})
            zeros = torch.zeros(case.out_shapes[0], dtype=getattr(torch, case.out_format.torch_name))
            verdict = judge(zeros, assemble(case.out_shapes[0], CPU, parts))
            if family == "cancelling":  # whose true result is zero, or all but
                continue
            assert verdict.mismatch, (family, seed)
            assert verdict.mismatch.count > verdict.total / 2, (family, seed)
            assert family not in EXACT or verdict.exact == verdict.total, (family, seed)
