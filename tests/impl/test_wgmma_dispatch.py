"""Which calls get the `wgmma` path, with which config, and what it compiles to."""

import dataclasses
import math
import re
from statistics import geometric_mean

import pytest
import torch
from impl_cases import fp8_case, fp8_integers
from impl_cuda import ptx_of
from impl_operands import integers
from impl_standin import HOPPER

from benchmarks.estimate import timings
from gemmcheck import impl
from gemmcheck.impl import Config
from gemmcheck.impl.block_fp8.ops import BLOCK_FP8_MATMUL
from gemmcheck.impl.cuda import nvrtc, program
from gemmcheck.impl.dense.ops import MM
from gemmcheck.impl.frame import card, dispatch
from gemmcheck.impl.frame.fixed import heuristic_config
from gemmcheck.impl.frame.problem import Operand, Problem
from gemmcheck.impl.simt import path as simt
from gemmcheck.impl.wgmma import configs, variants
from gemmcheck.impl.wgmma.estimate import Costs
from gemmcheck.impl.wgmma.staging import staged_bytes

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn
PLAIN = configs.config_of(64, 64, 4, 1, 2)


@pytest.fixture
def on_hopper(monkeypatch):
    monkeypatch.setattr(dispatch, "why_unavailable", lambda *arguments: None)
    monkeypatch.setattr(card, "gpu", lambda index: HOPPER)


def problem_of(a, b, **more):
    sizes = {"count": 1, "m": a.shape[-2], "n": b.shape[-1], "k": a.shape[-1]}
    return Problem(a=Operand.of(a), b=Operand.of(b), **sizes | more)


def sized(m, n, k, dtype=BF16, **more):
    return problem_of(*(torch.empty(shape, dtype=dtype, device="meta") for shape in ((m, k), (k, n))), **more)


def fp8_problem(block=(128, 128), a_turned=False, b_turned=False):
    a, b = fp8_integers(8, 40, transposed=a_turned), fp8_integers(24, 40, transposed=b_turned)
    return problem_of(a, b.T, scale_block=block)


@pytest.mark.parametrize("turned", [False, True])
def test_aligned_operands_of_16_bits_get_it(on_hopper, turned):
    problem = problem_of(integers(5, 7, transposed=turned), integers(7, 9, transposed=turned))
    assert dispatch.choose_path(MM, problem, None) == "wgmma"


def test_one_element_of_fp8_is_contiguous_along_k(on_hopper):
    one = fp8_integers(1, 1)
    assert dispatch.choose_path(BLOCK_FP8_MATMUL, problem_of(one, one.T, scale_block=(128, 128)), None) == "wgmma"


@pytest.mark.parametrize(
    ("op", "problem", "reason", "instead"),
    [
        (MM, sized(2**24, 2**20, 8), r"fewer than 2\*\*31 tiles", "tma"),
        (BLOCK_FP8_MATMUL, fp8_problem((32, 128)), r"block_size is \(32, 128\)", "tma"),
        (BLOCK_FP8_MATMUL, fp8_problem((128, 64)), r"at least \(64, 128\)", "tma"),
    ],
)
def test_other_calls_get_triton_and_it_says_why(on_hopper, op, problem, reason, instead):
    assert dispatch.choose_path(op, problem, None) == instead
    with pytest.raises(ValueError, match=reason):
        dispatch.choose_path(op, problem, "wgmma")


@pytest.mark.parametrize(
    ("op", "problem", "staged"),
    [
        (MM, sized(8, 8, 8), 0),
        (MM, sized(8, 8, 8, torch.float32), 2 * 3 * 8 * 16),
        (MM, problem_of(integers(16, 8)[:, 1:], integers(7, 9)), 16 * 16),
        (BLOCK_FP8_MATMUL, fp8_problem(a_turned=True), 8 * 48),
        (BLOCK_FP8_MATMUL, fp8_problem(b_turned=True), 24 * 48),
    ],
)
def test_it_copies_only_the_operands_that_it_cannot_read(on_hopper, op, problem, staged):
    assert (dispatch.choose_path(op, problem, "wgmma"), staged_bytes(problem)) == ("wgmma", staged)


