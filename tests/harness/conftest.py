import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import gemmcheck
from gemmcheck.cli.main import main
from gemmcheck.run import session

ROOT = Path(gemmcheck.__file__).parents[1]


@pytest.fixture(autouse=True)
def _apart_from_this_run(monkeypatch, tmp_path):
    """These tests check faulty kernels on purpose: keep them out of the closing table, and off the disk."""
    options = {"device": "cpu", "profile": "quick", "out": tmp_path / "out", "processes": 1}
    monkeypatch.setattr(session, "active", [session.Session(options, lambda state: None)])


@pytest.fixture
def python(tmp_path):
    """Start Python in an empty folder, where it can import this gemmcheck."""

    def start(*arguments, **environment):
        clean = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        return subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env=clean
            | {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), clean.get("PYTHONPATH")]))}
            | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        )

    return start


@pytest.fixture
def run(python):
    """Run Python to its end, and return its status and output."""

    def to_the_end(*arguments, **environment):
        with python(*arguments, **environment) as process:
            output = process.communicate(timeout=600)[0]
        return process.returncode, output

    return to_the_end


@pytest.fixture
def cli(run):
    return lambda *arguments, **environment: run("-m", "gemmcheck", *arguments, **environment)


@pytest.fixture
def here(monkeypatch, tmp_path, capsys):
    """Run the command in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    return lambda *arguments: (main(list(map(str, arguments))), "".join(capsys.readouterr()))


@pytest.fixture
def replay(here, tmp_path, request):
    """`gemmcheck replay` of one small case, on a kernel of the test's own file."""

    def one_case(name, *flags, strict=False, **fields):
        case = {"op": "mm", "dtype": "fp32", "m": 2, "n": 4, "k": 3} | fields
        target = {"label": "", "kernel": None, "setup": None, "domain": {}, "path": "", "mode": "", "strict": strict}
        file = {"format": "gemmcheck-case", "version": 3, "case": case, "target": target}
        (tmp_path / "case.json").write_text(json.dumps(file | {"found": {"machine": {"device": "cpu"}}}))
        return here("replay", "case.json", "--device", "cpu", "--target", f"{request.path}:{name}", *flags)

    return one_case


@pytest.fixture
def users_pytest(python):
    """Start a user's pytest run, on a CPU and under the quick profile."""
    plugins = "-p", "gemmcheck.plugin", "-p", "xdist.plugin", "-p", "no:cacheprovider"
    words = "-m", "pytest", *plugins, "--gemmcheck-device=cpu", "--gemmcheck-profile=quick"
    return lambda *more, **environment: python(*words, *more, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **environment)


@pytest.fixture
def untried_scripts(monkeypatch):
    """Reproducers are not run, which takes seconds each."""
    monkeypatch.setattr("gemmcheck.engine.rows.fault_list.try_script", lambda fault, *_: fault)


@pytest.fixture
def unexplained(monkeypatch):
    """A shrunk case is not varied to find its condition, which takes seconds."""
    monkeypatch.setattr("gemmcheck.triage.investigate.Investigation.explain", lambda self, evidence: None)


@pytest.fixture
def search():
    """Search a kernel in one dtype, and return the job."""
    from gemmcheck.run.check import check, settings_here, tasks_for
    from gemmcheck.targets.code import Code
    from gemmcheck.targets.target import Target

    def one_job(kernel, op="mm", dtype="fp32", domain=None, strict=False, launch_shows=(), **settings):
        target = Target(kernel=Code.of(kernel), op=op, domain=domain, strict=strict, launch_shows=launch_shows)
        return check(tasks_for(target, settings_here(**settings), [dtype])).jobs[0]

    return one_job


@pytest.fixture
def examine():
    """Run one case, investigate it if it fails, and return the job."""
    from gemmcheck.engine.task import Task
    from gemmcheck.run.check import check, settings_here
    from gemmcheck.targets.code import Code
    from gemmcheck.targets.target import Target

    def one_case(kernel, case, strict=False, precision=(), **settings):
        target = Target(kernel=Code.of(kernel), op=case.op, strict=strict, precision=precision)
        return check([Task(target, case.dtype, settings_here(**settings), cases=(case,), searches=False)]).jobs[0]

    return one_case


@pytest.fixture
def middling(monkeypatch):
    """The name of a profile between quick and default, for faults that take a few more cases."""
    from gemmcheck.settings import PROFILES, Probes, Specials

    effort = replace(PROFILES["quick"]["cpu"], cases=90, probes=Probes(far=30), specials=Specials(12, work=600))
    monkeypatch.setitem(PROFILES, "middling", {"cpu": effort})
    return "middling"
