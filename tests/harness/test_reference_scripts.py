"""What follows a search, for a whole function and for a backward: reproducers, messages, notes and saved cases."""

import importlib
import json
import os
import shlex
import shutil
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import gemmcheck
from gemmcheck.cli.parser import build_parser
from gemmcheck.engine.declaration import declaration
from gemmcheck.engine.task import Task
from gemmcheck.executor.executor import Executor
from gemmcheck.outcome import Kind, Outcome
from gemmcheck.properties.case import Case
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.memory.guards import Allocations
from gemmcheck.properties.memory.operands import build
from gemmcheck.properties.values.families import families_of
from gemmcheck.reports.harm import is_everyday
from gemmcheck.reports.results import Status
from gemmcheck.reports.sections.notes import notes
from gemmcheck.reports.sections.rows import label, names
from gemmcheck.reports.tolerances import kinds
from gemmcheck.reproducer.helpers import helpers_for
from gemmcheck.reproducer.script import scripts
from gemmcheck.reproducer.tensors import make
from gemmcheck.reproducer.values import BRIEF_STEPS
from gemmcheck.settings import Settings
from gemmcheck.targets.builtin import PATHS, builtin_targets
from gemmcheck.targets.code import Code
from gemmcheck.targets.fingerprint import reaches_triton
from gemmcheck.targets.hints import shapes_named_by
from gemmcheck.targets.target import Target
from gemmcheck.triage.finding import MARK, PASSED, Finding
from gemmcheck.triage.message import describe

FIXTURE = Path(__file__).parents[1] / "fixtures" / "case_of_a_function_4.json"
LINEAR = "function(x[m,k] w[n,k]) -> [m,n]"
PICKED = "function(noise[m,k] ids[n]:int32<m before[]:fp32) -> [n,k] []"
LAYER = "function(x[m,3]; fc_weight[2,3] fc_bias[2]) -> [m,2]"
THEIRS = """\
import torch, triton
from triton._C.libtriton import getenv  # stands for an extension's function
FAULT = [1]

class Twice(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, grad: grad * (1 + FAULT[0]))

class Raises(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, grad: [grad][FAULT[0]])

def plain(x, w): return torch.relu(x @ w.T)
def shifted(x, w): return plain(x, w) + FAULT[0]
def gradient(x, w): return plain(x, Twice.apply(w))
def raises(x, w): return plain(x, Raises.apply(w))
def detached(x, w): return plain(x, w).detach() if FAULT[0] else plain(x, w)
def turned(x, w): return plain(x, w).T if FAULT[0] else plain(x, w)
def widened(x, w): return plain(x, w).float() if FAULT[0] else plain(x, w)
def extended(x, w): return getenv("NO_SUCH_NAME", "1") and plain(x, w)
def mm(a, b): return a @ Twice.apply(b)
def listed(a, b, c, alpha, beta): return [alpha * mm(x, y) + (beta * z if beta else 0) for x, y, z in zip(a, b, c)]
def picked(x, ids, scale): return x[ids.long()] * scale.to(x.dtype), x.sum()
def wrong_sum(x, ids, scale): return picked(x, ids, scale)[0], x.sum() + FAULT[0]
def wrong_scale(x, ids, scale): return picked(x, ids, Twice.apply(scale))

class Model(torch.nn.Module):
    def __init__(self, k, n):
        super().__init__()
        self.fc = torch.nn.Linear(k, n)
    def forward(self, x): return self.fc(x)

class ModelNew(torch.nn.Module):
    def __init__(self, k, n):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(k, n))
        self.register_buffer("zero", torch.zeros(n))
    def forward(self, x): return self.layers(Twice.apply(x)) + self.zero

def get_init_inputs(): return [3, 2]

@triton.jit
def jitted(x): pass

class Launches(torch.autograd.Function):
    @staticmethod
    def backward(ctx, grad): return jitted[(1,)](grad) if len(grad) == 777 else grad

class Inner(torch.nn.Module):
    def forward(self, x): return Launches.apply(x)

class Outer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(Inner())
    def forward(self, x): return self.layers(x)

@torch.library.custom_op("theirs::relu", mutates_args=())
def relu(x: torch.Tensor) -> torch.Tensor: return x.relu()
def custom(x, w): return torch.ops.theirs.relu(x @ w.T)
"""


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("theirs")
    (folder / "fused_kernels.py").write_text(THEIRS)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module("fused_kernels")
    del sys.modules["fused_kernels"]


def target_of(theirs, kernel, op):
    reference = {LINEAR: "plain", PICKED: "picked", LAYER: "Model"}.get(op.removesuffix("+backward"))
    named = [name and Code.of(f"{theirs.__file__}:{name}") for name in (kernel, reference)]
    return Target(kernel=named[0], reference=named[1], op=op)


