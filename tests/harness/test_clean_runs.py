"""From a first run to a clean one: what a run says to declare can be pasted, and declared values are kept to."""

import json
import shlex
import tomllib
from pathlib import Path

import pytest

import gemmcheck
from gemmcheck.engine.declaration import declaration, join_declarations
from gemmcheck.engine.rows.trials import Trials
from gemmcheck.reports.results import Status
from gemmcheck.run.check import settings_here
from gemmcheck.run.request import Request, project_tasks
from gemmcheck.targets.project import find_project
from gemmcheck.triage.evidence import Evidence

pytestmark = pytest.mark.usefixtures("untried_scripts")

KERNELS = """
import torch

def right(a, b):
    return (a.double() @ b.double()).to(a.dtype)

def choosy(a, b, tuned=False):
    if len(b) % 32 or b.shape[1] % 8 or not b.mT.is_contiguous():
        raise ValueError("unsupported")
    return right(*(x.where(x.isfinite(), 0) for x in (a, b)))

def lenient(a, b, tail=False):
    assert len(b) <= 1 or b.stride(0) == 1 or b.stride(1) == 1, "one stride must be 1"
    return right(a, b) + (tail and len(b) % 2)

def by_exponents(a, b, a_scale, b_scale, out_dtype):
    a_scale, b_scale = (2 ** x.double().log2().round().clamp(-10, 10) for x in (a_scale, b_scale))
    return ((a.double().abs() * a_scale) @ (b.double() * b_scale)).to(out_dtype)

def doubled(a, b):
    return 2 * right(a, b)
"""
QUICK = "--device", "cpu", "--profile", "quick", "-n", "1"


@pytest.fixture
def verify(here, tmp_path):
    (tmp_path / "mine.py").write_text(KERNELS)

    def status_and_jobs(*arguments):
        status, output = here("verify", *arguments, *QUICK, "--out", "results")
        print(output)
        return status, json.loads((tmp_path / "results" / "results.json").read_text())["jobs"]

    return status_and_jobs


@pytest.mark.long
def test_pasting_each_form_gives_a_clean_run(verify, tmp_path):
    command = "mine.py:choosy(tuned=True)", "--op", "mm"
    status, (job,) = verify(*command, "--dtype", "fp32", "--without", "aliasing")
    texts = job["to_declare"]
    assert status == 1
    for part in ("--without aliasing", "--multiple n=8,k=32", "--values no_nan,no_infinity"):
        assert part in texts["flags"]
    assert verify(*command, *shlex.split(texts["flags"]))[0] == 0
    assert eval(f"gemmcheck.verify({command[0]!r}, 'mm', {texts['python']})", {"gemmcheck": gemmcheck}) is None
    (tmp_path / "pyproject.toml").write_text(texts["pyproject"])
    status, (job,) = verify()
    assert (status, job["target"], job["to_declare"]) == (0, "choosy", {})


@pytest.mark.parametrize("tail", [pytest.param(False, marks=pytest.mark.long), True])
def test_a_kernel_that_refuses_few_cases_gets_a_declaration_with_the_advice_for_its_fault(verify, tail):
    command = f"mine.py:lenient(tail={tail})", "--op", "mm"
    status, (job,) = verify(*command, "--dtype", "fp32")
    flags = job["to_declare"]["flags"]
    assert (status, job["learned"], "--layout b=" in flags, "--multiple k=2" in flags) == (tail, "", True, tail)
    assert 0 < job["left_out"]["passed"] < job["left_out"]["all_passed"]
    assert verify(*command, *shlex.split(flags))[0] == 0


def test_limits_that_are_guessed_from_refusals_are_not_given_if_a_search_inside_them_is_refused(verify, monkeypatch):
    """The guess leaves out every refusal that the row is taken to have seen, but not all that the kernel makes."""
    monkeypatch.setattr("gemmcheck.engine.rows.row.limits_for_refusals", lambda *_: {"multiples": {"k": 2}})
    monkeypatch.setattr(Evidence, "refused", [])
    status, (job,) = verify("mine.py:lenient", "--op", "mm", "--dtype", "fp32")
    assert (status, bool(job["refusals"]), job["to_declare"]) == (0, True, {})


