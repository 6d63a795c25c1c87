"""`assert_matmul_close` fails what the usual test rightly fails, and passes any order that is blind to the values."""

import pytest
import torch
from blind import ROUNDING, VALUES, drawn, orders_for, three_tf32
from liberties import KERNELS, atomics, cut, flush, in_place, slices, workspace
from mistakes import OF_ANY, OF_FP32, mistakes_for, true, usual_test_fails
from summation import fp8_tensor_core, tensor_core

from gemmcheck import assert_matmul_close
from gemmcheck.properties import Case, tensors
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.values.families import families_of

FP32, FP16, BF16, E4M3 = torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn

pytestmark = pytest.mark.filterwarnings("ignore:assert_matmul_close could say little")


def passes(out, a, b, **options):
    try:
        assert_matmul_close(out, a, b, **options)
    except AssertionError:
        return False
    return True


def alarms(orders, a, b, **options):
    return [name for name, order in orders.items() if not passes(order(a, b), a, b, **options)]


@pytest.mark.parametrize("dtype", [FP32, FP16, E4M3], ids=str)
@pytest.mark.parametrize("values", VALUES)
def test_no_blind_order_raises_an_alarm(values, dtype):
    assert alarms(orders_for(dtype), *drawn(values, dtype, 777, side=3)) == []


@pytest.mark.parametrize("values", VALUES)
def test_no_order_of_rounded_additions_raises_an_alarm_at_long_k(values):
    assert alarms(ROUNDING, *drawn(values, FP32, 16_001, side=1)) == []


@pytest.mark.parametrize("values", ["normal", "one sign", "drifting", "sorted", "too small to count"])
def test_the_bias_of_a_long_truncating_sum_raises_no_alarm(values):
    assert alarms({"hopper": tensor_core}, *drawn(values, FP16, 16_384)) == []


@pytest.mark.parametrize("dtype", [E4M3, torch.float8_e5m2], ids=str)
@pytest.mark.parametrize("k", [2, 7, 13, 33])
def test_a_short_fp8_sum_raises_no_alarm(k, dtype):
    assert alarms({"fp8": fp8_tensor_core}, *drawn("drifting", dtype, k, side=96)) == []


def test_constant_terms_whose_pieces_lose_more_than_they_would_raise_no_alarm():
    assert alarms({"3xTF32": three_tf32}, *drawn("constant rows", FP32, 2045, side=12, seed=27)) == []


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("family", families_of(OPS["mm"]))
def test_no_family_raises_an_alarm(family, dtype):
    a, b = tensors(Case(op="mm", dtype=dtype, m=3, n=4, k=1030, values=family))
    orders = {name: ROUNDING[name] for name in ("sequential", "atomics", "2 lanes")} | {"hopper": tensor_core}
    assert alarms(orders, a, b) == []


@pytest.mark.parametrize("dtype", [FP32, FP16, BF16], ids=str)
@pytest.mark.parametrize("values", ["normal", "uniform", "gram", "period 7"])
def test_torch_on_a_cpu_raises_no_alarm(values, dtype):
    assert alarms({"torch": torch.mm}, *drawn(values, dtype, 4099, side=9)) == []


def missed(mistakes, a, b, out):
    results = {name: mistake(a, b).to(out) for name, mistake in mistakes.items()}
    caught = [name for name, result in results.items() if usual_test_fails(result, a, b)]
    assert caught
    return [name for name in caught if passes(results[name], a, b)]


@pytest.mark.parametrize("k", [96, 1500, 8000])
@pytest.mark.parametrize(("dtype", "out"), [(FP32, FP32), (FP16, FP16), (BF16, BF16), (BF16, FP32)], ids=str)
def test_it_fails_what_the_usual_test_fails(dtype, out, k):
    assert missed(mistakes_for(dtype), *drawn("normal", dtype, k, side=8), out) == []


@pytest.mark.parametrize("k", [96, 1500, 6000])
def test_it_fails_what_the_usual_test_fails_in_fp8(k):
    coarser_than_its_accumulator = {name: each for name, each in OF_ANY.items() if "fp16" not in name}
    assert missed(coarser_than_its_accumulator, *drawn("normal", E4M3, k, side=8), BF16) == []


@pytest.mark.parametrize("values", ["uniform", "relu", "gram"])
@pytest.mark.long(but_one_in=3)
def test_it_fails_what_the_usual_test_fails_on_other_values(values):
    assert missed(mistakes_for(FP32), *drawn(values, FP32, 1200, side=12), FP32) == []


def test_one_wrong_element_is_found_among_many_that_are_far_out_but_right():
    a, b = drawn("one sign", FP16, 2048, side=48)
    out = tensor_core(a, b)
    out[31, 7] *= 1 + 2.0**-13
    with pytest.raises(AssertionError, match=r"1 of 2304 elements wrong, within out\[31, 7\]"):
        assert_matmul_close(out, a, b)


def test_it_says_when_it_stopped_before_the_last_wrong_element():
    a, b = drawn("normal", FP32, 8192, side=8)
    with pytest.raises(AssertionError, match=r"32 of 64 (.*\n)+more may be wrong: 32 others"):
        assert_matmul_close(true(a, b).float() + 1, a, b)


