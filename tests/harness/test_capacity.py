"""The number of workers and their cards, with a stand-in for CUDA's driver."""

import json
import os
from collections import Counter
from types import SimpleNamespace

import psutil
import pytest
import torch

from gemmcheck.engine import engine
from gemmcheck.engine.workers.spawner import Spawner, Surroundings
from gemmcheck.host import capacity, limits
from gemmcheck.host.capacity import Place, places
from gemmcheck.properties import Case
from gemmcheck.run.check import settings_here

DRIVER = """
import json, os, types
cards = json.loads(os.environ["CARDS"])
names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(cards))))).split(",")
visible = []
for name in names:
    if not name.strip().isdigit() or int(name) >= len(cards):
        break
    visible.append(int(name))
current = []
def cuInit(flags):
    open("probes", "a").write(".")
    return (0 if visible else 100,)
def cuDeviceGetCount(): return 0, len(visible)
def cuDeviceGet(index): return 0, visible[index]
def cuDeviceGetUuid(device): return 0, types.SimpleNamespace(bytes=bytes([device]))
def cuDeviceGetName(length, device): return 0, (cards[device][0].encode() + b"\\0").ljust(length)
def cuDevicePrimaryCtxRetain(device): return (0, device) if cards[device][1] else (2, None)
def cuCtxSetCurrent(context): return (current.append(context) or 0,)
def cuMemGetInfo(): return 0, int(cards[current[-1]][1] * 2**30), 2**37
"""
H100, L4 = ("H100", 78), ("L4", 22)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    (package := tmp_path / "site" / "cuda" / "bindings").mkdir(parents=True)
    for folder in (package, package.parent):
        (folder / "__init__.py").touch()
    (package / "driver.py").write_text(DRIVER)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path / "groups")

    def fit(*cards, cores=16, memory=128, visible=None):
        monkeypatch.setenv("CARDS", json.dumps(cards))
        monkeypatch.setattr(limits, "cores", lambda: cores)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=memory * 2**30))
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    capacity._probe.cache_clear()
    yield fit
    capacity._probe.cache_clear()


@pytest.mark.parametrize(
    ("cards", "has", "workers"),
    [
        ([H100], {}, {"00": 16}),
        ([L4], {}, {"00": 6}),
        ([L4, L4], {}, {"00": 6, "01": 6}),
        ([H100] * 4, {}, {"00": 4, "01": 4, "02": 4, "03": 4}),
        ([H100], {"memory": 16}, {"00": 8}),
        ([("H100", 0), ("H100", 26), H100], {}, {"01": 4, "02": 12}),
        ([("H100", 1), ("H100", 2)], {}, {"01": 1}),
        ([L4, H100], {}, {"00": 6}),
        ([L4, H100, H100], {"visible": "2"}, {"02": 16}),
    ],
    ids=["cores", "24 GB", "two", "four", "host memory", "busy cards", "full cards", "two models", "one visible"],
)
def test_workers_fit_the_cores_the_hosts_memory_and_each_cards(machine, cards, has, workers):
    machine(*cards, **has)
    assert Counter(place.card for place in places("cuda")) == workers


@pytest.mark.parametrize(
    ("membership", "limits", "workers"),
    [
        ("0::/", {"memory.max": 8 << 30}, 4),
        ("0::/", {"memory.max": "max"}, 16),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": 12 << 30, "other/memory.max": 1}, 6),
        ("4:memory:/docker/1f\n2:cpu,cpuacct:/\n0::/", {"memory/memory.limit_in_bytes": 6 << 30}, 3),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": 2**63 - 4096}, 16),
        ("0::/", {"memory.max": 1 << 30}, 1),
    ],
    ids=["container", "no limit", "a group above", "version 1", "version 1 with none", "too little for one"],
)
def test_workers_fit_a_containers_memory(machine, tmp_path, membership, limits, workers):
    machine(H100)
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    for name, limit in limits.items():
        (file := tmp_path / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{limit}\n")
    assert len(places("cuda")) == workers


def test_executors_take_the_visible_cards_in_turn_and_each_sees_them_all(machine, monkeypatch):
    machine(*[H100] * 4, cores=2, visible="3, 1,9,0")
    monkeypatch.setattr(Spawner, "start", lambda *arguments: None)
    with engine._scheduler_for(settings_here(device="cuda", processes=4), Surroundings.here()) as scheduler:
        assert [(x.place.card, x.place.visible) for x in scheduler._slots] == [("03", ""), ("01", "1,3")] * 2


def test_the_checks_of_a_run_share_one_look_at_the_cards(machine, tmp_path):
    machine(H100)
    first = places("cuda")
    machine(("H100", 5))
    assert (places("cuda"), (tmp_path / "probes").read_text()) == (first, ".")


def test_cards_that_cannot_be_asked_leave_it_to_the_cores(machine):
    machine(H100, visible="9")
    assert [place.environment for place in places("cuda")] == [{}] * 16


def test_the_kernel_and_its_reproducer_run_on_the_rows_card(examine, monkeypatch):
    monkeypatch.setattr(engine, "places", lambda *_: [Place("card", "7,5")])
    tried = []
    monkeypatch.setattr(
        "gemmcheck.engine.rows.fault_list.try_script", lambda fault, *more: tried.append(more[-2]) or fault
    )
    job = examine(lambda a, b: {}[os.environ["CUDA_VISIBLE_DEVICES"]], Case(op="mm", dtype="fp32"))
    assert "KeyError" in job.faults[0].message
    assert ("'7,5'" in job.faults[0].message, tried) == (True, [Place("card", "7,5")])


@pytest.mark.parametrize(("given", "workers"), [({}, 1), ({"PYTEST_XDIST_AUTO_NUM_WORKERS": "2"}, 2)])
def test_pytests_auto_counts_the_cards_memory(machine, users_pytest, tmp_path, given, workers):
    machine(("L4", 4))
    (tmp_path / "test_it.py").write_text("def test_it(): pass")
    process = users_pytest("-n", "auto", "--gemmcheck-device=cuda", TMPDIR=str(tmp_path), **given)
    assert f"created: {workers}/{workers} worker" in process.communicate(timeout=300)[0]


TURNS = """
import os, select, signal, time
from gemmcheck.host.turns import Turns
turns, (heard, said) = Turns(), os.pipe()
def begin(card, seconds):
    if not (pid := os.fork()):
        with turns.turn(card):
            os.write(said, b".")
            time.sleep(60 * (card == "one"))
        time.sleep(60)
        os._exit(0)
    pids.append(pid)
    listen(seconds)
def listen(seconds):
    print(int(bool(select.select([heard], [], [], seconds)[0] and os.read(heard, 1))), end="", flush=True)
pids = []
for card, seconds in [*[("one", 30)] * 3, ("one", 0.3), *[("other", 30)] * 4]:
    begin(card, seconds)
os.kill(pids[0], signal.SIGKILL)
listen(30)
for pid in pids:
    os.kill(pid, signal.SIGKILL)
"""


def test_three_processes_make_contexts_on_a_card_at_once_and_one_that_ends_or_dies_gives_up_its_turn(run):
    assert run("-c", TURNS) == (0, "111" + "0" + "1111" + "1")


@pytest.mark.gpu
def test_the_real_cards_are_those_that_torch_sees():
    cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    found = capacity._cards(capacity._probe("real"))
    assert [(x.id, x.model) for x in found] == [(str(x.uuid).replace("-", ""), x.name) for x in cards]
    assert 0 < found[0].free <= cards[0].total_memory