@pytest.mark.parametrize(
    ("problem", "chosen"),
    [
        (sized(40, 40, 40), "wgmma"),
        (sized(40, 40, 41), "simt"),
        (sized(40, 40, 40, torch.float32), "simt"),
        (sized(40, 40, 4001), "wgmma"),
        (sized(4001, 4001, 41), "wgmma"),
    ],
)
def test_a_small_product_that_would_be_copied_gets_simt(on_hopper, problem, chosen):
    assert dispatch.choose_path(MM, problem, None) == chosen


@pytest.mark.parametrize("sizes", [(16, 4096, 4096), (4096, 16, 4096), (2**14, 2**14, 2**14)])
def test_a_copy_that_is_not_worth_its_memory_is_made_only_on_demand(on_hopper, sizes):
    problem = sized(*sizes, torch.float32)
    assert [dispatch.choose_path(MM, problem, forced) for forced in (None, "wgmma")] == ["tma", "wgmma"]


@pytest.mark.parametrize(
    ("problem", "gathered"),
    [
        (sized(900, 744, 141), (True, False)),
        (sized(900, 743, 144), (False, True)),
        (sized(900, 744, 144), (False, False)),
        (sized(4000, 4000, 141), (False, False)),
        (sized(900, 744, 141, torch.float32), (False, False)),
    ],
)
def test_a_middling_product_gathers_what_would_be_copied(problem, gathered):
    assert configs.gathered(heuristic_config(problem, "wgmma", HOPPER), problem, HOPPER) == gathered


def test_a_config_that_only_triton_takes_gets_triton(on_hopper):
    narrow = dataclasses.replace(PLAIN, block_n=16)
    assert [dispatch.choose_path(MM, sized(8, 8, 8), None, config) for config in (PLAIN, narrow)] == ["wgmma", "tma"]


def call_with_slices():
    fp8_case().call(config=Config(block_m=64, block_n=64, block_k=128, slices=2))


def test_a_config_that_only_it_takes_is_refused_where_it_cannot_run(interpreted):
    with pytest.raises(ValueError, match=r"on the tma path: slices is 2, but should be 1; .* cannot run CUDA C\+\+"):
        interpreted(call_with_slices)


def call_mm(fields):
    a = torch.ones(64, 64, dtype=BF16)
    impl.mm(a, a, config=Config(**fields))


@pytest.mark.parametrize("fields", [{"block_n": 128, "slices": 2}, {"block_n": 192}])
def test_a_config_that_it_nearly_takes_is_told_what_it_lacks(interpreted, fields):
    with pytest.raises(ValueError, match="nor on the wgmma path: num_warps is 4, but should be 8"):
        interpreted(call_mm, {"block_m": 128, "block_k": 64} | fields)


def test_fp8_has_no_room_for_tiles_just_under_256_columns():
    assert "256, or at most 192" in configs.why_invalid(configs.config_of(128, 208, 4, 1, 1), 1, HOPPER)


def test_fp32_has_smaller_tiles():
    assert "at most 128" in configs.why_invalid(dataclasses.replace(PLAIN, block_n=192), 4, HOPPER)


@pytest.mark.parametrize("capability", [(8, 9), (10, 0)])
def test_other_cards_have_other_instructions(capability):
    assert "needs 9.0" in program.why_cannot_run("wgmma", "card", capability)


def test_the_interpreter_cannot_run_it():
    assert "cannot run CUDA C++" in impl.unavailable("mm", "wgmma", "cpu")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"block_n": 72}, "block_n is 72"),
        ({"block_k": 128}, "block_k is 128, but should be 64"),
        ({"num_warps": 8}, "num_warps is 8, but should be 4"),
        ({"num_stages": 1}, "num_stages is 1"),
        ({"slices": 65}, "slices is 65"),
        ({"block_m": "64"}, "block_m is '64'"),
        ({"block_m": 256, "block_n": 192, "num_warps": 8}, "no room for its sums"),
        ({"num_stages": 15}, "shared memory"),
    ],
)
def test_an_invalid_config_has_a_reason(changes, reason):
    assert reason in configs.why_invalid(dataclasses.replace(PLAIN, **changes), 2, HOPPER)


