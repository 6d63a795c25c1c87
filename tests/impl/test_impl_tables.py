"""The fixed tables: their lookup, and the command that makes them, with the timing replaced."""

import dataclasses
import json
from unittest import mock

import impl_standin
import pytest
import torch
from impl_standin import HOPPER

from gemmcheck.impl import Config, catalog
from gemmcheck.impl.frame import table
from gemmcheck.impl.frame.fixed import fixed_config, heuristic_config, why_invalid_on
from gemmcheck.impl.frame.problem import Operand, Problem
from gemmcheck.impl.tables import __main__ as command
from gemmcheck.impl.tables import measure, workloads
from gemmcheck.impl.wgmma.configs import has_room_for_parts

FEW, MANY = (Config(block_m=rows, block_n=64, block_k=128, num_stages=5) for rows in (16, 64))
SLICED = Config(block_m=64, block_n=64, block_k=64, slices=7)
KEY = table.Key("mm", "tma", "16-bit", None, 64, 128)
FP8_KEY = table.Key("block_fp8_matmul", "tma", "fp8", (128, 128), 64, 128)
ENTRIES = [
    table.Entry(KEY, 16, FEW),
    table.Entry(KEY, 1024, MANY),
    table.Entry(KEY._replace(path="pointer"), 16, FEW),
    table.Entry(FP8_KEY, 16, FEW),
    table.Entry(KEY._replace(path="wgmma"), 100, SLICED),
]


@pytest.fixture
def file(monkeypatch, tmp_path):
    """Hopper's table, holding ENTRIES."""
    monkeypatch.setattr(table, "location", lambda capability: tmp_path / f"{capability}.json")
    table.location((9, 0)).write_text(table.render(ENTRIES, {}))
    table.load.cache_clear()
    yield table.location((9, 0))
    table.load.cache_clear()


def problem_of(m=16, n=64, dtype=torch.float16, offset=0, block=None, n_major=False):
    a = torch.empty(m, 144, dtype=dtype)[:, offset : offset + 128]
    b = torch.empty(128, n, dtype=dtype) if n_major else torch.empty(n, 128, dtype=dtype).T
    return Problem(a=Operand.of(a), b=Operand.of(b), count=1, m=m, n=n, k=128, scale_block=block)


@pytest.mark.parametrize(("m", "config"), [(1, FEW), (127, FEW), (129, MANY), (9999, MANY)])
def test_the_entry_whose_m_is_nearest_by_ratio_is_used(file, m, config):
    assert fixed_config("mm", problem_of(m), "tma", HOPPER) == config


@pytest.mark.parametrize(("m", "used"), [(64, False), (65, True), (128, True), (129, False)])
def test_an_entry_of_wgmma_is_used_only_for_as_many_tiles(file, m, used):
    assert (fixed_config("mm", problem_of(m), "wgmma", HOPPER) == SLICED) == used


@pytest.mark.parametrize(
    ("op", "path", "problem", "card"),
    [
        ("bmm", "tma", problem_of(), HOPPER),
        ("mm", "tma", problem_of(n=72), HOPPER),
        ("mm", "tma", problem_of(dtype=torch.float32), HOPPER),
        ("mm", "pointer", problem_of(offset=1), HOPPER),
        ("mm", "tma", problem_of(), dataclasses.replace(HOPPER, capability=(10, 0))),
        ("mm", "tma", problem_of(), dataclasses.replace(HOPPER, shared_bytes=99 * 1024)),
        ("block_fp8_matmul", "tma", problem_of(dtype=torch.float8_e5m2, block=(64, 64)), HOPPER),
        ("block_fp8_matmul", "tma", problem_of(dtype=torch.float8_e5m2, block=(128, 128), n_major=True), HOPPER),
    ],
    ids=["op", "n", "dtype", "unaligned", "capability", "shared memory", "scale block", "fp8 layout"],
)
def test_a_call_that_no_entry_suits_gets_the_heuristic(file, op, path, problem, card):
    assert fixed_config(op, problem, path, card) == heuristic_config(problem, path, card)


def test_the_catalog_lists_an_ops_entries(file):
    dtypes = (torch.float8_e4m3fn, torch.float8_e5m2)
    assert catalog.table_entries("block_fp8_matmul") == [
        {"path": "tma", "dtypes": dtypes, "m": 16, "n": 64, "k": 128, "config": FEW, "block_size": (128, 128)}
    ]


def test_a_table_of_another_format_says_how_to_regenerate_it(file):
    file.write_text(json.dumps({"version": 2}))
    with pytest.raises(ValueError, match=r"python -m gemmcheck\.impl\.tables"):
        catalog.table_entries("mm")


