"""The peak of a process's memory on a card should not depend on how long it has run."""

import gc
import weakref
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gemmcheck.executor.examiner import Examiner
from gemmcheck.executor.executor import Executor, _reserved
from gemmcheck.executor.fusion.fuser import Fuser
from gemmcheck.host.capacity import SMALL_BYTES
from gemmcheck.oracles.fusing import fused_by
from gemmcheck.properties import Case
from gemmcheck.properties.memory.operands import build
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

CPU = torch.device("cpu")
MIB = 2**20
LONG = Case(op="mm", dtype="bf16", m=140, n=140, k=16_000)
TORCH = Target(kernel=Code.of("torch:mm"), op="mm")


class Memory(TorchDispatchMode):
    """The most bytes that new tensors held at once."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and func.overloadpacket.__name__ != "set_":
            self.live.add(result.untyped_storage())
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self.live))
        return result


@pytest.mark.parametrize(
    "case", [LONG, Case(op="mm", dtype="bf16", m=280, n=1, k=16_000, values="normal")], ids=["judging", "building"]
)
def test_a_long_sum_takes_few_bytes_for_each_element_of_its_operands(case):
    allocates_only = Fuser(CPU, lambda source: lambda blocks, parameters: None, warp=32)
    with fused_by(allocates_only), Memory() as memory:
        Examiner(case, {operand.name: operand.tensor for operand in build(case, CPU)}, CPU)
    assert 16 < memory.peak / case.elements < 32


def reserved(size):
    return {"reserved_bytes": {"all": {"current": size}}}


@pytest.mark.parametrize(("cached", "released"), [(0, False), (200 * MIB, False), (400 * MIB, True)])
def test_only_a_case_that_is_unlikely_to_fit_beside_the_cache_starts_without_it(monkeypatch, cached, released):
    executor = Executor(TORCH, "cpu", lambda pulse: None)
    monkeypatch.setattr(executor, "_on_gpu", True)
    monkeypatch.setattr(torch.cuda, "memory_stats_as_nested_dict", lambda: reserved(cached))
    monkeypatch.setattr(torch.cuda, "empty_cache", empty_cache := Mock())
    assert SMALL_BYTES - 200 * MIB < LONG.peak_bytes < SMALL_BYTES
    with executor._room_for(LONG):
        assert empty_cache.called is released


@pytest.mark.parametrize("aged", [None, 0, 1, 2])
def test_what_a_graph_leaves_in_a_cycle_is_freed_however_old_it_has_grown(monkeypatch, aged):
    executor = Executor(TORCH, "cpu", lambda pulse: None)
    monkeypatch.setattr(executor, "_on_gpu", True)
    with executor._room_for(Case(op="mm", dtype="bf16", m=1, n=1, k=1, calls="graph")):
        cycle = [torch.ones(1)]
        cycle.append(cycle)
        left = weakref.ref(cycle[0])
        if aged is not None:
            gc.collect(aged)
        del cycle
    assert left() is None


@pytest.mark.gpu
def test_the_quick_count_of_reserved_memory_is_torchs():
    torch.ones(1, device="cuda")
    assert _reserved() == torch.cuda.memory_reserved() > 0


@pytest.mark.gpu
def test_blocks_cached_for_another_stream_add_nothing_to_the_peak_of_a_case():
    executor = Executor(TORCH, "cuda", lambda pulse: None)
    torch.cuda.empty_cache()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.empty(400 * MIB, dtype=torch.uint8, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    assert executor.run(LONG).is_pass
    assert torch.cuda.max_memory_reserved() == before
