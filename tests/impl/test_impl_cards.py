"""What a card cannot run is skipped with a reason, and no call chooses it. The cards are stand-ins."""

import json
from dataclasses import asdict

import pytest
import torch
import triton
from impl_standin import HOPPER

from gemmcheck import impl
from gemmcheck.impl import catalog
from gemmcheck.impl.cuda import driver, nvrtc
from gemmcheck.impl.frame import card, dispatch, fixed
from gemmcheck.impl.frame.problem import Operand, Problem
from gemmcheck.impl.skinny import configs as skinny
from gemmcheck.oracles.formats import format_of
from gemmcheck.properties.ops import OPS
from gemmcheck.run.configs import config_tasks
from gemmcheck.settings import Settings
from gemmcheck.targets.builtin import PATHS, builtin_target, builtin_targets, why_unavailable
from gemmcheck.targets.reference import Reference

A100 = card.Card(name="A100", capability=(8, 0), processors=108, shared_bytes=163 * 1024)
L4 = card.Card(name="L4", capability=(8, 9), processors=58, shared_bytes=99 * 1024)
B200 = card.Card(name="B200", capability=(10, 0), processors=148, shared_bytes=227 * 1024)
RTX_5090 = card.Card(name="RTX 5090", capability=(12, 0), processors=170, shared_bytes=99 * 1024)


@pytest.fixture
def install(monkeypatch):
    def install(gpu, triton_version="3.7.1", driver_version=(13, 0)):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(card, "gpu", lambda index: gpu)
        monkeypatch.setattr(nvrtc, "why_cannot_compile", lambda architecture: None)
        monkeypatch.setattr(triton, "__version__", triton_version)
        monkeypatch.setattr(driver, "version", lambda: driver_version)

    return install


def why_skipped(target, device="cuda"):
    return target.unavailable.load()(device=device)


def problem_of(dtype, size=4096):
    x = Operand.of(torch.empty(size, size, dtype=dtype, device="meta"))
    return Problem(a=x, b=x, count=1, m=size, n=size, k=size)


def test_every_fp8_row_is_skipped_on_an_a100(install):
    install(A100)
    assert all("A100 has compute capability 8.0" in why_skipped(row) for row in builtin_targets("block_fp8_matmul"))


@pytest.mark.parametrize("op", PATHS)
def test_no_row_is_skipped_on_hopper_and_dispatch_runs_on_an_l4(install, op):
    install(HOPPER)
    assert not any(why_skipped(row) for row in builtin_targets(op))
    install(L4)
    assert why_skipped(builtin_target(op, "auto", "fixed")) is None


def test_dependent_launches_are_skipped_before_hopper_but_not_under_the_interpreter(install):
    install(A100)
    rows = {variant: builtin_target("skinny_mm", variant, "fixed") for variant in PATHS["skinny_mm"]}
    assert [variant for variant, row in rows.items() if not why_skipped(row)] == ["triton"]
    assert "a dependent launch needs 9.0" in why_skipped(rows["triton+pdl"])
    assert why_skipped(rows["triton+pdl"], "cpu") is None


@pytest.mark.parametrize("gpu", [A100, L4, HOPPER, RTX_5090], ids=lambda gpu: gpu.name)
def test_a_pinned_config_is_skipped_just_where_its_call_would_be_refused(install, gpu):
    install(gpu)
    too_large = []
    for op in PATHS:
        for task in config_tasks(op, OPS[op].dtypes, Settings(device="cuda", profile="configs")):
            keywords = task.target.kernel.reference.keywords
            if not task.searches or catalog.why_cannot_run(op, "cuda", path=keywords["path"], pdl="pdl" in keywords):
                continue
            config, path = impl.Config(**keywords["config"]), keywords["path"]
            if op == "skinny_mm":
                refusal = skinny.why_invalid(config, path, gpu)
            else:
                refusal = fixed.why_invalid_on(path, config, format_of(task.dtype).itemsize, gpu)
            assert why_skipped(task.target) == (refusal and f"the config does not fit: {refusal}")
            too_large += [refusal] if refusal else []
    assert all("shared memory" in reason for reason in too_large)
    assert bool(too_large) == (gpu is not HOPPER)
    assert gpu is not A100 or len(too_large) == 14


def test_a_config_that_no_card_takes_is_not_excused(install):
    install(A100)
    assert catalog.why_cannot_run("mm", "cuda", config=impl.Config(block_m=48, block_n=64, block_k=64)) is None


def test_the_kernel_as_a_case_file_names_it_is_enough_to_give_the_reason(install):
    install(A100)
    tasks = config_tasks("mm", ["bf16"], Settings(device="cuda", profile="configs"))
    largest = next(task.target for task in tasks if task.target.mode.startswith("128x256"))
    for row in (largest, builtin_target("block_fp8_matmul", "auto", "fixed")):
        saved = Reference(**json.loads(json.dumps(asdict(row.kernel.reference))))
        assert "A100 has" in why_unavailable(saved).load()(device="cuda")


@pytest.mark.parametrize("gpu", [A100, L4, RTX_5090], ids=lambda gpu: gpu.name)
def test_fixed_and_tuned_calls_choose_among_configs_that_fit(gpu):
    for dtype in (torch.float8_e4m3fn, torch.bfloat16, torch.float32):
        problem = problem_of(dtype)
        chosen = [fixed.fixed_config("mm", problem, "pointer", gpu), *fixed.worth_timing(problem, "pointer", gpu)]
        assert not any(fixed.why_invalid_on("pointer", config, dtype.itemsize, gpu) for config in chosen)
    for path in ("cuda", "triton"):
        chosen = [skinny.heuristic_config(n, 7168, path, gpu, pdl) for n in (16, 4096, 2**16) for pdl in (False, True)]
        assert not any(skinny.why_invalid(config, path, gpu) for config in [*chosen, *skinny.candidates(path, gpu)])


@pytest.mark.parametrize(
    ("gpu", "triton_version", "driver_version", "reason"),
    [
        (B200, "3.6.0", (13, 0), "Triton 3.6.0 does not repair them"),
        (RTX_5090, "3.6.0", (12, 8), "Triton 3.6.0 does not repair them"),
        (B200, "3.7.1", (13, 2), "a CUDA 13.2 driver"),
        (B200, "3.7.1", (13, 1), None),
        (HOPPER, "3.6.0", (13, 2), None),
    ],
)
def test_tma_is_passed_over_where_descriptors_are_faulty(
    install, monkeypatch, gpu, triton_version, driver_version, reason
):
    install(gpu, triton_version, driver_version)
    found = impl.unavailable("mm", "tma", "cuda")
    assert reason in found if reason else found is None
    ask = dispatch.why_unavailable
    monkeypatch.setattr(dispatch, "why_unavailable", lambda path, device: ask(path, torch.device("cuda")))
    by_triton = dispatch.Op("mm", paths=("pointer", "tma"))
    assert dispatch.choose_path(by_triton, problem_of(torch.float32), None) == ("pointer" if reason else "tma")
