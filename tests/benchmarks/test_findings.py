"""The benchmark of findings gives credit only for the expected fault, confirmed, in the run at hand."""

from dataclasses import replace

import pytest

from benchmarks.findings.__main__ import main
from benchmarks.findings.plan import PROJECT, Expected, Plan, Search, read_plan
from benchmarks.findings.running import run
from benchmarks.findings.score import Ended, describe, figures
from benchmarks.runner.released import RELEASED
from gemmcheck.properties.case import Case
from gemmcheck.properties.formula import Formula
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.reports.fault import Fault
from gemmcheck.reports.results import Job, Results, Status
from gemmcheck.targets.project import find_project

KERNELS = """
def right(a, b):
    return (a.double() @ b.double()).to(a.dtype)
def wrong(a, b):
    return right(a[:, :16], b[:16])
"""
SETTINGS = """
[tool.gemmcheck]
device = "cpu"
profile = "quick"
targets.right = { kernel = "kernels.py:right", op = "mm" }
targets.wrong = { kernel = "kernels.py:wrong", op = "mm" }
"""


def fault(case, condition="", kind="wrong value", reproduced=True):
    return Fault("f", kind, "", "", case.to_dict(), {}, True, "", "", reproduced, "", condition)


def test_every_example_is_searched_or_timed_and_the_plans_conditions_can_be_read():
    plan = read_plan()
    ops = {name: op_named(x["op"], x.get("spec")) for name, x in find_project(PROJECT).targets.items()}
    assert {search.target for search in plan.searches} | set(RELEASED) == set(ops)
    assert len({search.name for search in plan.searches}) == len(plan.searches)
    assert [search for search in plan.searches if search.dtype not in ops[search.target].dtypes] == []
    assert [Formula(x.case, ops[x.target]).text for x in plan.expected] == [x.case for x in plan.expected]


@pytest.mark.parametrize(
    ("dtype", "condition", "changes", "credited"),
    [
        ("fp16", "N > 7; any alpha, beta and layout", {}, ["group_gemm reads fp16 as bf16"]),
        ("bf16", "N > 7 and beta is 0.0; any alpha and layout", {}, ["group_gemm reads c when beta is 0"]),
        ("fp16", "N > 7 and beta is 0.0; any alpha and layout", {}, []),
        ("bf16", "N > 7; any alpha, beta and layout", {}, []),
        ("fp16", "N > 7; any alpha, beta and layout", {"kind": "crash"}, []),
        ("fp16", "N > 7; any alpha, beta and layout", {"reproduced": None}, []),
    ],
)
def test_one_fault_does_not_earn_the_credit_of_another(dtype, condition, changes, credited):
    found = fault(Case(op="grouped_gemm", dtype=dtype, problems=((1, 8, 1),)), condition, **changes)
    assert [x.name for x in read_plan().only(["gems-group-gemm"]).expected if x.is_shown_by(found)] == credited


@pytest.mark.parametrize(("reproduced", "missed"), [(True, [0, 0, 0]), (None, [1, 0, 0]), (False, [1, 0, 1])])
def test_a_fault_counts_once_its_reproducer_has_failed(reproduced, missed):
    faults = [fault(Case(op="mm", dtype="fp32", m=1, n=1, k=1), reproduced=reproduced)]
    ended = Ended(Search("a", "fp32", 1), Results([Job("a", "mm", "fp32", status=Status.FAULT, faults=faults)]))
    assert [figure.value for figure in figures(Plan([], []), [ended])] == missed


@pytest.mark.long
def test_a_project_is_searched_and_an_earlier_runs_results_do_not_count(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "pyproject.toml").write_text(SETTINGS)
    long_k = Expected("drops K past 16", "wrong", "wrong value", "k == 17", needs="K")
    searches = [Search(name, "fp32", 600) for name in ("right", "wrong", "absent")]
    plan, out = Plan([searches], [long_k, replace(long_k, name="drops N past 16", case="n == 17")]), tmp_path / "out"
    (out / "absent-fp32-0").mkdir(parents=True)
    earlier = Results([Job("absent", "mm", "fp32", status=Status.VERIFIED, passed=40)])
    (out / "absent-fp32-0" / "results.json").write_text(earlier.to_json())

    run(plan, tmp_path, out, at_once=2)
    ended = [Ended.read(search, out) for search in searches]
    assert [figure.about for figure in figures(plan, ended)] == ["absent", "drops N past 16", ""]
    (issue,) = (line.partition(":")[0] for line in describe(ended) if line.startswith("wrong-fp32-0/"))
    assert "K > 16" in (out / issue).read_text()


def test_an_empty_folder_misses_every_goal_that_needs_a_result(tmp_path, capsys):
    assert main(["gems-bmm", "--score", "--out", str(tmp_path)]) == 1
    assert capsys.readouterr().out.count("MISSED") == 2
