"""Targets in a pyproject.toml, saved cases and known faults."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import gemmcheck
from gemmcheck.cli.choose import chosen_tasks
from gemmcheck.cli.parser import build_parser
from gemmcheck.reports.results import Results
from gemmcheck.targets.code import Code
from gemmcheck.targets.project import find_project
from gemmcheck.triage.saved import name_for

KERNELS = """
def right(a, b):
    return (a.double() @ b.double()).to(a.dtype)

def matmul(a, b):
    return right(a, b) * (2 if len(b) % 2 else 1)
"""
PROJECT = """
[tool.pytest.ini_options]
testpaths = ["tests"]

[tool.gemmcheck]
device = "cpu"
profile = "quick"

[tool.gemmcheck.targets.mine]
kernel = "kernels.py:matmul"
op = "mm"
dtypes = ["bf16"]
"""
PYTEST = ("-m", "pytest", "-p", "gemmcheck.plugin", "-p", "xdist.plugin", "-p", "no:cacheprovider")
ALONE = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "tests").mkdir()
    return tmp_path


def verify(out="out"):
    gemmcheck.verify("kernels.py:matmul", "mm", domain=gemmcheck.Domain(dtypes="bf16"), out=out)


@pytest.fixture
def found(project, untried_scripts):
    with pytest.raises(gemmcheck.FaultFound, match=r"to accept: +gemmcheck save out/case_"):
        verify()
    (case,) = (project / "out").glob("case_*.json")
    return case


def change(project, old, new):
    (project / "kernels.py").write_text(KERNELS.replace(old, new) + "\n# changed\n")


@pytest.mark.long
def test_a_known_fault_keeps_a_bare_run_green_in_any_clone_until_it_is_gone(project, found, here, run, cli):
    assert here("save", found, "--known", "odd K", "--link", "https://example.com/7")[0] == 0
    assert str(project) not in (project / "gemmcheck-cases" / found.name).read_text()
    status, output = run(*PYTEST, "-n", "2", **ALONE)
    assert (status, "1 passed" in output, "outside 1 known fault" in output) == (0, True, True), output
    assert "odd K https://example.com/7" in output

    change(project, "2 if", "1 if")
    status, output = cli("verify")
    assert (status, "a known fault is gone" in output) == (2, True), output


@pytest.mark.long(but_one_in=2)
def test_a_known_fault_does_not_hide_another(project, found, here):
    here("save", found, "--known", "odd K")
    change(project, "else 1", "or len(a) > 20 else 1")
    with pytest.raises(gemmcheck.FaultFound, match="m=21"):
        verify()


@pytest.mark.long
def test_a_saved_case_is_replayed_first_as_a_regression_test(project, found, here):
    document = json.loads(found.read_text())
    document["case"] |= {"m": 77, "n": 5, "k": 1234}
    found.write_text(json.dumps(document))
    assert here("save", found)[0] == 0
    change(project, "len(b) % 2", "b.shape == (617 + 617, 5) and len(a) * 2 == 154")
    with pytest.raises(gemmcheck.FaultFound, match="Saved cases: 0 of 1 pass"):
        verify()
    change(project, "2 if", "1 if")
    verify()
    assert [saved.state for saved in Results.read(project / "out" / "results.json").jobs[0].saved] == ["passes"]
    shutil.copytree(project, clone := project / "elsewhere" / "clone")
    (project / "kernels.py").unlink()
    assert here("replay", clone / "gemmcheck-cases" / found.name)[0] == 0


@pytest.mark.long
def test_a_known_fault_needs_a_reason_and_a_condition_that_holds_and_cannot_cover_everything(project, found, here):
    for flags, complaint in [
        (["--link", "x"], "needs a reason"),
        (["--known", "x", "--when", "k % 2 == 0"], "does not hold of the case itself"),
        (["--known", "x", "--when", "b.tranposed"], "did you mean 'transposed'"),
    ]:
        status, output = here("save", found, *flags)
        assert (status, complaint in output) == (2, True), output
    assert not (project / "gemmcheck-cases").exists()
    here("save", found, "--known", "x", "--when", "always")
    with pytest.raises(gemmcheck.CouldNotVerify, match="known faults leave no case to search"):
        verify()


def test_a_known_fault_of_format_3_is_replayed_and_avoided(project, known):
    verify()
    (saved,) = Results.read(project / "out" / "results.json").jobs[0].saved
    assert (saved.state, saved.when, saved.reason) == ("known", "k % 2 != 0", "odd K")


@pytest.fixture
def known(project):
    """The case of `matmul`'s fault, saved as known."""
    (project / "gemmcheck-cases").mkdir()
    return Path(shutil.copy(Path(__file__).parents[1] / "fixtures" / "case_3.json", project / "gemmcheck-cases"))


