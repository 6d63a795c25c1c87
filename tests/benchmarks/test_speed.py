"""The benchmark of the kernels' speed times what it says, and cannot take a wrong or missing result for a quick one."""

import contextlib
import json
import math
import os
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from benchmarks.speed import measure, summary, timing
from benchmarks.speed.__main__ import main
from benchmarks.speed.contestants import CONTESTANTS, ours
from benchmarks.speed.inputs import Inputs, copies_of
from benchmarks.speed.kinds import KINDS, LARGE_FP8, draw_rows
from benchmarks.speed.pool import Failed, Pool
from benchmarks.speed.results import Run, Timed, as_line
from benchmarks.speed.rows import TURNED, Row
from gemmcheck.properties.layout import Layout

CPU = torch.device("cpu")
# The built-in kernels stand in for DeepGEMM. With a row-major `b`, the stand-in is wrong.
REHEARSAL = """
import os, sys, types
os.environ.update(TRITON_INTERPRET="1", OMP_NUM_THREADS="1")
from benchmarks.speed.__main__ import main
from gemmcheck import impl
sys.modules["deep_gemm"] = types.SimpleNamespace(
    bf16_gemm_nt=lambda a, b, d: d.copy_(impl.mm(a, b.T)) if b.is_contiguous() else d.zero_(),
    fp8_gemm_nt=lambda a, b, d: d.copy_(impl.block_fp8_matmul(a[0], b[0], a[1], b[1], (128, 128), d.dtype)),
    m_grouped_bf16_gemm_nt_contiguous=impl.m_grouped_mm,
)
sys.exit(main(sys.argv[1:]))
"""


def benchmark(tmp_path, *words):
    run = subprocess.run([sys.executable, *words, "--out", tmp_path / "t"], cwd=Path(__file__).parents[2])
    return run.returncode, [json.loads(line) for line in (tmp_path / "t").read_text().splitlines()]


@pytest.mark.parametrize("seed", range(3))
def test_every_seed_draws_every_op_dtype_and_layout_and_each_kind_equally(seed):
    rows = draw_rows(seed)
    assert Counter(row.kind for row in rows) == dict.fromkeys(KINDS, 5)
    assert {(row.op, row.dtype) for row in rows} == {(row.op, x) for row in rows for x in row.case.spec.dtypes} - {
        ("block_fp8_matmul", "e5m2")
    }
    assert len({row.op for row in rows}) == 7
    assert len({(row.a.transposed, row.b.transposed) for row in rows}) == 4
    assert {"padded", "misaligned"} <= {kind for row in rows for kind in row.a.kinds(2)}
    assert Counter(row.pdl for row in rows if row.op == "skinny_mm") == {True: 5, False: 5}
    assert all(row.k % 512 == 0 == row.m % 4 for row in rows if row.dtype == "e4m3")
    for row in (row for row in rows if not row.mixed):
        assert row.case.batch * sum(map(math.prod, row.case.products)) == row.count * row.m * row.n * row.k


def test_a_row_depends_on_its_seed_and_number_alone():
    assert draw_rows(1, 30) == draw_rows(1)[:30]
    assert len(set(draw_rows(1)) & set(draw_rows(2))) < 5


def test_calls_differ_in_their_weights_alone_and_keep_the_rows_layout():
    row = Row("mm", "bf16", 5, 24, 40, a=Layout(pad=3), b=TURNED.changed(offset=1))
    a, b = zip(*(call.args for call in Inputs(row, CPU).calls(ours())), strict=True)
    assert {(x.data_ptr(), x.stride()) for x in a} == {(a[0].data_ptr(), (43, 1))}
    assert {(x.data_ptr() % 16, x.stride()) for x in b} == {(2, (1, 40))}
    assert len({x.data_ptr() for x in b}) == 128


@pytest.mark.parametrize(("m", "n", "copies"), [(1, 4096, 5), (1, 28672, 1), (16384, 4096, 1)])
def test_weights_are_copied_until_a_rotation_overflows_l2(m, n, copies):
    assert copies_of(Row("mm", "bf16", m, n, 4096)) == copies


def in_tf32(a, b):
    return partial(torch.mm, *((x.view(torch.int32) & -(2**13)).view(torch.float32) for x in (a, b)))


