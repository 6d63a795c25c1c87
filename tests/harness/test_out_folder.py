"""The output folder holds one run's verdict, and each file that the run names."""

import errno
import fcntl
import os
import re
import signal
import time
from pathlib import Path

import pytest

import gemmcheck
from gemmcheck.run import session

FIXTURE = Path(__file__).parents[1] / "fixtures" / "results_4.json"
QUICK = ("--device=cpu", "--profile=quick")
HOW = {"domain": gemmcheck.Domain(dtypes="fp32"), "device": "cpu", "profile": "quick"}
TARGET = '[tool.gemmcheck.targets.mine]\nkernel = "mine.py:matmul"\nop = "mm"\ndtypes = "fp32"\n'
RIGHT = "def matmul(a, b):\n    return (a.double() @ b.double()).to(a.dtype)\n"
PYTEST = ("-m", "pytest", "-p", "gemmcheck.plugin", "-p", "xdist.plugin", "-p", "no:cacheprovider")
ALONE = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def verdicts(folder):
    """The files that say that all is well."""
    passing = re.compile(rb'VERIFIED|"conclusion": "verified"|failures="0" errors="0"')
    return sorted(name for name, text in contents(folder).items() if passing.search(text))


@pytest.fixture(scope="module")
def passed(tmp_path_factory):
    """The files of a run that verified."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(session, "active", [])
        gemmcheck.verify("torch:mm", "mm", out=(out := tmp_path_factory.mktemp("passed")), **HOW)
    assert verdicts(out) == ["junit.xml", "report.html", "report.md", "results.json"]
    return contents(out)


@pytest.fixture
def old(passed, tmp_path, monkeypatch):
    """Make a folder that says VERIFIED, for a user who is outside pytest."""
    monkeypatch.setattr(session, "active", [])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(RIGHT)

    def make(name="gemmcheck-out"):
        (folder := tmp_path / name).mkdir()
        for file, text in passed.items():
            (folder / file).write_bytes(text)
        return folder

    return make


@pytest.mark.parametrize(
    ("words", "project", "folder"),
    [
        (["verify", "--seed", "many", "--out=kept"], "", "kept"),
        (["--device", "cpu", "verify"], "", "gemmcheck-out"),
        (["verify", "--out"], "", "gemmcheck-out"),
        (["verify", "-n", "few"], '[tool.gemmcheck]\nout = "kept"', "kept"),
        (["verify"], '[tool.other]\nout = "theirs"\n[tool.gemmcheck]\nseed = = 1\nout = "kept"', "kept"),
        (["verify"], "[tools.gemmcheck]\nout = 'kept'", "kept"),
        (["verify", "mm", "--shard=9/4"], "", "gemmcheck-out"),
        (["verify", "mine.py:absent", "--op=mm", *QUICK], "", "gemmcheck-out"),
    ],
)
def test_a_command_that_ends_early_takes_the_old_verdict_away(here, old, tmp_path, words, project, folder):
    (tmp_path / "pyproject.toml").write_text(project)
    out, other = old(folder), old("theirs")
    (out / "notes.txt").write_text("mine")
    assert here(*words)[0] == 2
    assert (contents(out), len(verdicts(other))) == ({"notes.txt": b"mine"}, 4)


def test_a_users_own_files_of_the_same_names_stay(here, old):
    out = old()
    theirs = {"report.md": b"## Notes on gemmcheck: none", "junit.xml": b'<testsuite name="pytest"/>'}
    for name, text in theirs.items():
        (out / name).write_bytes(text)
    assert here("verify", "nonsense")[0] == 2
    assert contents(out) == theirs


@pytest.mark.parametrize("words", [["replay", "verify"], ["save", "no.json"], ["report", "--bad"], ["verify", "-h"]])
def test_other_commands_leave_the_folder_alone(cli, old, passed, words):
    out = old()
    assert "gemmcheck" in cli(*words)[1]
    assert contents(out) == passed


def test_a_call_that_cannot_start_is_not_covered_by_another_calls_pass(old):
    out = old()
    with pytest.raises(ValueError, match="unknown profile"):
        gemmcheck.verify("mine.py:matmul", "mm", profile="slow")
    assert verdicts(out) == []
    gemmcheck.verify("mine.py:matmul", "mm", **HOW)
    assert verdicts(out) == []
    assert "it did not start: unknown profile" in (out / "report.md").read_text()


@pytest.mark.parametrize(
    ("words", "project", "test", "stays"),
    [
        (["--nonsense"], TARGET, "", False),
        (["--gemmcheck-seed=x"], "", "", False),
        (["absent.py"], TARGET, "", False),
        ([], TARGET.replace('"mm"', "3"), "", False),
        (["-n1", "test_it.py"], TARGET, "import absent", False),
        ([], "", "import gemmcheck\ndef test_it(): gemmcheck.verify('mine.py:matmul', 'gemm')", False),
        (["--collect-only"], TARGET, "import absent", True),
        (["test_it.py"], TARGET, "def test_it(): assert 0", True),
        ([], "", "import absent", True),
    ],
    ids=range(9),
)
@pytest.mark.long(but_one_in=2)
def test_pytest_takes_the_old_verdict_away_if_it_was_to_check_kernels(run, old, tmp_path, words, project, test, stays):
    (tmp_path / "pyproject.toml").write_text(project)
    (tmp_path / "test_it.py").write_text(test)
    out = old()
    status, output = run(*PYTEST, *words, **ALONE)
    assert (status != 0, len(verdicts(out))) == (True, 4 * stays), output


def test_a_second_run_of_any_kind_is_turned_away_until_the_first_has_ended(python, here, run, old, tmp_path):
    (tmp_path / "pyproject.toml").write_text(TARGET)
    (tmp_path / "slow.py").write_text("import time\nopen('loading', 'w')\ntime.sleep(1000)\n")
    out = old()
    with python("-m", "gemmcheck", "verify", "slow.py:matmul", "--op=mm", *QUICK) as first:
        try:
            while not (tmp_path / "loading").exists():
                assert first.poll() is None, first.stdout.read()
                time.sleep(0.05)
            assert verdicts(out) == []
            (out / "results.json").write_bytes(FIXTURE.read_bytes())  # as if it were the first's
            before = contents(out)
            (link := tmp_path / "link").symlink_to(out)
            for words in (["verify", *QUICK], ["report", FIXTURE, "--out", link]):
                status, output = here(*words)
                assert (status, "another run is writing to" in output, "--out" in output) == (2, True, True)
            assert here("verify", "--nonsense")[0] == 2
            with pytest.raises(ValueError, match="another run"):
                gemmcheck.verify("mine.py:matmul", "mm", **HOW)
            status, output = run(*PYTEST, "--gemmcheck-device=cpu", **ALONE)
            assert (status, "another run is writing to" in output) == (1, True), output
            assert contents(out) == before
        finally:
            os.killpg(first.pid, signal.SIGKILL)
    assert here("report", FIXTURE, "--out", out)[0] == 1
    assert f"python {out}/repro_" in here("report", out)[1]


def test_a_fork_made_during_a_check_does_not_keep_the_folder(run, here, tmp_path):
    script = """