def test_a_known_fault_that_turns_into_an_exception_is_new(project, known, untried_scripts):
    change(project, "2 if", "typo if")
    with pytest.raises(gemmcheck.FaultFound, match=r"(?s)NameError.*is a known wrong value, but"):
        verify()


def test_a_regression_test_that_is_refused_fails(project, known, here):
    here("save", known)
    change(project, "    return right(a, b) *", "    assert len(b) % 2 == 0\n    return right(a, b) *")
    with pytest.raises(gemmcheck.FaultFound, match=r"(?s)Refusal of a saved case.*delete that file.*fails in a fresh"):
        verify()
    assert [saved.state for saved in Results.read(project / "out" / "results.json").jobs[0].saved] == ["refused"]


def test_a_recorded_call_inside_a_known_fault_is_no_pass(project, known):
    with gemmcheck.record(torch.mm, "mm", to="calls.json"):
        for k in (2, 3):
            torch.ones(2, k).mm(torch.ones(k, 2))
    with pytest.raises(gemmcheck.CouldNotVerify, match="k=3 lies inside a known fault"):
        gemmcheck.verify("kernels.py:matmul", "mm", calls="calls.json")


def test_a_found_condition_covers_only_the_dtypes_that_were_tried(found):
    assert json.loads(found.read_text())["found"]["when"] == "k % 2 != 0 and dtype in (bf16)"


def test_a_known_fault_is_not_gone_for_a_target_that_declares_it_away(project, known):
    change(project, "2 if", "1 if")
    gemmcheck.verify("kernels.py:matmul", "mm", domain=gemmcheck.Domain(dtypes="bf16"), precision="tf32", out="out")
    assert "found without tf32" in Results.read(project / "out" / "results.json").jobs[0].saved[0].note


def test_lambdas_of_a_script_have_names_of_their_own(project):
    one, other = (name_for(Code.of(x), None, project) for x in (lambda a, b: a @ b, lambda a, b: b @ a))
    assert one != other


def test_a_pytest_run_says_which_targets_and_saved_cases_it_left_out(project, known, run):
    (project / "tests" / "test_it.py").write_text("def test_it(): pass")
    status, output = run(*PYTEST, "tests", **ALONE)
    assert (status, "not checked: mine" in output, "not replayed: case_3.json" in output) == (0, True, True), output


def tasks(project, *arguments):
    return chosen_tasks(build_parser().parse_args(["verify", *arguments]), find_project(project / "tests"), {})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_target_is_read_as_windows_saves_it_and_flags_go_on_top(project, encoding):
    more = 'spec = "bias"\nmultiples = { K = 16 }\nprecision = "TF32"\nonly_shapes = "M=16, N=64"\n'
    text = PROJECT.replace('"kernels', "'.\\kernels").replace('matmul"', "matmul'").replace("bf16", "torch.bfloat16")
    (project / "pyproject.toml").write_text(text + more, encoding=encoding, newline="\r\n")
    (task,) = tasks(project, "mine", "--multiple", "n=8", "--precision", "fast_fp8")
    assert (task.target.op, task.dtype, task.target.precision) == ("mm+bias", "bf16", ("fast_fp8", "tf32"))
    assert task.job().domain["multiples"] == {"k": 16, "n": 8}
    assert task.job().domain["shapes"] == [{"m": 16, "n": 64}]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("profile", "profil", "'profil'; did you mean 'profile'"),
        ('"quick"', '"quik"', "'quik'; did you mean 'quick'"),
        ("dtypes", "dtype", "'dtype'; did you mean 'dtypes'"),
        ('"bf16"', '"bf61"', "'bf61'.*did you mean 'bf16'"),
        ('"mm"', '"bnm"', "target mine: unknown op 'bnm'; did you mean 'bmm'"),
        ('op = "mm"', "", "target mine has no op"),
        ('op = "mm"', 'op = "mm"\nseed = 3', r"belongs in \[tool.gemmcheck\]"),
        ('op = "mm"', 'op = "mm"\nalign = "16"', "should be a whole number"),
        ('op = "mm"', 'op = "mm"\nprecision = "fast_fp9"', "did you mean 'fast_fp8'"),
        ("kernels.py", r"lib\new.py", "a backslash is an escape"),
        ("tool.gemmcheck", "tool.gemcheck", r"name it \[tool.gemmcheck\]"),
        ('"cpu"', "cpu", "pyproject.toml: .*line 6"),
    ],
)
def test_an_unknown_key_or_value_is_named_with_the_nearest(project, old, new, complaint):
    (project / "pyproject.toml").write_text(PROJECT.replace(old, new))
    with pytest.raises(ValueError, match=complaint):
        tasks(project)