@pytest.mark.parametrize(
    ("row", "bind", "said"),
    [
        (Row("skinny_mm", "bf16", 4, 32, 64), lambda out, a, b: lambda: out, "it is wrong: "),
        (Row("mm", "fp32", 8, 8, 16), in_tf32, "it is wrong: "),
        (Row("mm", "fp32", 4, 4, 2**15), lambda a, b: lambda: a[:, 1:] @ b[1:], "on exact values"),
        (Row("mm", "bf16", 4, 4, 8), lambda a, b: lambda: (a @ b).float(), "dtype"),
    ],
    ids=["idle", "TF32", "a lost term of a long sum", "another dtype"],
)
def test_a_wrong_kernel_is_told_from_a_right_one(row, bind, said, monkeypatch):
    monkeypatch.setitem(CONTESTANTS, "rival", lambda _, given: bind(*given))
    assert measure.check(row, "torch", "cpu") == ""
    assert said in measure.check(row, "rival", "cpu")


@pytest.mark.parametrize("op", ["grouped_mm", "m_grouped_mm"])
def test_torchs_loop_over_groups_is_right_with_empty_ones(op):
    row = Row(op, "fp16", 1, 16, 16, count=16)
    assert len({owner for owner, _ in row.case.blocks}) < 16 if row.case.blocks else 0 in row.case.groups
    assert measure.check(row, "torch", "cpu") == ""


def test_a_task_that_raises_crashes_or_hangs_costs_only_its_process():
    with Pool(1, patience=60) as pool:
        first, again, raised, second, crashed, third = pool.map(
            [os.getpid, os.getpid, partial(int, "x"), os.getpid, partial(os._exit, 3), os.getpid]
        )
    assert (first, len({first, second, third})) == (again, 3)
    assert (raised.why[:11], crashed) == ("ValueError:", Failed("its process ended with status 3"))
    with Pool(2, patience=0.01) as pool:
        assert pool.run(partial(time.sleep, 600)) == Failed("it took over 0.01 s")


def test_a_contestant_that_spoils_a_race_is_found_and_the_others_are_timed():
    def run(task):
        row, names, _ = task.args
        return Failed("crashed") if "tuned" in names else Timed(0, "", str(row), 1, dict.fromkeys(names, 1.0))

    known = {Row("mm", "bf16", 1, 1, 1): {"DeepGEMM": "wrong"}}
    (timed,) = measure.time_all(SimpleNamespace(run=run), known, list(CONTESTANTS), "cpu")
    assert (set(timed.card), timed.left_out) == ({"fixed", "torch"}, {"DeepGEMM": "wrong", "tuned": "crashed"})


class Card:
    """A host and a card with made-up time, standing in for `torch.cuda`."""

    def __init__(self):
        self.host = self.free = 0.0
        self.captured = None

    def launch(self, host, card):
        self.host += host
        if self.captured is None:
            self.free = max(self.free, self.host) + card
        else:
            self.captured.append(card)

    def synchronize(self):
        assert self.captured is None
        self.host = max(self.host, self.free)

    def graph(self):
        work = []
        return SimpleNamespace(
            capture_begin=lambda pool: setattr(self, "captured", work),
            capture_end=lambda: setattr(self, "captured", None),
            replay=lambda: self.launch(1e-5, sum(work)),
        )

    def event(self, enable_timing):
        event = SimpleNamespace(elapsed_time=lambda end: 1e3 * (end.at - event.at))
        event.record = lambda: setattr(event, "at", max(self.free, self.host))
        return event


def test_the_clock_tells_the_cards_time_from_the_slower_of_host_and_card(monkeypatch):
    card = Card()
    cuda = SimpleNamespace(synchronize=card.synchronize, CUDAGraph=card.graph, Event=card.event, current_device=int)
    vars(cuda).update(Stream=object, graph_pool_handle=object, stream=contextlib.nullcontext)
    monkeypatch.setattr(timing, "torch", SimpleNamespace(cuda=cuda, device=torch.device))
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: card.host))
    costs = {"slow host": (40e-6, 5e-6), "slow card": (5e-6, 30e-6)}
    times = timing.Clock().race({name: [partial(card.launch, *cost)] * 10 for name, cost in costs.items()})
    assert times.card == pytest.approx({"slow host": 5e-6, "slow card": 30e-6})
    assert times.eager == pytest.approx({"slow host": 40e-6, "slow card": 30e-6}, rel=0.01)


