"""The table of edges counts a case in the columns that are true of it, and in no others."""

from dataclasses import replace

import pytest

from gemmcheck.properties import Case
from gemmcheck.properties.edges import edges
from gemmcheck.properties.layout import Layout
from gemmcheck.reports.results import Job
from gemmcheck.reports.sections.rows import edges_table

PLAIN = Case(op="addmm", dtype="bf16", m=64, n=64, k=64)


@pytest.mark.parametrize(
    ("case", "columns"),
    [
        (PLAIN, set()),
        (replace(PLAIN, alpha=0.0), set()),
        (replace(PLAIN, beta=0.0), set()),
        (replace(PLAIN, k=0), {"size 0"}),
        (Case(op="bmm", dtype="bf16", batch=0, m=64, n=64, k=64), {"size 0"}),
        (replace(PLAIN, m=65, n=5), {"M tail", "N tail"}),
        (replace(PLAIN, k=80), {"K tail"}),
        (Case(op="grouped_gemm", dtype="bf16", problems=((7, 64, 64), (70, 64, 64), (71, 64, 64))), {"M tail"}),
        (Case(op="m_grouped_mm", dtype="bf16", g=1, n=64, k=64, blocks=((0, 5),)), {"M tail"}),
        (replace(PLAIN, n=65_536), {"past 65,535"}),
        (replace(PLAIN, k=4097), {"K tail", "long K"}),
        (PLAIN.with_layout("b", Layout(transposed=True)), {"transposed"}),
        (PLAIN.with_layout("c", Layout(transposed=True)), set()),
        (replace(PLAIN, calls="two_streams"), {"streams"}),
        (replace(PLAIN, before=(PLAIN,)), {"history"}),
        (Case(op="grouped_mm", dtype="bf16", m=64, n=64, k=64, groups=(0, 64)), {"empty group"}),
    ],
)
def test_a_case_counts_in_its_own_columns(case, columns):
    table = edges_table([Job("kernel", case.op, case.dtype, passed=1, edges=dict.fromkeys(edges(case), 1))])
    assert {name for name, cells in table.columns.items() if cells == ["1"]} == columns
