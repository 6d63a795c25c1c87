"""The benchmark of the kernels' speed times what it says, and cannot take a wrong or missing result for a quick one."""

import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.speed import summary
from benchmarks.speed.__main__ import main
from benchmarks.speed.contestants import PEERS, contestants
from benchmarks.speed.measure import Timed, measure
from benchmarks.speed.rows import CONTESTED, MODELS, SETS, Shape
from benchmarks.speed.timing import Clock, Limits
from gemmcheck.impl.catalog import table_entries

CPU = Clock(torch.device("cpu"))
# The compatible signatures stand in for the libraries. FP8 alone has another one in DeepGEMM.
REHEARSAL = """
import os, sys
os.environ.update(TRITON_INTERPRET="1", OMP_NUM_THREADS="1")
from benchmarks.speed.__main__ import main
from gemmcheck import impl
from gemmcheck.impl import compat
compat.mm = impl.mm
compat.fp8_gemm_nt = lambda a, b, d: d.copy_(impl.block_fp8_matmul(a[0], b[0], a[1], b[1], (128, 128), d.dtype))
sys.modules.update(dict.fromkeys(["flag_gems", "deep_gemm", "vllm._custom_ops"], compat))
sys.exit(main(sys.argv[1:]))
"""


def rehearse(tmp_path, *words):
    run = subprocess.run([sys.executable, *words, "--out", tmp_path / "t"], cwd=Path(__file__).parents[2])
    return run.returncode, [json.loads(line) for line in (tmp_path / "t").read_text().splitlines()]


def test_each_shape_has_the_work_that_its_name_says():
    for shape in {shape for rows in SETS.values() for row in rows for shape in row.shapes}:
        case = shape.case()
        assert case.batch * sum(map(math.prod, case.products)) == shape.count * shape.m * shape.n * shape.k
        assert all(shape.m / 2 <= rows <= 1.5 * shape.m for rows in case.groups)
    assert len(set(Shape("grouped_mm", 32, 64, 64, 64).case().groups)) > 8


def test_the_models_shapes_are_not_those_that_the_table_was_tuned_on():
    for (shape,) in (row.shapes for row in MODELS):
        assert (shape.n, shape.k) not in {(entry["n"], entry["k"]) for entry in table_entries(shape.op)}


def test_a_kernel_that_is_wrong_idle_or_refuses_is_told_from_a_right_one():
    rivals = {
        "torch": contestants([])[0]["torch"],
        "idle": lambda case, given, pdl: lambda: given[0],
        "zeros": lambda case, given, pdl: given[0].zero_,
        "refuses": lambda case, given, pdl: lambda: 1 / 0,
        "has no such op": lambda case, given, pdl: None,
    }
    timed = measure(Shape("skinny_mm", 4, 32, 64), False, rivals, CPU)
    assert (list(timed.seconds), list(timed.wrong)) == (["torch", "idle", "zeros"], ["idle", "zeros"])
    assert timed.failed == {"refuses": "division by zero"}
    assert (timed.flops, timed.bytes) == (2 * 4 * 32 * 64, 2 * (4 * 32 + 4 * 64 + 64 * 32))


@pytest.mark.parametrize("name", ["fixed", "tuned"])
def test_a_path_is_forced_in_the_ops_that_have_it(name):
    bind = contestants([], "wgmma")[0][name]
    calls = [bind(Shape(op, 4, 32, 64).case(), (), False) for op in ("mm", "skinny_mm")]
    assert [call.keywords["path"] for call in calls] == ["wgmma", None]


def level_with_the_best():
    def timed(row, shape):
        return Timed(shape, 10**6, 10**3, {"torch": 1e-6 * row.to_beat, "fixed": 1e-6, "tuned": 1e-6})

    return [summary.Result(row, [timed(row, shape) for shape in row.shapes]) for row in CONTESTED]


@pytest.mark.parametrize(
    ("change", "missed"),
    [
        (lambda timed: None, [False, False, False]),
        (lambda timed: timed.seconds.update(fixed=1.15e-6, tuned=1.15e-6), [True, False, False]),
        (lambda timed: timed.seconds.update(DeepGEMM=0.8e-6), [True, True, False]),
        (lambda timed: timed.seconds.update(tuned=0.9e-6), [False, False, True]),
        (lambda timed: timed.wrong.update(fixed="zeros"), [True, True, True]),
        (lambda timed: timed.seconds.pop("torch"), [True, True, True]),
    ],
    ids=["level", "slower", "a quicker peer", "tuned is quicker", "wrong", "no torch"],
)
def test_each_goal_can_be_met_and_missed(change, missed):
    results = level_with_the_best()
    results[0].shapes[0].seconds["fixed"] *= 0.99
    change(results[5].shapes[0])
    assert [figure.missed for figure in summary.figures("contested", results)] == missed


def test_a_row_is_held_against_the_nearer_limit():
    table = summary.table(level_with_the_best(), Limits(flops=2e12, bytes=3e9)).splitlines()
    assert "1 TFLOP/s, 50%" in table[2]
    assert "1 GB/s, 33%" in table[4]  # FP8 has twice the limit on arithmetic


@pytest.mark.long
def test_a_rehearsal_runs_and_judges_every_op_and_every_peers_adapter(tmp_path):
    status, lines = rehearse(tmp_path, "-c", REHEARSAL, "models", "--rehearse")
    assert (status, len(lines)) == (0, len(MODELS))
    assert {name for line in lines for name in line["seconds"]} == {"fixed", "tuned", "torch", *PEERS}
    assert not any(line["wrong"] for line in lines)
    assert {(line["shape"]["op"], name) for line in lines for name in line["failed"]} <= {("block_fp8_matmul", "torch")}


@pytest.mark.gpu
def test_on_a_card_a_row_is_timed_by_graph_replay(tmp_path):
    status, lines = rehearse(tmp_path, "-m", "benchmarks.speed", "beside", "--ops", "bmm", "--peers")
    assert (status, [sorted(line["seconds"]) for line in lines]) == (0, [["fixed", "torch", "tuned"]] * 2)


@pytest.mark.parametrize(
    ("words", "said"), [(["fast"], "unknown set 'fast'"), (["beside", "--ops", "mm"], "no row of mm")]
)
def test_a_request_for_nothing_is_refused(words, said, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(words)
    assert said in capsys.readouterr().err
