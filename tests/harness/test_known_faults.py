"""A known fault excuses itself, and nothing else. The kernels are model-written."""

import json
import shutil
from pathlib import Path

import pytest

import gemmcheck
from gemmcheck.reports.results import Results

KERNEL = """
import os
def matmul(a, b):
    out = (a.double() @ b.double()).to(a.dtype)
    if len(b) % 2 and not (len(a) > 2 and b.shape[1] > 2):
        {fault}
    return out{more}
"""
WRONG = "out = out * 2"
FIXTURE = Path(__file__).parents[1] / "fixtures" / "case_4.json"

pytestmark = pytest.mark.usefixtures("untried_scripts")


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").touch()


def write(fault=WRONG, more="", file="kernels.py"):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(KERNEL.format(fault=fault, more=more))


def verify(kernel="kernels.py:matmul"):
    gemmcheck.verify(kernel, "mm", domain=gemmcheck.Domain(dtypes="bf16"), out="out")


@pytest.fixture
def known():
    """The fault of `write()`, saved as known wherever K is odd."""
    Path("gemmcheck-cases").mkdir()
    return Path(shutil.copy(FIXTURE, "gemmcheck-cases"))


@pytest.mark.parametrize("flags", [(), ("-x",)], ids=["whole", "first"])
@pytest.mark.long
def test_what_passed_inside_its_condition_must_keep_passing(cli, here, flags):
    write()
    cli("verify", "kernels.py:matmul", "--op=mm", "--dtype=bf16", "--device=cpu", "--profile=quick", *flags)
    for case in Path("gemmcheck-out").glob("case_*.json"):
        assert here("save", case, "--known", "odd K", "--when", "k % 2 == 1")[0] == 0
    verify()
    write(more=" + len(b) % 2")
    with pytest.raises(gemmcheck.FaultFound, match=r"it passed when gemmcheck-cases/\S+ was saved"):
        verify()


def test_a_file_of_format_4_keeps_the_cases_that_passed(known):
    write()
    verify()
    assert [saved.state for saved in Results.read(Path("out")).jobs[0].saved] == ["known"]
    write(more=" if len(a) < 3 or len(b) % 2 == 0 else -out")
    with pytest.raises(gemmcheck.FaultFound, match="it passed when"):
        verify()


@pytest.mark.parametrize(("fault", "kind"), [("os.abort()", "Crash"), ("out = out[None]", "Wrong kind of result")])
def test_it_must_fail_in_the_same_way(known, fault, kind):
    write(fault)
    with pytest.raises(gemmcheck.FaultFound, match=rf"(?s){kind} in.*is a known wrong value, but"):
        verify()


def test_another_exception_is_another_way(known):
    document = json.loads(known.read_text())
    document["found"] |= {"kind": "exception", "error": "ZeroDivisionError"}
    known.write_text(json.dumps(document))
    write("1 / 0")
    verify()
    write("[][0] ")
    with pytest.raises(gemmcheck.FaultFound, match=r"(?s)IndexError.*is a known ZeroDivisionError"):
        verify()


@pytest.mark.usefixtures("unexplained")
@pytest.mark.long
def test_it_belongs_to_its_own_file_however_that_is_named(known):
    write()
    write(file="new/kernels.py")
    verify("kernels:matmul")
    with pytest.raises(gemmcheck.FaultFound):
        verify("new/kernels.py:matmul")
    document = json.loads(known.read_text())
    document["target"] |= {"name": "new.kernels:matmul"}
    document["target"]["kernel"]["location"] = "./../new/kernels.py"
    known.write_text(json.dumps(document))
    with pytest.raises(gemmcheck.FaultFound):
        verify()


def test_a_file_that_is_named_by_path_and_imported_from_its_folder_is_one_kernel(known, monkeypatch, tmp_path):
    write(file="src/kernels.py")
    known.write_text(known.read_text().replace('"kernels:', '"src.kernels:').replace("./../", "./../src/"))
    monkeypatch.syspath_prepend(tmp_path / "src")
    verify("kernels:matmul")
