"""What only a card can show: graphs, streams, grid limits, descriptors and timing."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from impl_operands import (
    BAD_OFFSETS,
    KERNEL_PATHS,
    assert_bad_offsets_are_clamped,
    assert_exact,
    expected,
    in_triton,
    operands,
)

from gemmcheck import impl
from gemmcheck.impl.frame import card, fixed
from gemmcheck.impl.frame.config import why_invalid

pytestmark = pytest.mark.gpu


def available(op, path):
    if reason := impl.unavailable(op, path, "cuda"):
        pytest.skip(reason)
    return path


@pytest.fixture(params=KERNEL_PATHS, ids="-".join)
def kernel(request):
    return request.param[0], available(*request.param)


@pytest.mark.parametrize("mode", ["fixed", "tuned", "tuned only in the capture"])
def test_a_replayed_graph_sees_new_values_and_offsets(kernel, mode, untuned):
    op, path = kernel
    a, b, *offs = operands(op, device="cuda")
    getattr(impl, op)(a, b, *offs, path=path, tuned=mode == "tuned")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = getattr(impl, op)(a, b, *offs, path=path, tuned=mode != "fixed")
    for ends in ([0, 70, 72], [33, 34, 72]):
        for old, new in zip((a, b, *offs), (*operands(op)[:2], torch.tensor(ends)), strict=False):
            old.copy_(new)
        graph.replay()
        assert torch.equal(out, expected(a, b, *offs))


@pytest.mark.parametrize("tuned", [False, True])
def test_a_warm_call_does_not_wait_for_the_card(kernel, tuned):
    op, path = kernel
    arguments = operands(op, device="cuda")
    first = getattr(impl, op)(*arguments, path=path, tuned=tuned)
    torch.cuda.set_sync_debug_mode("error")
    try:
        second = getattr(impl, op)(*arguments, path=path, tuned=tuned)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(first, second)


def test_a_call_follows_earlier_work_on_a_side_stream(kernel):
    op, path = kernel
    a, *others = operands(op, device="cuda")
    getattr(impl, op)(a, *others, path=path)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        a.neg_()
        out = getattr(impl, op)(a, *others, path=path)
    torch.cuda.synchronize()
    assert torch.equal(out, expected(a, *others))


@pytest.mark.parametrize("path", ["tma", "wgmma"])
def test_a_new_thread_can_make_descriptors(path):
    path, arguments = available("mm", path), operands("mm", device="cuda")
    impl.mm(*arguments, path=path)
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(impl.mm, *arguments, path=path).result(), expected(*arguments))


def test_a_call_runs_on_its_operands_card():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two cards")
    assert_exact("mm", operands("mm", device="cuda:1"))
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("layout", ["permuted", "broadcast matrix", "broadcast row"])
@pytest.mark.parametrize("path", ["tma", "wgmma"])
def test_tma_reads_strides_in_any_order(layout, path):
    a, b = operands("bmm", device="cuda")
    a = {
        "permuted": a.transpose(0, 1).contiguous().transpose(0, 1),
        "broadcast matrix": a[:1].expand_as(a),
        "broadcast row": a[:, :1].expand_as(a),
    }[layout]
    assert_exact("bmm", (a, b), path=available("bmm", path))


def test_an_output_may_pass_int32(kernel):
    op, path = kernel
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB free")
    a, b, *offs = operands(op, 22_000 if op == "bmm" else 66_000, 32_768, 8, device="cuda")
    out = getattr(impl, op)(a, b, *offs, path=path)
    size, last_rows = out.numel(), out.flatten(0, -2)[-512:].clone()
    del out
    torch.cuda.empty_cache()
    assert size > 2**31
    assert torch.equal(last_rows, expected(a.flatten(0, -2)[-512:], b[-1]))


@pytest.mark.parametrize("path", impl.paths("grouped_mm"))
@pytest.mark.parametrize("offsets", BAD_OFFSETS, ids=str)
def test_bad_offsets_are_clamped(path, offsets):
    assert_bad_offsets_are_clamped(available("grouped_mm", path), offsets, "cuda")


@pytest.mark.parametrize(
    ("configs", "dtype", "k"),
    [
        (fixed._TENSOR_CORE, torch.bfloat16, 600),
        (fixed._FP32, torch.float32, 600),
        (fixed._ELEMENTWISE, torch.float16, 601),
    ],
    ids=["tensor core", "fp32", "elementwise"],
)
@pytest.mark.parametrize(("op", "path"), in_triton(KERNEL_PATHS))
def test_every_shipped_config_is_exact(op, path, configs, dtype, k):
    available(op, path)
    arguments = operands(op, 300, 264, k, device="cuda", dtype=dtype)
    for config in configs:
        if not why_invalid(config, dtype.itemsize, card.gpu(0)):
            assert_exact(op, arguments, path=path, config=config)


def test_a_persistent_program_takes_many_tiles(kernel):
    op, path = kernel
    arguments = operands(op, 3000, 2056, 328, device="cuda")
    assert_exact(op, arguments, path=path, config=None if path == "simt" else fixed._TENSOR_CORE[0])


def test_tuning_leaves_one_entry_and_the_operands_as_they_were(untuned):
    arguments = operands("mm", device="cuda")
    before = [x.clone() for x in arguments]
    assert_exact("mm", arguments, tuned=True)
    assert len(list(untuned.iterdir())) == 1
    assert all(map(torch.equal, arguments, before))
