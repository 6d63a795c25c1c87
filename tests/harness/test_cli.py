import json
import shutil
from pathlib import Path

import faulty
import pytest

from gemmcheck.host.device import default_device
from gemmcheck.properties.sizes import parse_sizes
from gemmcheck.reports.results import Results

FAULTY = faulty.__file__
QUICK = ("--device", "cpu", "--profile", "quick")
FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_a_fault_exits_1_and_its_case_replays_until_the_kernel_is_mended(cli, tmp_path):
    kernel = tmp_path / "my.py"
    kernel.write_text("def matmul(a, b):\n    return (a[:, :40].double() @ b[:40].double()).to(a.dtype)\n")
    status, output = cli("verify", "my.py:matmul", "--op", "mm", "--dtype=bf16,fp32", *QUICK, "-n2", "--out", "found")
    assert status == 1, output
    assert "FAULT: 1 fault in" in output
    assert "leaves unchecked" in output
    (case,) = (tmp_path / "found").glob("case_*.json")
    assert {path.name for path in tmp_path.iterdir()} <= {"my.py", "found", "__pycache__"}
    written = sorted(path.name.partition("_")[0] for path in case.parent.iterdir())
    assert written == ["case", "issue", "junit.xml", "report.html", "report.md", "repro", "results.json"]

    status, output = cli("replay", case, "--device", "cpu")
    assert (status, "is 40, but should be 41" in output) == (1, True)
    kernel.write_text("def matmul(a, b):\n    return (a.double() @ b.double()).to(a.dtype)\n")
    assert cli("replay", case, "--device", "cpu")[0] == 0


@pytest.mark.long
def test_a_pass_exits_0_whatever_pytest_settings_lie_about(cli, tmp_path):
    (tmp_path / "conftest.py").write_text("raise SystemExit(1)")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --nonsense")
    shutil.copy(FAULTY, tmp_path / "kernels.py")
    arguments = ("kernels:right", "--op=mm", "--dtype", "torch.bfloat16, half", "--shape", "M=16, K=64")
    status, output = cli("verify", *arguments, *QUICK, PYTEST_ADDOPTS="--nonsense")
    assert status == 0, output
    jobs = Results.read(tmp_path / "gemmcheck-out" / "results.json").jobs
    assert [(job.dtype, job.cases >= 32 + 6) for job in jobs] == [("bf16", True), ("fp16", True)]


@pytest.mark.long
def test_x_stops_the_whole_run_at_the_first_fault(cli):
    status, output = cli("verify", f"{FAULTY}:zeros", f"{FAULTY}:right", "--op", "mm", *QUICK, "-x", "-n", "1")
    assert status == 1
    assert "FAULT: 1 fault in" in output
    assert output.count(":right  mm") == sum(":right" in x and " unverified " in x for x in output.splitlines()) == 3


@pytest.mark.long
def test_in_process_interprets_a_triton_kernel(cli):
    planted = Path(__file__).parents[2] / "examples" / "planted.py"
    status, output = cli("verify", f"{planted}:right", "--op", "mm", "--dtype", "bf16", *QUICK, "--in-process")
    assert status == 0, output


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "required"),
        (["verify", "nowhere.py:matmul", "--op", "mm"], "there is no file nowhere.py"),
        (["verify", FAULTY, "--op", "mm"], "names no function"),
        (["verify", f"{FAULTY}:rihgt", "--op", "mm"], "has no function 'rihgt'; did you mean 'right'?"),
        (["verify", f"{FAULTY}:BLOCK", "--op", "mm"], "is a int, but should be a function"),
        (["verify", "no_such.module:f", "--op", "mm"], "cannot import no_such.module"),
        (["verify", f"{FAULTY}:right"], "add --reference, or --op"),
        (["verify", f"{FAULTY}:right", "--op", "gemm"], "unknown op 'gemm'"),
        (
            ["verify", f"{FAULTY}:right", "--op", "grouped_mm"],
            "takes (a, b), but grouped_mm is called with (a, b, offs)",
        ),
        (["verify", "gemmcheck.impl.dense.kernel:dense_kernel", "--op", "mm"], "is a Triton kernel"),
        (["verify", f"{FAULTY}:right", "mm"], "an op goes after --op"),
        (["verify", "groupedmm"], "did you mean 'grouped_mm'?"),
        (["verify", "mm", "--op", "bmm"], "--op describes a kernel of your own"),
        (["verify", "mm", "--in-process", "-n", "2", "--device", "cuda"], "cannot have -n 2"),
        (["verify", "mm", "-n", "many"], "-n is 'many'"),
        (["verify", "mm", "--shard", "0/4"], "shards count from 1/4 to 4/4"),
        (["verify", "mm", "--shard", "2"], "should be like 2/4"),
        (["verify", "mm", "--shard", "1/5000"], "1 to 1000 shards"),
        (["verify", "mm", "--shard", "1/9"], "8 targets cannot fill 9 shards"),
        (["verify", "mm", "--budget", "nan"], "budget is nan"),
        (["verify", "mm", "--device", "tpu"], "unknown device 'tpu'"),
        (["verify", "mm", "--dtype", "fp64"], "dtype 'fp64' is not supported"),
        (["verify", "mm", "--shape", "batch=2"], "unknown size of mm 'batch'"),
        (["verify", "--shape", "q=2"], "unknown size of mm 'q'"),
        (["verify", "mm", "--dtype", "e4m3"], "unknown dtype of mm 'e4m3'"),
        (["verify", "torch:mm", "--op", "mm", "--profile", "configs"], "is for the built-in ops"),
        (["verify", "mm", "--shape", "m=1,000,k=4"], "cannot read the sizes"),
        (["verify", "mm", "--shape", "m=1,m=2"], "gives m two values"),
        (["verify", "mm", "--shape", "m=100000,n=100000"], "too large"),
        (["verify", "torch:mm", "--op", "mm", "--shape", "k=7", "--multiple", "k=16"], "k must be a multiple of 16"),
        (["verify", "torch:mm", "--op", "mm", "--layout", "transposed"], "name the operand"),
        (["verify", "mm", "--out", FAULTY], "it is a file"),
        (["verify", "mm", "--out", "/proc/results"], "cannot write results to /proc/results"),
        (["verify", "torch:mm", "--op", "mm", "--without", "graphs"], "unknown use 'graphs'"),
        (["verify", "torch:mm", "--op", "mm", "--precision", "fp8"], "'fp8'"),
        (["verify", "mm", "--sanitize", "memcheck", "--device", "cpu"], "cannot run on a CPU"),
        (["verify", "mm", "--prof", "quick"], "unrecognized arguments"),
        (["replay", "missing.json"], "cannot read missing.json"),
        (["replay", FIXTURES / "results_1.json"], "is not a gemmcheck case file"),
    ],
)
def test_bad_input_exits_2_with_one_line(here, arguments, complaint):
    status, output = here(*arguments)
    assert status == 2
    assert complaint in output
    assert len(output.splitlines()) == 1