import os, time, gemmcheck
def matmul(a, b):
    if os.fork() == 0:
        os.closerange(0, 3)
        time.sleep(1000)
    os._exit(0)
print(os.getpid(), flush=True)
gemmcheck.verify(matmul, "mm", device="cpu", in_process=True, out="kept")
"""
    status, output = run("-c", script)
    try:
        assert status == 0, output
        assert here("report", "kept", "--out", "kept")[1].startswith("COULD NOT VERIFY")
    finally:
        os.killpg(int(output.split()[0]), signal.SIGKILL)


def test_a_file_system_with_no_locks_still_takes_reports(here, monkeypatch, tmp_path):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    assert here("report", FIXTURE, "--out", "made")[0] == 1
    assert "FAULT" in (tmp_path / "made" / "report.md").read_text()


@pytest.mark.long
def test_each_file_that_workers_name_exists_and_they_may_share_folders(users_pytest, tmp_path):
    (tmp_path / "mine.py").write_text("def matmul(a, b):\n    raise KeyError('no kernel')\n")
    (tmp_path / "pyproject.toml").write_text(TARGET.replace('"fp32"', '"fp16,fp32"'))
    (tmp_path / "test_it.py").write_text(
        "import pytest, gemmcheck\n"
        "@pytest.mark.parametrize('out', ['shared', 'shared', 'gemmcheck-out'])\n"
        "def test_it(out):\n"
        "    with pytest.raises(gemmcheck.CouldNotVerify):\n"
        "        gemmcheck.verify('torch:mm', 'mm', domain=gemmcheck.Domain(dtypes='fp32'), out=out, budget=1e-9)\n"
    )
    output = users_pytest("-n2").communicate(timeout=300)[0]
    assert "2 failed, 3 passed" in output, output
    named = set(re.findall(r"gemmcheck-out/[\w.]*\w", output))
    assert len([name for name in named if "/case_" in name]) == 2
    assert [name for name in named if not (tmp_path / name).exists()] == []