@pytest.mark.parametrize("itemsize", [1, 2, 4])
def test_the_shipped_configs_are_valid(itemsize):
    assert {configs.why_invalid(config, itemsize, HOPPER) for config in configs.shipped(itemsize)} == {None}


def test_a_tile_that_is_made_taller_loses_the_stages_that_no_longer_fit():
    problem = problem_of(integers(5, 7, transposed=True), integers(7, 9))
    fitted = configs.fitted(configs.config_of(16, 64, 16, 1, 2), problem)
    assert (fitted.block_m, configs.why_invalid(fitted, 2, HOPPER)) == (64, None)


@pytest.mark.parametrize(("sizes", "sliced"), [((16, 256, 7168), True), ((16, 256, 64), False), ((4096,) * 3, False)])
def test_only_a_small_output_with_a_long_k_is_sliced(sizes, sliced):
    assert (heuristic_config(sized(*sizes), "wgmma", HOPPER).slices > 1) == sliced


def test_the_estimate_picks_configs_that_were_quick_on_a_card():
    losses = [shape.losses(Costs()) for shape in timings.read()]
    first, tuned = [x[0] for x in losses if x[0] < math.inf], [min(x[:4]) for x in losses]
    assert len(first) > 0.99 * len(losses)  # not every config was timed
    assert geometric_mean(first) < 1.025
    assert max(first) < 1.5
    assert geometric_mean(tuned) < 1.005
    assert max(tuned) < 1.2


@pytest.mark.parametrize("dtype", [BF16, E4M3], ids=str)
@pytest.mark.parametrize("which", [0, -1], ids=["smallest", "largest"])
def test_the_source_compiles_to_its_own_instructions(dtype, which, tmp_path):
    variant = variants.Variant(dtype, dtype, BF16, False, False, "BATCH" if dtype == E4M3 else "OFFSETS")
    own = variants.multiplying(variant, configs.shipped(dtype.itemsize)[which])
    ptx = ptx_of(program.source(own.file), own.options, tmp_path)
    promised = {f".entry {own.name}(", "wgmma.mma_async", "cp.async.bulk.tensor", "griddepcontrol.wait"}
    forbidden = {".ftz", "ld.global.nc", ".local", "atom.", "red."}
    assert {word for word in promised | forbidden if re.search(rf"(?<!sha){re.escape(word)}", ptx)} == promised


@pytest.mark.parametrize(
    "own", [variants.staging(4, 2), variants.adding(BF16), simt.program_for(BF16)], ids=lambda own: own.name
)
def test_the_other_kernels_wait_before_they_load_and_keep_subnormals(own, tmp_path):
    ptx = ptx_of(program.source(own.file), own.options, tmp_path)
    assert ptx.index("griddepcontrol.wait") < ptx.index("ld.global")
    assert not re.search(r"\.ftz|ld\.global\.nc", ptx)


@pytest.mark.long
@pytest.mark.parametrize("dtype", [BF16, E4M3, torch.float32], ids=str)
def test_no_shipped_tile_spills_or_serialises_its_products(dtype, monkeypatch):
    if reason := nvrtc.why_cannot_compile(90):
        pytest.skip(reason)
    variant, text = variants.Variant(dtype, dtype, BF16 if dtype == E4M3 else dtype, False, False, "BATCH"), nvrtc._text
    monkeypatch.setattr(nvrtc, "_text", lambda compiled, what: text(compiled, "ProgramLog"))
    for config in (config for config in configs.shipped(dtype.itemsize) if config.slices == 1):
        own = variants.multiplying(variant, config)
        _, log = nvrtc.compile_source(program.source(own.file), [*own.options, "-Xptxas=-v"])
        assert " 0 bytes spill stores" in log
        assert "Potential Performance Loss" not in log
