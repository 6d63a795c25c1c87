"""Which calls of `skinny_mm` are refused, and which path and config the others get."""

import dataclasses
import itertools
import sys

import pytest
import torch
from impl_standin import HOPPER
from skinny_operands import operands, shifted

from gemmcheck.impl.cuda import nvrtc
from gemmcheck.impl.frame import card, table, tuning, tuning_cache
from gemmcheck.impl.skinny import configs, cuda_path, ops

ADA = card.Card(name="L4", capability=(8, 9), processors=58, shared_bytes=99 * 1024)
OUT, A, B = operands()


def view(shape, strides, offset=0):
    return torch.empty(4096, dtype=torch.bfloat16).as_strided(shape, strides, offset)


@pytest.fixture
def launches(monkeypatch):
    """Make CPU tensors pass for a Hopper card's, and record (path, out, config, pdl) instead of launching."""
    records = []
    monkeypatch.setattr(ops, "card_of", lambda op, a: HOPPER)
    monkeypatch.setattr(ops, "why_unavailable", lambda path, device: None)
    for path in ops.SKINNY_MM.paths:
        monkeypatch.setitem(
            ops._LAUNCHES, path, lambda out, a, b, config, card, pdl, p=path: records.append((p, out, config, pdl))
        )
    return records


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((OUT, A.half(), B), {}, "a is torch.float16; convert it to torch.bfloat16"),
        ((OUT.float(), A, B), {}, "out is torch.float32"),
        ((OUT[:, 1:], A, B), {}, "must agree on N"),
        ((OUT, A[:, 1:], B), {}, "must agree on K"),
        ((None, A, B), {}, "out is a NoneType"),
        (operands(m=17), {}, "M=17, but M should be at most 16"),
        ((OUT[:1].expand_as(OUT), A, B), {}, r"strides \(0, 1\)"),
        ((view((5, 40), (39, 1)), A, B), {}, r"strides \(39, 1\)"),
        ((A[:, :40], A, B), {}, "out shares memory with a"),
        ((OUT, A, B), {"path": "tma"}, "no path 'tma'; choose from cuda, triton"),
        ((OUT, A, B), {"pdl": 1}, "pdl is 1"),
        ((OUT, A, B), {"tuned": True, "config": configs.SHIPPED[0]}, "pass only one"),
        ((OUT, A, B), {"path": "cuda"}, "needs an NVIDIA card"),
    ],
)
def test_a_bad_argument_is_named(arguments, keywords, message):
    with pytest.raises(ValueError, match=message):
        ops.skinny_mm(*arguments, **keywords)


def test_an_output_may_interleave_with_an_operand(launches):
    buffer = torch.zeros(5, 128, dtype=torch.bfloat16)
    ops.skinny_mm(buffer[:, 88:], buffer[:, :88], B)
    assert len(launches) == 1


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (view((5, 7), (8, 1)), view((7, 3), (1, 16))),
        (view((1, 7), (3, 1)), view((7, 1), (1, 5))),
        (view((5, 1), (8, 3)), view((1, 3), (5, 8))),
        (view((5, 7), (0, 1)), view((7, 3), (1, 0))),
    ],
    ids=["odd K", "one row and one column", "K of 1", "broadcast"],
)
def test_aligned_operands_get_cuda(launches, a, b):
    ops.skinny_mm(a.new_empty(len(a), b.shape[1]), a, b, pdl=True)
    assert [(path, pdl) for path, _, _, pdl in launches] == [("cuda", True)]


@pytest.mark.parametrize(
    ("a", "b", "reason"),
    [
        (shifted(A), B, "a starts 2 bytes past a 16-byte boundary"),
        (A, shifted(B.T).T, "b starts 2 bytes past a 16-byte boundary"),
        (view((5, 88), (1, 8)), B, "should be row-major"),
        (A, B.contiguous(), "should be column-major"),
        (view((5, 88), (92, 1)), B, "rows should be a multiple of 8 elements apart"),
        (A, view((88, 40), (1, 89)), "columns should be a multiple of 8 elements apart"),
    ],
)
def test_other_operands_get_triton_and_cuda_says_why(launches, a, b, reason):
    ops.skinny_mm(OUT, a, b)
    with pytest.raises(ValueError, match=reason):
        ops.skinny_mm(OUT, a, b, path="cuda")
    assert [path for path, *_ in launches] == ["triton"]


