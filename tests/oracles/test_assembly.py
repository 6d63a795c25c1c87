"""Groups that are worked out as one batch expect what each would alone."""

from dataclasses import replace

import pytest
import torch

from gemmcheck.oracles import assembly
from gemmcheck.oracles.expectation import Expectation
from gemmcheck.properties import Case
from gemmcheck.properties.memory.operands import build
from gemmcheck.properties.outputs.lowering import lower
from gemmcheck.properties.values.families import families_of

CPU = torch.device("cpu")
RAGGED = Case(op="grouped_mm", dtype="bf16", m=60, n=9, k=70, groups=(3, 0, 31, 1, 17, 3))


@pytest.mark.parametrize(
    "base",
    [
        RAGGED,
        replace(RAGGED, dtype="fp16", precision=("split_k_16bit", "flush_subnormals")),
        replace(RAGGED, dtype="fp32", precision=("tf32",)),
        Case(op="m_grouped_mm", dtype="bf16", g=3, n=5, k=33, blocks=((2, 128), (0, 0), (0, 7), (2, 50))),
    ],
    ids=lambda case: f"{case.op}-{case.dtype}",
)
@pytest.mark.parametrize("most", [10_000, 2**21])
def test_a_batch_of_groups_expects_what_each_does_alone(base, most, monkeypatch):
    for family in families_of(base.spec):
        case = replace(base, values=family)
        (parts,) = lower(case, {operand.name: operand.tensor for operand in build(case, CPU)})
        expected, batches = [], []
        for limit in (0, most):
            monkeypatch.setattr(assembly, "_MOST_IN_A_BATCH", limit)
            batches.append(len(assembly._batches(parts)))
            expected.append(assembly.assemble(case.out_shapes[0], CPU, parts, case.precision, case.out_format))
        assert len(parts) == batches[0] > batches[1]
        # fp64 sums may be added in another order.
        near = 2.0**-45 * expected[0].size
        for field in Expectation._fields:
            alone, together = (getattr(each, field).double() for each in expected)
            allowed = near * (field in ("reference", "slack", "size"))
            same = (alone == together) | (alone.isnan() & together.isnan()) | ((alone - together).abs() <= allowed)
            assert same.all(), (family, field)


def test_autocast_does_not_reach_the_oracle():
    case = replace(RAGGED, dtype="fp16")
    (parts,) = lower(case, {operand.name: operand.tensor for operand in build(case, CPU)})
    plain = assembly.assemble(case.out_shapes[0], CPU, parts)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        assert all(map(torch.equal, assembly.assemble(case.out_shapes[0], CPU, parts), plain))
