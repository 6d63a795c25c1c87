"""FP8 with block scales: right kernels pass on simulated tensor cores, and wrong ones fail."""

import pytest
import torch
from summation import fp8_tensor_core, perfect

from gemmcheck.oracles.assembly import assemble
from gemmcheck.oracles.judge import judge
from gemmcheck.properties import Case, tensors
from gemmcheck.properties.outputs.lowering import lower
from gemmcheck.properties.values.families import EXACT, FAMILIES

ORDERS = {
    "scales first": lambda total, sa, sb: total * (sa * sb),
    "a first": lambda total, sa, sb: total * sa * sb,
    "b first": lambda total, sa, sb: total * sb * sa,
}


def kernel(a, b, a_scale, b_scale, block_size, out_dtype, *, dot=fp8_tensor_core, order="a first", run=1, hold=None):
    """`run` blocks are summed under the first one's scales, and the total is held in the dtype `hold`."""
    bn, bk = block_size
    b_scale = b_scale.repeat_interleave(bn, 0)[: len(b)]
    out = torch.zeros(len(a), len(b))
    for block in range(0, a_scale.shape[1], run):
        part = slice(block * bk, (block + run) * bk)
        out += ORDERS[order](dot(a[:, part], b[:, part].T), a_scale[:, block, None], b_scale[:, block])
        out = out.to(hold or out.dtype).float()
    return out.to(out_dtype)


def verdict_on(function, **fields):
    case = Case(**{"op": "block_fp8_matmul", "dtype": "e4m3", "m": 6, "n": 40, "block_size": (32, 128)} | fields)
    arguments = tensors(case)
    (parts,) = lower(case, dict(zip(case.spec.arguments, arguments, strict=True)))
    return judge(function(*arguments), assemble(case.out_shapes[0], torch.device("cpu"), parts))


@pytest.mark.parametrize("dtype", ["e4m3", "e5m2"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_narrow_accumulator_within_a_block_passes_with_the_scales_in_any_order(family, dtype):
    shapes = [(1, 32, "fp32"), (100, 32, "fp16"), (300, 128, "bf16"), (520, 256, "fp32")]
    for seed, (k, bk, out) in enumerate(shapes):
        for order in ORDERS if "scales" in family else ["a first"]:
            fields = {"dtype": dtype, "k": k, "block_size": (32, bk), "out_dtype": out, "values": family, "seed": seed}
            verdict = verdict_on(lambda *arguments, order=order: kernel(*arguments, order=order), **fields)
            assert verdict.mismatch is None, f"{fields}, {order}: {verdict.explain()}"
            assert verdict.unjudged < verdict.total


@pytest.mark.parametrize("dtype", ["e4m3", "e5m2"])
@pytest.mark.parametrize("family", EXACT)
@pytest.mark.parametrize(("k", "bk"), [(5, 32), (700, 256), (7168, 128)])
@pytest.mark.parametrize("out", ["fp16", "fp32"])
def test_the_exact_families_are_exact_and_visible(family, dtype, k, bk, out):
    for seed in range(2):
        fields = {"dtype": dtype, "k": k, "block_size": (32, bk), "out_dtype": out, "values": family, "seed": seed}
        verdict = verdict_on(lambda *arguments: kernel(*arguments, dot=perfect), **fields)
        assert (verdict.exact, verdict.mismatch) == (240, None)
        assert verdict.exact_nonzero > 60


def scales_in_bf16(a, b, a_scale, b_scale, *rest):
    return kernel(a, b, a_scale.bfloat16().float(), b_scale.bfloat16().float(), *rest)


def takes_a_neighbours_scale(a, b, a_scale, b_scale, *rest):
    return kernel(a, b, a_scale, b_scale.roll(1, 0), *rest)


def ignores_a_bad_scale(a, b, a_scale, b_scale, *rest):
    return kernel(a, b, a_scale.nan_to_num(1, 1, 1), b_scale.nan_to_num(1, 1, 1), *rest)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("wrong", "family", "check"),
    [
        (lambda *arguments: kernel(*arguments) * 0, "signs", "exact"),
        (lambda *arguments: kernel(*arguments, run=2), "signs", "exact"),
        (lambda *arguments: kernel(*arguments, hold=torch.bfloat16), "integers", "exact"),
        (scales_in_bf16, "full_width_scales", "exact"),
        (takes_a_neighbours_scale, "signs", "exact"),
        (takes_a_neighbours_scale, "mixed_scales", "bounded"),
        (ignores_a_bad_scale, "infinite_scales", "non-finite"),
    ],
    ids=["zeros", "a tile over two blocks", "16-bit sums", "bf16 scales", "wrong scale", "wrong real scale", "inf"],
)
def test_a_wrong_kernel_fails_at_a_long_k(wrong, family, check, seed):
    verdict = verdict_on(wrong, k=2048, m=12, n=200, values=family, seed=seed)
    assert verdict.mismatch
    assert verdict.mismatch.first[0].check == check