def test_a_broken_gpu_exits_2_rather_than_falls_back(here, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    status, output = here("verify", "mm", "--device", "cuda")
    assert (status, "cannot use a GPU" in output) == (2, True)


@pytest.mark.parametrize(("fitted", "visible", "device"), [(1, "0", "cuda"), (1, "", "cpu"), (0, "0", "cpu")])
def test_a_fitted_card_is_the_default_unless_it_is_hidden(monkeypatch, fitted, visible, device):
    monkeypatch.setattr(Path, "glob", lambda self, pattern: [self / "nvidia0"] * fitted)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert default_device() == device


@pytest.mark.parametrize("text", ["m=16,k=7168", "M=16, K=7168", " m = 16 k = 7_168 ", "m:16; k:7168,"])
def test_sizes_are_read_as_people_type_them(text):
    assert parse_sizes(text) == {"m": 16, "k": 7168}


SAVED = (FIXTURES / "case_1.json").read_text()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_case_of_format_1_replays_however_it_was_saved(here, tmp_path, encoding):
    (tmp_path / "case.json").write_text(SAVED, encoding=encoding, newline="\r\n")
    assert here("replay", "case.json", "--target", f"{FAULTY}:grouped")[0] == 0
    status, output = here("replay", "case.json", "--target", f"{FAULTY}:trips_over_an_empty_group")
    assert (status, "strides [40, 1, 8]" in output) == (1, True), output


@pytest.mark.parametrize(
    ("location", "attribute", "more"),
    [("gemmcheck.impl", "grouped_mm", {}), ("gemmcheck.targets.pinned", "call", {"op": "grouped_mm", "config": {}})],
)
def test_a_case_of_a_path_that_cannot_run_here_is_no_fault(here, tmp_path, location, attribute, more):
    saved = json.loads(SAVED)
    saved["target"]["kernel"] = {"location": location, "attribute": attribute, "keywords": {"path": "wgmma", **more}}
    (tmp_path / "case.json").write_text(json.dumps(saved))
    status, output = here("replay", "case.json", "--device", "cpu")
    assert (status, "needs an NVIDIA card" in output) == (2, True), output


def test_a_case_of_format_2_replays_with_its_earlier_call(here):
    saved = FIXTURES / "case_2.json"
    assert here("replay", saved, "--target", f"{FAULTY}:right")[0] == 0
    status, output = here(
        "replay", saved, "--target", f"{Path(FAULTY).with_name('stateful.py')}:remembers_b_by_its_address"
    )
    assert (status, "a call at the same addresses" in output) == (1, True), output


def edited(**changes):
    return json.dumps(json.loads(SAVED) | changes)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (SAVED[:100], "it is not JSON"),
        ("", "it is not JSON"),
        ("[]", "is not a gemmcheck case file"),
        (edited(version=6), "format version 6, and this gemmcheck reads up to 5; upgrade"),
        (edited(version="1"), "its version is '1'"),
        (edited(case={"op": "mm"}), "has no 'dtype', 'm'"),
        (edited(target={}), "it has no 'kernel'"),
        (edited(target=[]), "is damaged"),
        (SAVED.replace('"torch"', '"/gone/my.py"', 1), "which is not there; give --target"),
    ],
    ids=range(9),
)
def test_a_damaged_or_newer_case_exits_2_with_one_line(here, tmp_path, text, complaint):
    (tmp_path / "case.json").write_text(text)
    status, output = here("replay", "case.json")
    assert (status, len(output.splitlines())) == (2, 1)
    assert complaint in output