@pytest.mark.parametrize("workload", workloads.WORKLOADS, ids=lambda workload: workload.op.name)
def test_wgmma_has_entries_only_where_the_number_of_matrices_cannot_differ(workload, monkeypatch):
    monkeypatch.setattr(catalog, "unavailable", lambda *arguments: None)
    timed = measure.paths_for(workload, *measure.shapes(workload)[0], torch.device("cuda"))
    shipped = {entry["path"] for entry in catalog.table_entries(workload.op.name)}
    assert ("wgmma" in timed) == ("wgmma" in shipped) == (workload.op.name in ("mm", "block_fp8_matmul"))


def test_the_shipped_table_holds_only_valid_configs():
    assert table.location((9, 0)).exists()
    for entries in table.load((9, 0)).values():
        for key, m, config in entries:
            assert has_room_for_parts(config, m, key.n)  # or the call would run another
            assert why_invalid_on(key.path, config, table.DTYPE_CLASSES[key.dtypes][0].itemsize, HOPPER) is None


@pytest.mark.parametrize("workload", workloads.WORKLOADS, ids=lambda workload: workload.op.name)
def test_a_workloads_configs_are_valid_and_its_shapes_small_enough_to_verify(workload):
    for path in workload.op.paths:
        configs = workloads.configs_to_try(workload, path)
        assert not any(why_invalid_on(path, config, workload.dtype.itemsize, HOPPER) for config in configs)
    matrices = min(workload.matrices, 2)
    assert max(matrices * (m * k + n * k + m * n) for m, n, k in measure.shapes(workload)) <= 10**8


def tiles_after_measuring(index, folder):
    """Measure with only an unshipped config left to win, and see what a fixed call then launches."""
    workload, cpu = workloads.WORKLOADS[index], torch.device("cpu")
    shape = workload.rows[0], 64, 2048
    (path,) = measure.paths_for(workload, *shape, cpu)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measure, "configs_to_try", lambda *_: [dataclasses.replace(FEW, block_m=48), FEW])
        patch.setattr(measure, "fastest_replay", lambda calls, path, configs: configs[0])
        patch.setattr(table, "location", lambda capability: folder / "table.json")
        table.location((9, 0)).write_text(table.render([measure.measure(workload, path, *shape, cpu)], {}))
        table.load.cache_clear()
        impl_standin.KERNELS.clear()
        workloads.make_call(workload, *shape, cpu)()
        table.load.cache_clear()
    return [kernel.metadata.num_stages for kernel in impl_standin.KERNELS if "tt.dot" in kernel.asm["ttir"]]


@pytest.mark.parametrize("index", range(len(workloads.WORKLOADS)))
def test_a_dispatched_call_takes_the_entry_measured_for_its_shape(hopper, index, tmp_path):
    assert hopper(tiles_after_measuring, index, tmp_path) == [FEW.num_stages]


def test_the_card_is_busy_whenever_the_timing_of_a_replay_starts(monkeypatch):
    """On an idle card, the time would include the host's launch of the graph."""
    cuda = mock.MagicMock(**{"Event.return_value.elapsed_time.return_value": 1})
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(measure, "evictor", lambda device: cuda.evict)
    measure.fastest_replay([lambda **keywords: None], "tma", [FEW])
    steps = [name.rpartition(".")[2] for name, _, _ in cuda.mock_calls if name.endswith(("evict", "record", "replay"))]
    assert steps[-4:] == ["evict", "record", "replay", "record"]


@pytest.fixture
def only_mm_runs(monkeypatch):
    def measure_or_fail(workload, path, m, n, k, device):
        if workload.op.name != "mm":
            raise RuntimeError("out of memory")
        return table.Entry(KEY._replace(path=path, n=n, k=k), m, MANY)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(command, "compile_ahead", lambda device, only: None)
    monkeypatch.setattr(command, "gpu", lambda index: HOPPER)
    monkeypatch.setattr(command, "why_unavailable", lambda *arguments: None)
    monkeypatch.setattr(command, "measure", measure_or_fail)
    monkeypatch.setattr(catalog, "unavailable", lambda *arguments: None)


def test_the_command_can_time_one_path_and_keep_the_others(file, only_mm_runs):
    command.main(["--only", "wgmma"])
    table.load.cache_clear()
    entries = catalog.table_entries("mm")
    assert [entry["config"] for entry in entries if entry["path"] != "wgmma"] == [FEW, MANY, FEW]
    assert [entry["config"] for entry in entries if entry["path"] == "wgmma"] == [MANY] * 18
    assert json.loads(file.read_text())["measured_on"]["wgmma"]["card"] == HOPPER.name


def test_the_command_keeps_the_other_shapes_when_one_fails(file, only_mm_runs, capsys):
    assert command.main([]) == 1
    assert "out of memory" in capsys.readouterr().err
    assert json.loads(file.read_text())["measured_on"]["card"] == HOPPER.name
    assert len(catalog.table_entries("mm")) == 2 * len(measure.shapes(workloads.WORKLOADS[0]))


def test_the_command_needs_a_card(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(SystemExit):
        command.main([])
    assert "no CUDA device" in capsys.readouterr().err