def test_each_element_of_a_broadcast_batch_is_judged_by_its_own_lines():
    a, b = drawn("normal", FP32, 5000, side=6)
    a = a.reshape(2, 1, 3, -1) * torch.tensor([1e3, 1e-3]).view(2, 1, 1, 1)
    b = b.T.reshape(3, 2, -1).mT * torch.tensor([1e2, 1, 1e-2]).view(3, 1, 1)
    out = a @ b
    assert_matmul_close(out, a, b)
    out[1, 2] = OF_FP32["fp16 operands"](a[1, 0], b[2])
    with pytest.raises(AssertionError, match=r"within out\[1, 2, "):
        assert_matmul_close(out, a, b)


def test_each_group_is_judged_by_its_own_matrix():
    a, b = drawn("normal", FP32, 5000, side=7)
    b, offs = torch.stack([b * 1e3, b * 1e6, b * 1e-3]), torch.tensor([2, 2, 6], dtype=torch.int32)
    out = torch.cat([a[:2] @ b[0], a[2:6] @ b[2], torch.full((1, 7), torch.nan)])
    assert_matmul_close(out, a, b, offs=offs)
    out[2] = OF_FP32["tf32 truncated"](a[2], b[2])
    with pytest.raises(AssertionError, match=r"within out\[2, "):
        assert_matmul_close(out, a, b, offs=offs)


def test_a_non_finite_line_hides_no_fault_in_the_others():
    a, b = drawn("normal", FP32, 5000)
    a[0, 5], b[9, 1] = torch.nan, torch.inf
    assert_matmul_close(a @ b, a, b)
    assert not passes(OF_FP32["bf16 operands"](a, b).float(), a, b)


@pytest.mark.parametrize("values", ["normal", "uniform", "constant rows", "alternating", "two values", "gram"])
@pytest.mark.parametrize(("precision", "dtype"), [("tf32", FP32), ("split_k_16bit", BF16)], ids=str)
def test_a_declaration_accepts_the_kernels_that_use_it(precision, dtype, values):
    kernels = {name: lambda a, b, kernel=kernel: kernel(a, b, dtype) for name, kernel in KERNELS[precision].items()}
    assert alarms(kernels, *drawn(values, dtype, 2000, side=3), precision=precision) == []


@pytest.mark.parametrize("values", VALUES)
def test_fast_fp8_accepts_a_sum_that_is_never_promoted(values):
    assert alarms({"fast": fp8_tensor_core}, *drawn(values, E4M3, 4000, side=3), precision="fast_fp8") == []


@pytest.mark.parametrize("mistake", ["bf16 operands", "one term dropped"])
def test_tf32_excuses_nothing_else(mistake):
    a, b = drawn("normal", FP32, 4000, side=16)
    assert not passes(mistakes_for(FP32)[mistake](a, b).float(), a, b, precision="tf32")


@pytest.mark.parametrize(("dtype", "k"), [(FP16, 8192), (BF16, 32_768)], ids=str)
def test_where_torch_lets_cublas_split_in_16_bits_a_few_slices_pass(dtype, k, monkeypatch):
    a, b = drawn("normal", dtype, k, side=12)
    reductions = {
        "workspace": lambda a, b: workspace(slices(a, b, length=k // 16), dtype),
        "in place": lambda a, b: in_place(slices(a, b, length=k // 6), dtype),
    }
    assert alarms(reductions, a, b) == list(reductions)
    monkeypatch.setattr("gemmcheck.closeness._cublas_may_split", lambda out: True)
    assert alarms(reductions, a, b) == []
    assert not passes(atomics(slices(a, b, length=32), dtype), a, b)


def _with_a_row_of_subnormal_sums():
    a, b = drawn("normal", FP16, 3000)
    a[0] = a[0].sign() * 2.0**-12
    return a, b.sign() * 2.0**-10


@pytest.mark.parametrize(
    ("precision", "operands", "kernel"),
    [
        ("tf32", lambda: drawn("normal", FP32, 3000), lambda a, b: cut(a) @ cut(b)),
        ("fast_fp8", lambda: drawn("one sign", E4M3, 3000), fp8_tensor_core),
        ("flush_subnormals", _with_a_row_of_subnormal_sums, lambda a, b: flush(true(a, b).half())),
        ("split_k_16bit", lambda: drawn("normal", FP16, 3000), lambda a, b: atomics(slices(a, b, length=500), FP16)),
    ],
)
def test_a_failure_names_the_declaration_that_accepts_it(precision, operands, kernel):
    a, b = operands()
    with pytest.raises(AssertionError, match=f'it would pass with precision="{precision}"') as failure:
        assert_matmul_close(kernel(a, b), a, b)
    assert ("so would most wrong outputs" in str(failure.value)) == (precision == "split_k_16bit")
    assert_matmul_close(kernel(a, b), a, b, precision=precision)


def test_a_failure_that_no_declaration_accepts_names_none():
    a, b = drawn("normal", FP32, 3000)
    with pytest.raises(AssertionError) as failure:
        assert_matmul_close(a[:, 4:] @ b[4:], a, b)
    assert "precision" not in str(failure.value)