def case_of(op, **fields):
    sizes = {"m": 2, "k": 3, "n": 4}
    if op.startswith("function"):
        sizes = {"dims": (("m", 2),) if op.startswith(LAYER) else tuple(sizes.items())}
    elif op.startswith("grouped_gemm"):
        sizes = {"problems": ((1, 2, 3), (2, 1, 2))}
    return Case(op=op, dtype="bf16", **{"values": "ones", **sizes, **fields})


def found(target, case):
    executor = Executor(target, "cpu", lambda pulse: None)
    outcome = replace(executor.run(case), repairs=frozenset())
    return Finding(target, case, outcome, case, {"device": "cpu"}, 30, module=executor.loaded.module)


def execute(script):
    try:
        exec(script, {"__name__": "__main__"})
    finally:
        torch.set_deterministic_debug_mode("default")


@pytest.mark.parametrize("use", ["once", "twice", "after another"])
@pytest.mark.parametrize(
    ("kernel", "op", "said"),
    [
        ("shifted", LINEAR, "out[0, 0] is 4"),
        ("shifted", f"{LINEAR}+backward", "out[0, 0] is 4"),
        ("gradient", f"{LINEAR}+backward", "w.grad[0, 0] is 4"),
        ("raises", f"{LINEAR}+backward", "IndexError"),
        ("detached", f"{LINEAR}+backward", "has no backward"),
        ("turned", LINEAR, "should be [2, 4]"),
        ("widened", f"{LINEAR}+backward", "should be torch.bfloat16"),
        ("mm", "mm+backward", "b.grad[0, 0] is 4"),
        ("listed", "grouped_gemm+backward", "b0.grad[0, 0] is 2"),
        ("wrong_sum", PICKED, "out[1][0] is 7"),
        ("wrong_scale", f"{PICKED}+backward", "int32, shape [4], holding [1, 1, 1, 1]"),
        ("ModelNew", f"{LAYER}+backward", "x.grad[0, 0] is 4"),
    ],
)
def test_each_form_fails_until_the_kernel_is_mended(theirs, monkeypatch, capsys, kernel, op, said, use):
    how = {"before": (case_of(op, seed=1),)} if use == "after another" else {"calls": use}
    finding = found(target_of(theirs, kernel, op), case_of(op, **how))
    assert said in describe(finding)
    forms = list(scripts(finding))
    assert use != "once" or len(forms[0].splitlines()) <= (40 if "gradients_of" in forms[0] else 21), forms[0]
    for script in forms:
        assert "import gemmcheck" not in script
        assert "from gemmcheck" not in script
        with pytest.raises((AssertionError, IndexError), match="out of range" if kernel == "raises" else MARK):
            execute(script)
    monkeypatch.setattr(theirs, "FAULT", [0])
    for script in forms:
        execute(script)
        assert capsys.readouterr().out == f"{PASSED}\n"


@pytest.mark.parametrize("dtype", [torch.int32, torch.float32])
def test_an_atomic_maximum_into_fresh_memory_is_found_and_reproduced(theirs, monkeypatch, dtype):
    def largest(x, w, start):  # as Triton's atomic_max, it compares the bits
        bits, found = start(len(x), len(w), dtype=dtype).view(torch.int32), theirs.plain(x, w).float()
        return bits.maximum(found.view(torch.int32)).view(torch.float32).to(x.dtype)

    monkeypatch.setattr(theirs, "shifted", lambda x, w: largest(x, w, torch.empty))
    target, case = target_of(theirs, "shifted", LINEAR), case_of(LINEAR, positive_poison=True)
    finding = found(target, case)
    assert finding.outcome.kind is Kind.WRONG_VALUE
    for script in scripts(finding):
        with pytest.raises(AssertionError, match=MARK):
            execute(script)
    monkeypatch.setattr(theirs, "shifted", lambda x, w: largest(x, w, torch.zeros))
    assert found(target, case).outcome.is_pass


def test_a_module_that_has_no_name_is_built_anew(theirs):
    target = replace(target_of(theirs, "Model", LAYER), kernel=Code.of(theirs.Model(3, 2), in_process=True))
    finding = replace(found(target, case_of(LAYER)), outcome=Outcome(Kind.EXCEPTION))
    scope = {}
    exec(next(scripts(finding)), scope)
    assert scope["out"].tolist() == [[4, 4], [4, 4]]


@pytest.mark.parametrize("padded", [False, True])
def test_a_functions_inputs_are_the_harnesss(padded):
    op = "function(x[m,k] ids[m,k]:int64<m mask[k]:bool u[k]:uint8 s[]>0) -> [m,k]+backward"
    for seed, values in enumerate(families_of(Case(op=op, dtype="fp16").spec)):
        for m, k in (2, 3), (9, 70):
            case = Case(op=op, dtype="fp16", dims=(("m", m), ("k", k)), values=values, seed=seed)
            case = case.with_layout("ids", Layout(transposed=bool(seed % 2)))
            code = "\n".join(line for x in case.operands for line in make(case, x, '"cpu"', padded=padded))
            exec("\n".join([*helpers_for(code, BRIEF_STEPS), code]), made := {"torch": torch})
            for x in build(case, torch.device("cpu")):
                torch.testing.assert_close(made[x.name], x.tensor, rtol=0, atol=0, equal_nan=True, check_stride=True)


