import shutil

import faulty
import pytest

import gemmcheck
from gemmcheck.reports.results import Results
from gemmcheck.run import session
from gemmcheck.run.expecting import expects_checks
from gemmcheck.targets.project import Project

USERS_TESTS = """
import faulty
import gemmcheck

BF16 = gemmcheck.Domain(dtypes="bf16")

def in_this_module(a, b):
    return faulty.right(a, b)

def test_right():
    gemmcheck.verify(in_this_module, op="mm", domain=BF16)
    gemmcheck.verify(in_this_module, op="mm", domain=BF16, seed=9)

def test_wrong():
    gemmcheck.verify(lambda a, b: faulty.zeros(a, b), op="mm", domain=BF16)
"""
PYTEST = ("-m", "pytest", "-p", "gemmcheck.plugin", "-p", "xdist.plugin", "-p", "no:cacheprovider")
ALONE = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


@pytest.mark.parametrize(
    "how",
    [["-n", "2"], pytest.param(["--import-mode=importlib"], marks=pytest.mark.long)],
    ids=["workers", "one process"],
)
def test_a_users_run_ends_with_one_table_and_one_results_file(run, tmp_path, how):
    shutil.copy(faulty.__file__, tmp_path)
    (tmp_path / "checks").mkdir()
    (tmp_path / "checks" / "test_mine.py").write_text(USERS_TESTS)
    options = ("--gemmcheck-device=cpu", "--gemmcheck-profile=quick", "--gemmcheck-seed=3", "--gemmcheck-out=found")
    status, output = run(*PYTEST, *how, *options, **ALONE)
    assert status == 1, output
    assert "1 failed, 1 passed" in output
    assert "FAULT: 1 fault in" in output.partition("= gemmcheck =")[2]
    jobs = Results.read(tmp_path / "found" / "results.json").jobs
    assert sorted((job.test.partition("::")[2], job.seed, job.status) for job in jobs) == [
        ("test_right", 3, "verified"),
        ("test_right (2)", 9, "verified"),
        ("test_wrong", 3, "fault"),
    ]
    (script,) = (tmp_path / "found").glob("repro_*.py")
    assert f"found/{script.name} (fails in a fresh process)" in output


def test_a_run_that_checks_no_kernel_is_left_alone(run, tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys, psutil\ndef test_it(): assert 'torch' not in sys.modules and not psutil.Process().children()\n"
    )
    status, output = run(*PYTEST, "-q", **ALONE)
    assert (status, "gemmcheck" in output) == (0, False), output
    assert not (tmp_path / "gemmcheck-out").exists()


def test_the_server_that_was_started_before_the_workers_is_the_one_that_serves_them(users_pytest, tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import os, psutil, gemmcheck\n"
        "EARLY = [x.pid for x in psutil.Process().parent().children()]\n"
        "def test_it():\n"
        "    def matmul(a, b, early=EARLY):\n"
        "        return a @ b + (os.getppid() not in early)\n"
        "    gemmcheck.verify(matmul, 'mm', domain=gemmcheck.Domain(dtypes='fp32'))\n"
    )
    output = users_pytest("-n", "1").communicate(timeout=300)[0]
    assert "1 passed" in output, output


@pytest.mark.parametrize(
    ("words", "has_targets", "expected"),
    [
        ([], False, True),
        (["ours"], False, True),
        (["ours/deep/test_it.py::test_it"], False, True),
        (["theirs/script.py"], False, True),
        (["theirs"], False, False),
        (["theirs"], True, False),
        (["theirs", "pyproject.toml"], True, True),
        (["--collect-only"], True, False),
        (["--tx", "ssh=elsewhere"], True, False),
    ],
)
def test_checks_are_expected_of_targets_and_of_tests_that_verify(monkeypatch, tmp_path, words, has_targets, expected):
    for name in ("ours/deep/test_it.py", "theirs/script.py", "theirs/.venv/test_it.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(USERS_TESTS)
    (tmp_path / "theirs" / "test_other.py").write_text("def test_it(): signature.verify()")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    config = pytest.Config.fromdictargs({}, ["-p", "xdist.plugin", "--capture=no", *words])  # only parsed, never run
    assert expects_checks(config, Project(tmp_path, targets={"mine": {}} if has_targets else {})) is expected


def test_a_bad_option_is_a_usage_error(run):
    status, output = run(*PYTEST, "--gemmcheck-profile=quik", **ALONE)
    assert (status, "did you mean 'quick'?" in output) == (pytest.ExitCode.USAGE_ERROR, True)


@pytest.mark.usefixtures("untried_scripts")
@pytest.mark.long
def test_without_pytest_a_later_pass_leaves_an_earlier_fault_in_the_results(monkeypatch, tmp_path):
    monkeypatch.setattr(session, "active", [])
    monkeypatch.chdir(tmp_path)

    def verify(kernel, out):
        domain = gemmcheck.Domain(dtypes="bf16")
        gemmcheck.verify(lambda a, b: kernel(a, b), "mm", domain=domain, device="cpu", profile="quick", out=out)

    with pytest.raises(gemmcheck.FaultFound):
        verify(faulty.zeros, "out")
    verify(faulty.right, tmp_path / "out")
    jobs = Results.read(tmp_path / "out").jobs
    assert [(job.test, job.status) for job in jobs] == [("", "fault"), ("call 2", "verified")]
    assert "FAULT: 1 fault" in (tmp_path / "out" / "report.md").read_text()
    verify(faulty.right, "other")
    assert [job.status for job in Results.read(tmp_path / "other").jobs] == ["verified"]
