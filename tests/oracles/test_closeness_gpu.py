"""`assert_matmul_close` on what a card really computes."""

import pytest
import torch
from blind import VALUES, drawn
from mistakes import true

from gemmcheck import assert_matmul_close, impl
from gemmcheck.properties import Case, tensors
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.values.families import families_of

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:assert_matmul_close could say little")]


@pytest.fixture(autouse=True)
def flags(monkeypatch):
    """cuBLAS at full precision. Call the result to give it a liberty back."""
    matmul = torch.backends.cuda.matmul
    for name in ("fp16_reduced_precision_reduction", "bf16_reduced_precision_reduction"):
        monkeypatch.setattr(matmul, f"allow_{name}", False)
    # To set allow_tf32 back would leave fp32_precision changed.
    return lambda name: monkeypatch.setattr(
        matmul, *(("fp32_precision", name) if name == "tf32" else (f"allow_{name}", True))
    )


def on_card(values, dtype, k, side):
    return tuple(x.cuda() for x in drawn(values, dtype, k, side))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", families_of(OPS["mm"]))
def test_cublas_passes_on_every_family(family, dtype):
    for op, sizes in (("mm", {"m": 9, "n": 21, "k": 7169}), ("bmm", {"batch": 3, "m": 16, "n": 24, "k": 1024})):
        a, b = tensors(Case(op=op, dtype=dtype, values=family, **sizes), "cuda")
        assert_matmul_close(getattr(torch, op)(a, b), a, b)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("values", VALUES)
def test_cublas_and_the_built_in_kernel_pass_at_long_k(values, dtype):
    a, b = on_card(values, DTYPES[dtype], 16_384, 16)
    assert_matmul_close(a @ b, a, b)
    assert_matmul_close(impl.mm(a, b, path="pointer"), a, b)
    if dtype != "fp32":  # no rounding of the output hides the tensor cores' own error
        assert_matmul_close(torch.mm(a, b, out_dtype=torch.float32), a, b)


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
@pytest.mark.parametrize(("k", "side"), [(7169, 77), (32_768, 8), (32_769, 33), (65_536, 128)])
def test_cublas_passes_at_long_k_as_torch_sets_it_by_default(k, side, dtype, flags):
    flags(f"{dtype}_reduced_precision_reduction")
    a, b = on_card("normal", DTYPES[dtype], k, side)
    assert_matmul_close(a @ b, a, b)
    with pytest.raises(AssertionError):
        assert_matmul_close(a[:, 512:] @ b[512:], a, b)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("values", VALUES)
def test_scaled_mm_passes(values, fast):
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs FP8 tensor cores")
    a, b = on_card(values, torch.float8_e4m3fn, 7184, 16)
    one = torch.ones((), device="cuda")
    out = torch._scaled_mm(a, b, one, one, out_dtype=torch.float32, use_fast_accum=fast)
    assert_matmul_close(out, a, b, precision="fast_fp8" if fast else None)


@pytest.mark.parametrize("k", [512, 8192])
def test_cublas_in_tf32_fails_until_it_is_declared(k, flags):
    flags("tf32")
    a, b = on_card("normal", torch.float32, k, 128)
    with pytest.raises(AssertionError, match='precision="tf32"'):
        assert_matmul_close(a @ b, a, b)
    assert_matmul_close(a @ b, a, b, precision="tf32")


def test_one_wrong_element_is_found_in_a_large_product():
    a, b = on_card("normal", torch.float32, 4096, 4096)
    out = a @ b
    assert_matmul_close(out, a, b)
    out[1234, 4000] = true(a[1234], b[:, 4000]) + 0.25
    with pytest.raises(AssertionError, match=r"within out\[1234, 4000\]"):
        assert_matmul_close(out, a, b)
