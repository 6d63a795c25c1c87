"""`block_fp8_matmul`, `grouped_gemm` and `m_grouped_mm` in graphs, on streams and under tuning."""

import pytest
import torch
from impl_cases import CASE_PATHS, CASES, listed_case, m_grouped_case

from gemmcheck import impl
from gemmcheck.impl.cuda import driver
from gemmcheck.impl.tables import measure, workloads

pytestmark = pytest.mark.gpu


def available(op, path):
    if reason := impl.unavailable(op, path, "cuda"):
        pytest.skip(reason)
    return path


@pytest.fixture(params=CASE_PATHS, ids="-".join)
def kernel(request):
    """A maker of cases, and a path."""
    return CASES[request.param[0]], available(*request.param)


def test_a_replayed_graph_sees_new_values_whatever_ran_in_between(kernel):
    make, path = kernel
    case, other = make(device="cuda"), make(16, device="cuda")
    case.call(path=path)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = case.call(path=path)
    for _ in range(3):
        other.assert_exact(path=path)
        case.change_values()
        graph.replay()
        case.assert_right(out)


def test_a_replayed_graph_sees_new_indices():
    case = m_grouped_case(device="cuda")
    case.call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = case.call()
    case.change_values()
    case.arguments[3].fill_(1)[:128] = -1
    graph.replay()
    case.assert_right(out)


def test_a_warm_call_does_not_wait_for_the_card(kernel):
    make, path = kernel
    case = make(device="cuda")
    case.call(path=path)
    torch.cuda._sleep(1_000_000_000)
    woken = torch.cuda.Event()
    woken.record()
    out = case.call(path=path)
    assert not woken.query()
    case.assert_right(out)


def test_two_streams_share_nothing(kernel):
    make, path = kernel
    cases = {torch.cuda.Stream(): make(device="cuda") for _ in range(2)}
    next(iter(cases.values())).call(path=path)
    torch.cuda.synchronize()
    for stream, case in cases.items():
        with torch.cuda.stream(stream):
            torch.cuda._sleep(100_000_000)  # so that both queues fill before either runs
            case.first_operand.copy_(case.first_operand.float().neg())
    results = []
    for stream, case in list(cases.items()) * 8:
        with torch.cuda.stream(stream):
            results.append((case, case.call(path=path)))
    torch.cuda.synchronize()
    for case, result in results:
        case.assert_right(result)


@pytest.mark.parametrize("path", impl.paths("grouped_gemm"))
def test_a_program_may_pass_through_many_short_problems(path):
    others = [(520 + 8 * index, 1032 - 16 * index, 8 + 24 * (index % 4)) for index in range(24)]
    case = listed_case(others=others, device="cuda")
    config = impl.Config(block_m=64, block_n=64, block_k=64, num_stages=4)
    for _ in range(5):
        case.assert_exact(path=available("grouped_gemm", path), config=config)


@pytest.mark.parametrize("op", CASES)
def test_the_call_that_tunes_is_exact(op, untuned):
    CASES[op](device="cuda").assert_exact(path=available(op, "tma"), tuned=True)
    assert len(list(untuned.iterdir())) == 1


def test_graph_replay_tells_a_good_tile_from_a_poor_one():
    call = workloads.make_call(workloads.WORKLOADS[0], 1024, 1024, 1024, torch.device("cuda"))
    configs = [impl.Config(block_m=side, block_n=side, block_k=side) for side in (16, 64)]
    for config in configs:
        call(path="pointer", config=config)
    assert measure.fastest_replay([call], "pointer", configs) == configs[1]


@pytest.mark.parametrize("op", CASES)
@pytest.mark.parametrize("pdl", [False, True])
def test_wgmma_starts_early_only_under_pdl(op, pdl, monkeypatch):
    launches, enqueue = [], driver.enqueue
    monkeypatch.setattr(driver, "enqueue", lambda ready: launches.extend(ready) or enqueue(ready))
    for _ in range(2):
        CASES[op](device="cuda").assert_exact(path=available(op, "wgmma"), pdl=pdl)
    assert {ready.launch.early for ready in launches} == {pdl}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_each_call_of_a_chain_sees_what_the_last_one_wrote(dtype):
    """The product is now `a` and now `b`, which is prefetched. An odd side makes copies."""
    for side in (64, 67, 1024):
        turn = torch.eye(side, dtype=dtype, device="cuda").roll(1, 0)
        x = start = torch.randint(-8, 9, (side, side), device="cuda").to(dtype)
        impl.mm(x, turn, path=available("mm", "wgmma"))
        torch.cuda._sleep(100_000_000)
        for _ in range(50):
            x = impl.mm(turn, impl.mm(x, turn))
        assert torch.equal(x, start.roll((50, -50), (0, 1)))


def test_fp32_is_as_accurate_as_cublas_on_terms_of_one_sign():
    a, b = torch.rand(512, 8192, device="cuda"), torch.rand(8192, 512, device="cuda")
    ours, theirs = ((x - a.double() @ b.double()).abs().max() for x in (impl.mm(a, b), a @ b))
    assert ours <= 2 * theirs