def ahead():
    times = {"fixed": 1.0, "tuned": 1.0, "torch": 1.2, "DeepGEMM": 1.3}
    return [Timed(i, kind, "mm", 1, dict(times), dict(times)) for i, kind in enumerate([LARGE_FP8, *["odd"] * 19])]


@pytest.mark.parametrize(
    ("change", "missed"),
    [
        (lambda rows: None, []),
        (lambda rows: [row.card.update(torch=1.14) for row in rows], ["on the card, geometric mean"]),
        (lambda rows: rows[1].card.update(DeepGEMM=0.89), ["on the card, worst row"]),
        (lambda rows: [row.eager.update(torch=1.04) for row in rows], ["eagerly, geometric mean"]),
        (lambda rows: rows[1].eager.update(torch=0.79), ["eagerly, worst row"]),
        (lambda rows: rows[0].card.update(DeepGEMM=0.99), ["large block FP8, geometric mean"]),
        (lambda rows: rows[0].card.pop("DeepGEMM"), ["large block FP8, geometric mean"]),
        (lambda rows: rows[1].card.update(tuned=1.03), ["tuned, worst row"]),
        (lambda rows: rows[1].card.pop("tuned"), ["tuned, worst row"]),
        (lambda rows: rows[1].eager.clear(), ["eagerly, geometric mean", "eagerly, worst row"]),
    ],
)
def test_each_goal_can_be_met_and_missed_and_a_cut_set_has_none(change, missed):
    change(rows := ahead())
    assert [x.name for x in summary.figures(Run(0, 20, True, {}), rows) if x.missed] == missed
    assert summary.failed(Run(0, 20, True, {}), rows) == bool(missed)
    assert not summary.failed(Run(0, 20, False, {}), rows)


@pytest.mark.parametrize(
    ("planned", "left_out", "status"), [(20, "DeepGEMM", 0), (20, "tuned", 1), (21, "DeepGEMM", 1)]
)
def test_a_report_is_printed_from_a_file(planned, left_out, status, tmp_path, capsys):
    rows = ahead()
    rows[3].left_out = rows[4].left_out = {left_out: "it is wrong"}
    (file := tmp_path / "t").write_text("".join(as_line(Run(7, planned, True, {}), row) + "\n" for row in rows))
    assert main(["--report", str(file)]) == status
    said = capsys.readouterr().out
    assert f"{left_out} does not count on rows 3, 4: it is wrong" in said
    assert f"20 of {planned} rows from seed 7" in said
    assert ("goal" in said) == (planned == 20)


@pytest.mark.long
def test_a_rehearsal_runs_and_judges_every_kind_and_every_peers_adapter(tmp_path):
    status, lines = benchmark(tmp_path, "-c", REHEARSAL, "--rehearse", "--count", str(len(KINDS) + 3))
    assert (status, [line["kind"] for line in lines[: len(KINDS)]]) == (0, list(KINDS))
    assert all({"fixed", "tuned"} < set(line["card"]) for line in lines)
    served = {line["row"].split()[0] for line in lines if "DeepGEMM" in line["card"]}
    assert served == {"mm", "skinny_mm", "m_grouped_mm", "block_fp8_matmul"}
    assert lines[-1]["left_out"]["DeepGEMM"].startswith("it is wrong")


@pytest.mark.gpu
def test_on_a_card_a_row_is_timed_by_graph_replay_and_eagerly(tmp_path):
    words = "--kinds", "attention", "--count", "48", "--peers", "torch", "--jobs", "2"
    status, lines = benchmark(tmp_path, "-m", "benchmarks.speed", *words)
    timed = [sorted(line[way]) for line in lines for way in ("card", "eager")]
    assert (status, timed) == (0, [["fixed", "torch", "tuned"]] * 4)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--kinds", "odd", "--ops", "bmm"], "none of the 120 rows"),
        (["--report", __file__], "is not a file that --out wrote"),
        (["--report", os.devnull], "should hold the rows of one run"),
    ],
)
def test_a_request_for_nothing_is_refused(words, said, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(words)
    assert said in capsys.readouterr().err