def test_rows_share_a_text_only_if_it_is_true_of_each(verify, tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.gemmcheck.targets."my.mm"]\nkernel = "mine.py:right"\nop = "mm"\nsetup = "mine.py:right"\n'
        'timeout = 5\nstrict = true\nspec = "c,alpha=1/2"\nranges = { m = "..64", a = "0.." }\nshapes = ["m=3"]'
    )
    tasks = project_tasks(find_project(tmp_path), "my.mm")
    jobs = [task.job() for task in tasks]
    for task, job in zip(tasks, jobs, strict=True):
        learned = {"multiples": {"k": 4 if task.dtype == "fp32" else 8}, "spec": ["alpha=1"]}
        job.status, job.to_declare = Status.VERIFIED, declaration(task, learned, {"ranges": {"m": (1, None)}})
    join_declarations(jobs)
    text = "\n".join(dict.fromkeys(job.to_declare["pyproject"] for job in jobs))
    tables = tomllib.loads(text)["tool"]["gemmcheck"]["targets"]
    assert {name: (x["dtypes"], x["multiples"]) for name, x in tables.items()} == {
        "my.mm_fp16_bf16": ("fp16,bf16", {"k": 8}),
        "my.mm_fp32": ("fp32", {"k": 4}),
    }
    (tmp_path / "pyproject.toml").write_text(text)
    (task,) = project_tasks(find_project(tmp_path), "my.mm_fp32")
    assert (task.target.op, task.target.strict, task.settings.timeout) == ("mm+c+alpha=1", True, 5)
    assert (task.target.setup, task.settings.shapes) == (tasks[0].target.setup, ({"m": 3},))
    assert task.job().domain["ranges"] == {"m": [1, 64], "a": "0.0.."}


def test_a_kernel_that_needs_ranges_passes_inside_them(verify):
    ranges = "--range", "scales=2^-10..2^10,a=0..", "--range", "scales=power_of_two"
    status, (job,) = verify("mine.py:by_exponents", "--op", "scaled_mm", "--dtype", "e4m3", *ranges)
    assert status == 0
    assert job["domain"]["ranges"] == {"scales": "2^-10..2^10,power_of_two", "a": "0.0.."}


@pytest.mark.parametrize("kernel", ["right", "doubled"])
def test_no_step_of_a_run_leaves_the_declared_values(verify, monkeypatch, kernel):
    seen, run = [], Trials._outside_known_faults
    monkeypatch.setattr(Trials, "_outside_known_faults", lambda self, x: seen.extend(x.cases) or run(self, x))
    domain = "--dtype", "fp32", "--values", "positive_integers", "--range", "b=1..", "--shape", "m=5"
    status, (job,) = verify(f"mine.py:{kernel}", "--op", "mm", *domain)
    assert status == (kernel == "doubled")
    assert {(x.values, x.range_of("b").low) for case in seen for x in (case, *case.before)} == {
        ("positive_integers", 1)
    }
    assert {edge for edge in job["edges"] if edge.startswith("values")} == {"values: positive_integers"}
    assert all("signs" not in fault["message"] for fault in job["faults"])


def test_a_saved_case_of_another_file_with_the_same_name_is_noted(verify, here, tmp_path):
    saved = json.loads((Path(__file__).parents[1] / "fixtures" / "case_4.json").read_text())
    for folder in ("old", "new"):
        (tmp_path / folder / "lib").mkdir(parents=True)
        (tmp_path / folder / "lib" / "__init__.py").write_text(KERNELS)
    saved["case"] = {"op": "mm", "dtype": "fp32", "m": 1, "n": 1, "k": 1}
    saved |= {"known": {"when": "always", "reason": "old"}, "passed": []}
    saved["target"] |= {"name": "lib:right", "kernel": {"location": "../old/lib/__init__.py", "attribute": "right"}}
    (tmp_path / "gemmcheck-cases").mkdir()
    (tmp_path / "gemmcheck-cases" / "one.json").write_text(json.dumps(saved))
    status, output = here("verify", "new/lib/__init__.py:right", "--op", "mm", "--dtype", "fp32", *QUICK)
    assert status == 0
    assert "one.json not replayed: it was saved for old/lib/__init__.py, not new/lib/__init__.py" in output
    (task, *_) = Request(kernel="old/lib/__init__.py:right", op="mm").tasks(settings_here())
    assert task.conditions == ("always",)