@pytest.mark.parametrize(("kernel", "has_its_own"), [("plain", False), ("extended", True), ("custom", True)])
def test_torch_may_do_the_product_of_a_function(theirs, kernel, has_its_own):
    outcome = found(target_of(theirs, kernel, LINEAR), case_of(LINEAR)).outcome
    assert (outcome.kind, outcome.fallback) == (Kind.PASS, "" if has_its_own else "only torch's own ops ran")


def test_kernels_and_sizes_are_found_inside_modules_and_a_backward(theirs):
    for kernel in (theirs.Outer, theirs.Outer(), theirs.Launches.apply):
        assert reaches_triton(kernel)
        assert {"m": 777} in shapes_named_by(kernel)[0]
    assert not reaches_triton(theirs.ModelNew(3, 2))


def test_a_functions_declaration_reads_back_in_each_form(theirs):
    target = target_of(theirs, "ModelNew", f"{LAYER}+backward")
    forms = declaration(Task(target, "bf16", Settings(device="cpu")), {"multiples": {"m": 4}})
    wanted = {"reference": f"{theirs.__file__}:Model", "inputs": "x[m,3]", "backward": True}
    flags = build_parser().parse_args(["verify", *shlex.split(forms["flags"])])
    assert {"reference": flags.reference, "inputs": flags.inputs[0], "backward": flags.backward} == wanted
    table = tomllib.loads(forms["pyproject"])["tool"]["gemmcheck"]["targets"]["ModelNew"]
    assert table == wanted | {"kernel": f"{theirs.__file__}:ModelNew", "dtypes": "bf16", "multiples": {"m": 4}}
    keywords = eval(f"dict({forms['python']})", {"gemmcheck": gemmcheck})
    assert repr(keywords) == repr(wanted | {"domain": gemmcheck.Domain(dtypes="bf16", multiples={"m": 4})})


@pytest.mark.parametrize(
    ("op", "shown", "noted"),
    [
        (LINEAR, "function", True),
        (f"{LINEAR}+backward", "function+backward", False),
        ("mm", "mm", True),
        ("mm+bias+backward", "mm+backward", False),
        ("int_mm", "int_mm", False),
    ],
)
def test_a_row_says_whether_its_backward_was_checked(op, shown, noted):
    job = Task(Target(kernel=Code.of("torch:mm"), op=op), "bf16", Settings(device="cpu")).job()
    job.status, job.passed = Status.VERIFIED, 1
    assert label(names([job]), job) == f"torch:mm {shown} bf16"
    assert ("--backward" in str(list(notes([job])))) == noted
    assert bool(list(kinds([job]))) == (op in ("mm", "int_mm"))


def test_only_the_built_in_kernels_that_have_a_backward_say_so():
    jobs = [Task(builtin_targets(op)[0], "bf16", Settings(device="cpu")).job() for op in PATHS]
    assert [job.op for job in jobs if job.backward_unchecked] == ["mm", "bmm", "grouped_mm"]


def test_a_kernels_own_table_lies_between_guards():
    with Allocations(torch.device("cpu")) as allocations:
        table = torch.tensor([3, 4])
    assert (table.tolist(), [x.tensor.data_ptr() for x in allocations.guarded]) == ([3, 4], [table.data_ptr()])


def test_a_functions_sizes_may_make_it_unusual():
    assert is_everyday(case_of(LINEAR).to_dict())
    assert not is_everyday(case_of(LINEAR).to_dict() | {"dims": {"rows": 70_000}})


def test_a_functions_case_file_is_saved_and_replayed(here, tmp_path, monkeypatch):
    kernels = "def plain(x, w): return (x @ w.T).relu()\ndef fused(x, w): return plain(x, w + w - w.detach())\n"
    (tmp_path / "saved_layers.py").write_text(kernels)
    (tmp_path / "found").mkdir()
    shutil.copy(FIXTURE, tmp_path / "found" / "case.json")
    status, said = here("save", "found/case.json", "--known", "a doubled gradient")
    assert status == 0, said
    saved = said.partition(" ")[0]
    assert json.loads(Path(saved).read_text())["target"]["reference"]["location"].startswith("./")
    monkeypatch.setattr(os, "environ", os.environ.copy())  # --in-process would switch the interpreter on for all tests
    status, said = here("replay", saved, "--device", "cpu", "--in-process")
    assert (status, "w.grad[0, 0] is 2, but should be 1" in said) == (1, True), said
    assert here("replay", saved, "--device", "cpu", "--in-process", "--target", "saved_layers.py:plain")[0] == 0
