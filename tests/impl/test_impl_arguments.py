"""Wrong arguments are refused before anything is launched, with the value and the fix."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gemmcheck import impl

A, B, STACK = torch.ones(4, 8), torch.ones(8, 6), torch.ones(2, 8, 6)
OFFS = torch.tensor([1, 4], dtype=torch.int32)
A8, B8 = torch.ones(4, 40).to(torch.float8_e4m3fn), torch.ones(70, 40).to(torch.float8_e5m2)
FP8 = {
    "a": A8,
    "b": B8,
    "a_scale": torch.ones(4, 2),
    "b_scale": torch.ones(2, 2),
    "block_size": (64, 32),
    "out_dtype": torch.float16,
}
LISTED = {"a": [A, A], "b": [B, B], "c": [A @ B] * 2, "alpha": 1, "beta": 1}
INDICES = torch.zeros(128, dtype=torch.int32)
M_GROUPED = {"a": torch.ones(128, 6), "b": STACK, "out": torch.ones(128, 8), "m_indices": INDICES}
CONFIG = impl.Config(block_m=32, block_n=32, block_k=32)


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        (impl.mm, ([[1.0]], B), "a is a list, but should be a torch.Tensor"),
        (impl.mm, (A, STACK), r"b has shape \[2, 8, 6\], but should be \[K, N\]"),
        (impl.mm, (A, B.T), "K=6, but a has shape .* K=8"),
        (impl.mm, (A.double(), B.double()), "a is torch.float64; convert it to torch.bfloat16"),
        (impl.mm, (A, B.half()), "a is torch.float32 but b is torch.float16"),
        (impl.mm, (A, B.to("meta")), "b is on meta but a is on cpu"),
        (impl.mm, (A.to("meta"), B.T.to("meta")), "K=6, but a has shape .* K=8"),
        (impl.mm, (A.to_sparse(), B), "a is a torch.sparse_coo tensor"),
        (impl.mm, (A.to_sparse().requires_grad_(), B), "a is a torch.sparse_coo tensor"),
        (impl.mm, (A, torch.nested.as_nested_tensor([B])), "b is a nested tensor"),
        (impl.bmm, (A.expand(3, 4, 8), STACK), "B=2, but a has shape .* B=3"),
        (impl.grouped_mm, (A, STACK, OFFS[:1]), "G=1, but b has shape .* G=2"),
        (impl.grouped_mm, (A, STACK, OFFS.long()), "offs is torch.int64; convert it to torch.int32"),
        (impl.grouped_mm, (A, STACK, OFFS.to("meta")), "offs is on meta"),
        (impl.grouped_mm, (A, STACK.half(), OFFS), "b is torch.float16"),
    ],
)
def test_a_wrong_tensor_is_named(op, arguments, message):
    with pytest.raises(ValueError, match=message):
        op(*arguments)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"path": "block_ptr"}, "no path 'block_ptr'; choose from pointer, tma"),
        ({"path": ""}, "no path ''"),
        ({"tuned": "yes"}, "tuned is 'yes', but should be True or False"),
        ({"config": {"block_m": 32}}, "should be a gemmcheck.impl.Config"),
        ({"tuned": True, "config": CONFIG}, "pass only one"),
    ],
)
def test_a_wrong_keyword_is_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        impl.mm(A, B, **keywords)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a": None}, "a is a NoneType"),
        ({"a": A8[0, 0]}, r"a has shape \[\], but should be \[K\]"),
        ({"a": A8.float()}, "a is torch.float32; convert it to torch.float8_e4m3fn or"),
        ({"a": A8[:, :39]}, "K=40, but a has shape .* K=39"),
        ({"a": A8.view(2, 2, 40)}, r"a_scale has shape \[4, 2\], but should be \[M0, M1, "),
        ({"a_scale": torch.ones(3, 2)}, "M=3, but a has shape .* M=4"),
        ({"a_scale": torch.ones(4, 1)}, r"a_scale has shape \[4, 1\], but should be \[4, 2\]"),
        ({"b_scale": torch.ones(2, 2).half()}, "b_scale is torch.float16"),
        ({"block_size": (32, 32)}, r"b_scale has shape \[2, 2\], but should be \[3, 2\]"),
        ({"block_size": (64, 16)}, r"block_size is \(64, 16\), but should be two powers of two"),
        ({"block_size": [48, 32]}, r"block_size is \[48, 32\]"),
        ({"block_size": (64.0, 32)}, "block_size is"),
        ({"block_size": 128}, "block_size is 128"),
        ({"out_dtype": torch.float64}, "out_dtype is torch.float64"),
    ],
)
def test_a_wrong_fp8_argument_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        impl.block_fp8_matmul(**FP8 | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a": A}, "a is a Tensor, but should be a list"),
        ({"b": [B]}, "b has length 1 but a has 2"),
        ({"c": []}, "c has length 0"),
        ({"c": None}, r"beta is 1.0, but there is no c\[0\]"),
        ({"c": [A @ B, None]}, r"there is no c\[1\]"),
        ({"c": [A @ B, A]}, r"c\[1\] has shape \[4, 8\], so N=8"),
        ({"b": [B, B.T]}, r"b\[1\] has shape \[6, 8\], so K=6"),
        ({"a": [A, A.half()]}, r"a\[0\] is torch.float32 but a\[1\] is torch.float16"),
        ({"a": [A, A.to("meta")]}, r"a\[1\] is on meta"),
        ({"alpha": torch.ones(())}, "alpha is a Tensor, but should be a real number"),
        ({"beta": 1j}, "beta is a complex"),
        ({"a": [], "b": [], "c": [], "path": "split_k"}, "no path 'split_k'"),
    ],
)
def test_a_wrong_member_of_a_list_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        impl.grouped_gemm(**LISTED | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a": torch.ones(64, 6), "out": torch.ones(64, 8), "m_indices": INDICES[:64]}, "a has 64 rows"),
        ({"b": STACK.mT}, "K=8, but a has shape .* K=6"),
        ({"out": torch.ones(128, 8).half()}, "a is torch.float32 but out is torch.float16"),
        ({"out": torch.ones(8).expand(128, 8)}, r"strides \(0, 1\), so some of its elements share memory"),
        ({"out": torch.ones(1).expand(128, 8)}, "share memory"),
        ({"out": torch.ones(999).as_strided((128, 8), (7, 1))}, "share memory"),
        ({"out": torch.ones(128, 8, dtype=torch.cfloat).conj().imag}, "out is a lazily negated view"),
        ({"m_indices": INDICES.long()}, "m_indices is torch.int64"),
    ],
)
def test_a_wrong_argument_of_m_grouped_mm_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        impl.m_grouped_mm(**M_GROUPED | changes)


def test_cpu_tensors_need_the_interpreter():
    with pytest.raises(ValueError, match="TRITON_INTERPRET=1"):
        impl.mm(A, B)


def test_a_config_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        CONFIG.block_m = 64


def test_the_public_names_are_the_promised_ones():
    ops = {"block_fp8_matmul", "bmm", "grouped_gemm", "grouped_mm", "m_grouped_mm", "mm", "skinny_mm"}
    assert set(impl.__all__) == {"Config", "paths", "unavailable", *ops}


def test_importing_the_kernels_loads_no_test_framework():
    code = "import sys, gemmcheck.impl; print(sorted({'pytest', 'hypothesis'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2]) == b"[]\n"


def test_the_interpreter_as_shipped_is_refused_for_the_dtypes_that_it_gets_wrong():
    script = """
import torch
from gemmcheck import impl
assert impl.mm(*[torch.ones(2, 2)] * 2).tolist() == [[2, 2]] * 2
impl.mm(*[torch.ones(2, 2, dtype=torch.bfloat16)] * 2)
"""
    script = f"from gemmcheck.patches.interpreter import mend_scalars; mend_scalars(){script}"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    ran = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "ValueError: mm: Triton's interpreter computes on the bits of torch.bfloat16" in ran.stderr
