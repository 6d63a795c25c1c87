"""Past one machine: shards that merge, and xdist's remote workers."""

import re
import time
from dataclasses import replace

import pytest

from gemmcheck.engine.ledger import Ledger
from gemmcheck.reports.results import Job, Results, Shard, Status
from gemmcheck.reports.terminal import conclude
from gemmcheck.run.check import settings_here
from gemmcheck.run.shards import cut, parse_shard

KERNELS = """
def right(a, b):
    return (a.double() @ b.double()).to(a.dtype)
def wrong(a, b):
    return right(a[:, :40], b[:40])
"""
TARGET = '[tool.gemmcheck.targets.{}]\nkernel = "kernels.py:{}"\nop = "mm"\ndtypes = "{}"\n'


def project(folder, *targets):
    folder.mkdir(exist_ok=True)
    (folder / "kernels.py").write_text(KERNELS)
    (folder / "pyproject.toml").write_text("".join(TARGET.format(*target) for target in targets))


@pytest.mark.parametrize("text", ["2/4", " 2 / 4 ", "2 of 4", "02/04"])
def test_a_shard_is_read_as_people_type_it(text):
    assert parse_shard(text) == Shard(2, 4)


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_shards_share_out_all_the_work_evenly_in_whatever_order_it_is_listed(count):
    work = [(f"{op} {mode}", dtype) for op in "abcdefghij" for mode in ("fixed", "tuned") for dtype in range(3)]
    parts = [cut(work[:: (-1) ** i], lambda row: row[0], Shard(i + 1, count), settings_here()) for i in range(count)]
    assert sorted(row for part, _ in parts for row in part) == work
    assert {len(part) for part, _ in parts} <= {20 // count * 3, -(-20 // count) * 3}
    assert all({unit[2:] for unit, _ in part} == {"fixed", "tuned"} for part, _ in parts if count < 7)
    assert len({shard.plan for _, shard in parts}) == 1


def test_shards_of_the_command_merge_to_a_pass_only_when_all_are_there(cli, here, tmp_path):
    project(tmp_path, ("one", "right", "fp32"), ("two", "right", "fp32"))
    for index in (1, 2):
        status, output = cli("verify", "--device=cpu", "--profile=quick", f"--shard={index}/2", f"--out={index}")
        assert (status, f"in shard {index} of 2; 100% of these" in output) == (0, True), output
    status, output = here("report", "1", "--out", "half")
    assert (status, "COULD NOT VERIFY: shard 2 of 2 is missing;" in output) == (2, True)
    assert 'errors="1"' in (tmp_path / "half" / "junit.xml").read_text()
    assert here("report", "1", "1")[0] == 2
    assert here("report", "half", "2", "--out", "whole")[0] == 0
    assert [job.target for job in Results.read(tmp_path / "whole").jobs] == ["one", "two"]

    other = Results.read(tmp_path / "2")
    (tmp_path / "other.json").write_text(replace(other, shards=[Shard(2, 2, "another")]).to_json())
    status, output = here("report", "1", "other.json")
    assert (status, "differ in their lists of work" in output) == (2, True)


@pytest.mark.long
def test_pytests_shards_keep_a_targets_dtypes_together_and_one_with_no_kernel_still_counts(
    users_pytest, here, tmp_path
):
    project(tmp_path, ("one", "right", "fp32,fp16"))
    (tmp_path / "test_other.py").write_text("def test_other(): pass")
    for index, passed in ((1, "2 passed, 1 deselected"), (2, "1 passed")):
        process = users_pytest(f"--gemmcheck-shard={index}/2", f"--gemmcheck-out={index}", "-n", index - 1)
        output = process.communicate(timeout=300)[0]
        assert (process.returncode, passed in output) == (0, True), output
    assert [here("report", *shards)[0] for shards in ("12", "1", "2")] == [0, 2, 2]


def test_a_dead_job_of_a_matrix_is_not_hidden_by_another_cards_or_seeds(here, tmp_path):
    def status(*shards):
        for name in shards:
            card, index, seed = name
            _, shard = cut(["one", "two"], str, Shard(int(index), 2), settings_here(seed=int(seed)))
            job = Job(index, "mm", "bf16", status=Status.VERIFIED, passed=40, seed=int(seed), machine={"card": card})
            (ledger := Ledger(tmp_path / name)).shard = shard
            ledger.update(job.to_json())
            ledger.close("")
        return here("report", *shards)[0]

    assert status("H10", "A20") == status("H10", "H20", "A10", "A20") == 0
    assert status("H10", "H20", "A10") == status("H10", "H20", "H11") == 2


def test_a_shard_with_nothing_to_run_leaves_the_verdict_to_the_merge(users_pytest, here, tmp_path):
    skipped = Results([Job("kernel", "mm", "bf16", status=Status.SKIPPED)], shards=[Shard(1, 2)])
    assert (skipped.conclusion(), conclude(skipped).startswith("NOTHING TO CHECK")) == (0, True)
    assert replace(skipped, shards=[Shard(1, 2), Shard(2, 2)], merged=True).conclusion() == 2
    (tmp_path / "test_other.py").write_text("def test_other(): pass")
    with users_pytest("--gemmcheck-shard=2/2") as process:
        process.communicate(timeout=300)
    assert (process.returncode, here("report", "gemmcheck-out")[0]) == (0, 2)


@pytest.mark.long
def test_workers_that_each_run_every_test_keep_their_own_rows(users_pytest, tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import os, gemmcheck\n"
        "def test_it():\n"
        "    budget = 1e-9 if os.environ['PYTEST_XDIST_WORKER'] == 'gw0' else None\n"
        "    gemmcheck.verify('torch:mm', 'mm', domain=gemmcheck.Domain(dtypes='fp32'), budget=budget)\n"
    )
    users_pytest("--dist=each", "--tx=2*popen").communicate(timeout=300)
    assert sorted(job.status for job in Results.read(tmp_path / "gemmcheck-out").jobs) == ["unverified", "verified"]


@pytest.mark.long
def test_a_remote_worker_needs_no_shared_disk(python, users_pytest, tmp_path):
    """It is in another folder, behind a socket on this machine."""
    for folder in (tmp_path, remote := tmp_path / "remote"):
        project(folder, ("one", "right", "fp32"), ("two", "wrong", "fp32"))
    serve = (
        "import execnet, os; from execnet.script import socketserver as server; os.chdir('remote');"
        "listening = server.bind_and_listen('127.0.0.1:0', execnet.gateway_base.get_execmodel('main_thread_only'));"
        "print('port', listening.getsockname()[1], flush=True);"
        "server.execmodel = execnet.gateway_base.get_execmodel('main_thread_only'); server.startserver(listening)"
    )
    with python("-c", serve, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1") as server:
        try:
            port = next(found[1] for line in server.stdout if (found := re.match(r"port (\d+)", line)))
            output = users_pytest("--dist=load", f"--tx=socket=127.0.0.1:{port}//chdir=.").communicate(timeout=300)[0]
        finally:
            server.kill()
    assert "1 failed, 1 passed" in output, output
    assert [job.status for job in Results.read(tmp_path / "gemmcheck-out").jobs] == [Status.VERIFIED, Status.FAULT]
    (script,) = (tmp_path / "gemmcheck-out").glob("repro_*.py")
    assert str(remote) in script.read_text()
    assert list(remote.rglob("*.json")) == []


@pytest.mark.long
def test_no_row_waits_behind_a_slow_one_while_a_worker_is_idle(cli, tmp_path):
    """The first cannot finish until the last has begun, and there is an executor for only two."""
    (tmp_path / "kernels.py").write_text(
        f"import os, time\nDEADLINE = {time.time() + 90}\n"
        "def first(a, b):\n"
        "    while not os.path.exists('begun') and time.time() < DEADLINE: time.sleep(0.05)\n"
        "    if not os.path.exists('begun'): raise KeyError\n"
        "    return a @ b\n"
        "def second(a, b): return a @ b\n"
        "def last(a, b): return open('begun', 'w') and a @ b\n"
    )
    targets = [f"kernels.py:{name}" for name in ("first", "second", "last")]
    how = ("--device=cpu", "--profile=quick", "--timeout=100", "-x", "-n", "2")
    status, output = cli("verify", *targets, "--op=mm", "--dtype=fp32", *how)
    assert status == 0, output
