import shutil

import faulty
import pytest

import gemmcheck
from gemmcheck.reports.results import Results
from gemmcheck.run import session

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
    (tmp_path / "test_other.py").write_text("import sys\ndef test_it():\n    assert 'torch' not in sys.modules\n")
    status, output = run(*PYTEST, "-q", **ALONE)
    assert (status, "gemmcheck" in output) == (0, False), output
    assert not (tmp_path / "gemmcheck-out").exists()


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
