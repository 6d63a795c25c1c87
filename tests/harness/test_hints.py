"""The sizes that are read from a kernel's source and tables."""

import json
import runpy

import pytest

from gemmcheck import impl
from gemmcheck.impl.catalog import table_entries
from gemmcheck.targets.hints import shapes_named_by
from gemmcheck.targets.tables import hints_in_files

ENTRY_POINTS = """
import functools, torch
@torch.library.custom_op("hinted::op", mutates_args=())
def op(a: torch.Tensor) -> torch.Tensor:
    return a + (a.shape[1] == 7168)
class Own(torch.autograd.Function):
    @staticmethod
    def forward(context, a):
        return a + (a.shape[1] == 7168)
class Layer(torch.nn.Module): ...
@functools.wraps(Layer())
def wrapper(a):
    return a + (a.shape[1] == 7168)
"""


def hints(tmp_path, body, top=""):
    (source := tmp_path / "kernel.py").write_text(f"{top}\ndef kernel(a, b, m, n, k):\n    return {body}\n")
    return [hint for found in shapes_named_by(runpy.run_path(str(source))["kernel"]) for hint in found]


@pytest.mark.parametrize(
    ("body", "top", "wanted"),
    [
        ("k == 7168 and n <= 512", "", {"k": 7168, "n": 512}),
        ("k == 7168 and n <= 512", "", {"k": 7168, "n": 513}),
        ("a.shape[1] > LIMIT", "LIMIT = 3 * 1024", {"k": 3073}),
        ("(n, k) in SHAPES", "SHAPES = {(200, 3000)}", {"n": 200, "k": 3000}),
        ("TABLE.get((m, n, k))", "TABLE = {(7, 200, 3000): 1}", {"m": 7, "n": 200, "k": 3000}),
        ("helper(k)", "def helper(size_k): return size_k == 999", {"k": 999}),
    ],
)
def test_a_size_in_the_source_is_found(tmp_path, body, top, wanted):
    assert wanted in hints(tmp_path, body, top)


def test_the_keys_of_a_table_are_tried_before_what_it_holds(tmp_path):
    found = hints(tmp_path, "TABLE.get((n, k))", "TABLE = {(200, 3000): (48, 96, 3), (400, 900): (80, 96, 2)}")
    first = found.index({"m": 48, "n": 96, "k": 3})
    assert {"n": 200, "k": 3000} in found[:first]
    assert {"n": 400, "k": 900} in found[:first]


@pytest.mark.parametrize(
    "entry", ["op", "torch.ops.hinted.op", "lambda a: torch.ops.hinted.op(a)", "Own.apply", "wrapper"]
)
def test_a_size_is_found_behind_the_usual_entry_points(tmp_path, entry):
    (source := tmp_path / "kernel.py").write_text(ENTRY_POINTS + f"kernel = {entry}\n")
    scope = runpy.run_path(str(source))
    assert {"k": 7168} in [hint for found in shapes_named_by(scope["kernel"]) for hint in found]


def test_tables_beside_the_source_are_read_and_a_damaged_one_is_passed_over(tmp_path):
    (tmp_path / "N=200,K=3000.json").write_text(json.dumps({"48": {"BLOCK_SIZE_M": 16}}))
    (tmp_path / "tuned.csv").write_bytes("M,N,K,tile\r\n5,300,700,64\r\n".encode("utf-8-sig"))
    (tmp_path / "damaged.json").write_text("{")
    found = hints(tmp_path, "['x.json', 'tuned.csv']")
    assert {"m": 48, "n": 200, "k": 3000} in found
    assert {"m": 5, "n": 300, "k": 700} in found


def test_of_yaml_files_only_those_named_are_read_and_each_n_and_k_has_its_turn(tmp_path):
    layers = "".join(f'  "{n},7168":\n    "48": [64, 32]\n    96: [64, 32]\n' for n in (200, 300, 400))
    (tmp_path / "tuned.yaml").write_text(f"A_CARD:\n{layers}")
    (tmp_path / "for_H100.yml").write_text("- {M: 5, N: 600, K: 700}\n")
    (tmp_path / "other_tuned.yaml").write_text("- {M: 5, N: 999, K: 999}\n")
    (tmp_path / "damaged.yaml").write_text("{")
    top = "import functools\n@functools.lru_cache\ndef table(x): return 'tuned.yaml', 'damaged.yaml', f'for_{x}.yml'"
    found = hints(tmp_path, "table(m)", top)
    assert {hint["n"] for hint in found[:4]} == {hint["n"] for hint in found} == {200, 300, 400, 600}
    assert all({"m": m, "n": 300, "k": 7168} in found for m in (48, 96))


@pytest.mark.parametrize("decorator", ["contextlib.contextmanager", "torch.no_grad()"])
def test_a_librarys_decorator_does_not_lead_to_the_librarys_files(tmp_path, monkeypatch, decorator):
    folders = []
    monkeypatch.setattr("gemmcheck.targets.hints.hints_in_files", lambda given, texts: folders.extend(given) or [])
    top = f"import contextlib, torch\n@{decorator}\ndef helper(k): yield k == 999"
    assert {"k": 999} in hints(tmp_path, "helper(k)", top)
    assert folders == [tmp_path]


def test_neither_a_large_folder_nor_an_environment_hides_a_table(tmp_path, monkeypatch):
    monkeypatch.setattr("gemmcheck.targets.tables._MOST_ENTRIES", 20)
    crowd = [f"{folder}/{i}.txt" for folder in ("a", "b/data/more") for i in range(30)]
    for name in (*crowd, "b/a_venv/pyvenv.cfg", "b/a_venv/K=777.json", "b/tuned/K=3000.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("{}")
    assert hints_in_files([tmp_path / "a", tmp_path / "b"], ["x.json"]) == [{"k": 3000}]


def test_the_built_in_kernels_own_table_is_found():
    entry = table_entries("mm")[0]
    assert {dim: entry[dim] for dim in "mnk"} in shapes_named_by(impl.mm)[2]
