"""What only a card can show of `skinny_mm`: the CUDA kernel, graphs, streams and early starts."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl
from impl_operands import expected
from skinny_operands import assert_exact, operands, shifted

from gemmcheck.impl.frame import card
from gemmcheck.impl.skinny import configs, cuda_path
from gemmcheck.impl.skinny.ops import SKINNY_MM, skinny_mm, why_unavailable

pytestmark = pytest.mark.gpu


def available(path):
    if reason := why_unavailable(path, "cuda"):
        pytest.skip(reason)
    return path


@pytest.fixture(params=SKINNY_MM.paths)
def path(request):
    return available(request.param)


@pytest.fixture(params=[False, True], ids=["plain", "pdl"])
def pdl(request):
    return request.param


@pytest.mark.parametrize("config", configs.SHIPPED, ids=str)
def test_every_shipped_config_is_exact_at_odd_sizes(path, pdl, config):
    if reason := configs.why_invalid(config, path, card.gpu(0)):
        pytest.skip(reason)
    for sizes in [(1, 1, 1), (8, 17, 7), (9, 131, 1163), (16, 64, 1536), (3, 65, 5003), (15, 33, 4872)]:
        assert_exact(*operands(*sizes, device="cuda")[1:], path=path, config=config, pdl=pdl)


def test_a_grid_of_many_waves_is_exact(path, pdl):
    assert_exact(*operands(16, 40_001, 1000, device="cuda")[1:], path=path, pdl=pdl)


def test_nan_and_infinity_reach_only_their_own_outputs(path):
    _, a, b = operands(9, 40, 1163, device="cuda")
    a[2, -1], b[700, 3] = torch.inf, torch.nan
    assert_exact(a, b, path=path)


def test_subnormals_are_kept(path):
    out, a, b = operands(device="cuda")
    a = (a.double() * 2.0**-133).to(a.dtype)
    assert skinny_mm(out, a, b, path=path).any()
    assert torch.equal(out, expected(a, b))


def test_real_values_give_the_same_bits_each_time(path, pdl):
    out, a, b = operands(16, 2112, 7168, device="cuda")
    first = skinny_mm(out.clone(), a.normal_(), b.normal_(), path=path, pdl=pdl)
    assert all(torch.equal(skinny_mm(out, a, b, path=path, pdl=pdl), first) for _ in range(5))


def test_a_base_one_element_into_aligned_rows_is_served():
    available("triton")
    _, a, b = operands(device="cuda")
    assert_exact(shifted(a), b)


@pytest.mark.parametrize("mode", ["fixed", "tuned", "tuned only in the capture"])
def test_a_replayed_graph_sees_new_values(path, pdl, mode, untuned):
    out, a, b = operands(device="cuda")
    skinny_mm(out, a, b, path=path, pdl=pdl, tuned=mode == "tuned")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        a.neg_()
        skinny_mm(out, a, b, path=path, pdl=pdl, tuned=mode != "fixed")
    for _ in range(2):
        for old, new in zip((out, a, b), operands(), strict=True):
            old.copy_(new)
        graph.replay()
        assert torch.equal(out, expected(a, b))


def test_a_call_follows_earlier_work_on_a_side_stream(path, pdl):
    out, a, b = operands(device="cuda")
    skinny_mm(out, a, b, path=path, pdl=pdl)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        a.neg_()
        skinny_mm(out, a, b, path=path, pdl=pdl)
    torch.cuda.synchronize()
    assert torch.equal(out, expected(a, b))


def test_a_new_thread_can_load_and_launch(path, untuned):
    out, a, b = operands(device="cuda")
    cuda_path._load.cache_clear()
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(skinny_mm, out, a, b, path=path).result(), expected(a, b))


def test_a_call_runs_on_its_operands_card(path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two cards")
    assert_exact(*operands(device="cuda:1")[1:], path=path)
    assert torch.cuda.current_device() == 0


@triton.jit
def copy_late(target, source, SIZE: tl.constexpr):
    """Lets the next kernel start at once, and writes only 20 ms later."""
    tl.extra.cuda.gdc_launch_dependents()
    deadline = tl.extra.cuda.globaltimer() + 20_000_000
    now = tl.extra.cuda.globaltimer()
    while now < deadline:
        now = tl.extra.cuda.globaltimer()
    tl.store(target + tl.arange(0, SIZE), tl.load(source + tl.arange(0, SIZE)))


@pytest.mark.parametrize("late", ["out", "a", "b"])
def test_an_early_start_waits_for_a_producer_of_any_tensor(path, late):
    if card.gpu(0).capability < (9, 0):
        pytest.skip("programmatic dependent launch needs compute capability 9.0")
    out, a, b = operands(8, 32, 128, device="cuda")
    a, b = a.contiguous(), b.T.contiguous().T
    target, right = {"out": out, "a": a, "b": b}[late], expected(a, b)
    source = target.clone()
    for _ in range(3):  # the first round compiles, so only the later ones overlap
        target.fill_(torch.nan)
        copy_late[(1,)](target, source, target.numel())
        skinny_mm(out, a, b, path=path, pdl=True)
        assert torch.equal(out, right)


def test_a_chain_of_early_starts_passes_its_results_along(path):
    _, first, _ = operands(16, 1, 2048, device="cuda")
    rotation = torch.eye(2048, dtype=first.dtype, device="cuda").roll(1, 0).T
    x, y = first.contiguous(), first.new_empty(16, 2048)
    skinny_mm(y, x, rotation, path=path, pdl=True)
    torch.cuda._sleep(50_000_000)  # so that the whole chain is queued before any of it runs
    for _ in range(20):
        x, y = skinny_mm(y, x, rotation, path=path, pdl=True), x
    assert torch.equal(x, first.roll(20, 1))


def test_triton_hooks_see_a_cuda_launch(pdl):
    path, hooks, seen = available("cuda"), triton.knobs.runtime, []
    for hook in (hooks.launch_enter_hook, hooks.launch_exit_hook):
        hook.add(seen.append)
    try:
        skinny_mm(*operands(device="cuda"), pdl=pdl)
    finally:
        for hook in (hooks.launch_enter_hook, hooks.launch_exit_hook):
            hook.remove(seen.append)
    entered, exited = (metadata.get() for metadata in seen)
    assert entered == exited
    assert entered["name"] == cuda_path.KERNEL_NAME
    assert {f"{path=}", f"{pdl=}", "block_n=16"} <= set(entered["config"].split())