def test_an_old_card_has_only_the_triton_path(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(card, "gpu", lambda index: ADA)
    assert "compute capability 8.9" in ops.why_unavailable("cuda", "cuda:0")
    assert ops.why_unavailable("triton", "cuda:0") is None


def test_a_missing_nvrtc_is_a_reason(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    monkeypatch.setattr(nvrtc, "why_cannot_compile", nvrtc.why_cannot_compile.__wrapped__)
    assert "NVRTC cannot be loaded" in cuda_path.why_cannot_run(HOPPER)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"block_m": 32}, "block_m is 32"),
        ({"block_n": 24}, "block_n is 24"),
        ({"block_n": 256, "num_stages": 1}, "at most 128"),
        ({"block_k": 32, "num_warps": 1}, "at least 64"),
        ({"block_k": 64, "num_warps": 8}, "at least 128"),
        ({"block_n": 128, "num_warps": 8, "num_stages": 5}, "shared memory"),
    ],
)
def test_an_invalid_config_has_a_reason(launches, changes, reason):
    with pytest.raises(ValueError, match=reason):
        ops.skinny_mm(OUT, A, B, config=dataclasses.replace(configs.SHIPPED[0], **changes))


@pytest.mark.parametrize("path", ops.SKINNY_MM.paths)
def test_every_shipped_config_is_valid_on_hopper_and_only_tritons_fixed_blocks_are_wide(path):
    sizes, shipped = itertools.product([1536, 4224, 129_280], [128, 7168]), ops.shipped_configs(path)
    assert configs.candidates(path, HOPPER) == shipped
    fixed = {configs.heuristic_config(n, k, path, HOPPER) for n, k in sizes}
    assert fixed == {config for config in shipped if path == "triton" or config.block_n == 16}


@pytest.mark.parametrize(("n", "plain", "early"), [(3168, 256, 256), (3169, 256, 128), (4225, 128, 128)])
def test_blocks_take_short_steps_where_long_ones_would_crowd_each_other_or_the_next_kernel(n, plain, early):
    assert [configs.heuristic_config(n, 4096, "cuda", HOPPER, pdl).block_k for pdl in (False, True)] == [plain, early]


def test_two_blocks_of_each_shipped_config_fit_on_a_processor():
    assert 2 * max(cuda_path.shared_bytes(config, 16) + 1024 for config in configs.SHIPPED) <= HOPPER.shared_bytes


@pytest.mark.parametrize(("block_k", "used"), [(64, True), (32, False)])
def test_a_table_entry_is_used_if_the_path_can_run_it(launches, monkeypatch, block_k, used):
    key = table.Key("skinny_mm", "cuda", "16-bit", None, 40, 88)
    listed = dataclasses.replace(configs.SHIPPED[0], block_k=block_k)
    monkeypatch.setattr(table, "load", lambda capability: {key: [table.Entry(key, 4, listed)]})
    ops.skinny_mm(OUT, A, B)
    assert launches[0][2] == (listed if used else configs.SHIPPED[0])


def test_tuning_writes_elsewhere_and_its_winner_outlives_the_process(launches, monkeypatch, tmp_path):
    def last(candidates, trial, before, margin):
        return candidates[-1]

    monkeypatch.setattr(tuning, "fastest", last)
    monkeypatch.setattr(tuning, "_EVICTION_BYTES", 16)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(tuning_cache, "location", lambda key: tmp_path / key.digest())
    for _ in range(2):
        monkeypatch.setattr(tuning, "_winners", {})
        ops.skinny_mm(OUT, A, B, tuned=True)
    trials = [(False, config) for config in configs.SHIPPED]
    assert [(out is OUT, config) for _, out, config, _ in launches] == trials + [(True, configs.SHIPPED[-1])] * 2


def test_during_capture_an_untuned_call_under_pdl_gets_the_fixed_config_for_pdl(launches, monkeypatch, untuned):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    for keywords in ({}, {"pdl": True}, {"pdl": True, "tuned": True}):
        ops.skinny_mm(*operands(n=3200, k=640), **keywords)
    plain, early, tuned = (config for _, _, config, _ in launches)
    assert tuned == early != plain
