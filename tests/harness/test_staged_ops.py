"""Verdicts, reproducers and recorded calls for the presets of several stages. The faults are model-written."""

import json
import sys
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import pytest
import torch

import gemmcheck
from benchmarks.quantised.catalog import PARTS
from gemmcheck.executor.examiner import Examiner
from gemmcheck.executor.executor import Executor
from gemmcheck.executor.expecting import by_reference
from gemmcheck.outcome import Kind
from gemmcheck.plan.leads import draw
from gemmcheck.plan.learning import Learner
from gemmcheck.properties import Case, tensors
from gemmcheck.properties.extent import Extent
from gemmcheck.properties.formula import Formula
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.memory.operands import build
from gemmcheck.properties.moves.resizing import resized
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.reproducer.helpers import helpers_for
from gemmcheck.reproducer.script import scripts
from gemmcheck.reproducer.tensors import make
from gemmcheck.reproducer.values import BRIEF_STEPS
from gemmcheck.targets.calls import callfile
from gemmcheck.targets.code import Code
from gemmcheck.targets.hints import shapes_named_by
from gemmcheck.targets.target import Target
from gemmcheck.triage import casefile
from gemmcheck.triage.evidence import Evidence
from gemmcheck.triage.explain.luck import with_other_values
from gemmcheck.triage.finding import MARK, PASSED, Finding
from gemmcheck.triage.shrink import shrink

SMALL = Extent(size=70, long_k=300, count=4, tiles=8)
CLAMPED = """\
def moe(x, w1, w2, topk_ids, topk_weights):  # for one expert
    gate, up = (x.float() @ w1[0].float().T).chunk(2, 1)
    return ((gate * gate.clamp(-80, 80).sigmoid() * up) @ w2[0].float().T * topk_weights).to(x.dtype)
"""
OPS = [
    "moe+format=int4+pack=int32+zero=packed+bias+scaling+absent+expert_map",
    "routed_mm+format=nvfp4+swizzle",
    "lora+ids=int64",
    "dequant_mm+pack=int32+zero=packed+pack_axis=n+pack_order=awq",
    "mx_mm+out_scale",
    "mx_mm+format=mxfp8+a_dtype=fp16",
    "scaled_mm+scales=block+out_dtype=e4m3+out_scale",
]


def each(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry.name)


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    def load(source, name, op, dtype=None):
        (file := tmp_path / "staged_kernels.py").write_text(source)
        monkeypatch.delitem(sys.modules, file.stem, raising=False)
        target = Target(kernel=Code.of(f"{file}:{name}"), op=op, domain=gemmcheck.Domain(dtypes=dtype or ()))
        return target, Executor(target, "cpu", lambda pulse: None)

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield load
    sys.modules.pop("staged_kernels", None)
    torch.set_deterministic_debug_mode("default")


def of_entry(loaded, entry):
    flags = dict(flag.removeprefix("--").split("=", 1) for flag in entry.flags())
    return loaded(entry.source(), entry.op, op_named(entry.op, flags.get("spec")).name, flags.get("dtype"))


def drawn(target):
    return (x for x in draw(target.space, target.space.dtypes[0], SMALL, "staged") if not x.empty)


def scripts_of(target, executor, case):
    outcome = replace(executor.run(case), repairs=frozenset())
    return list(scripts(Finding(target, case, outcome, case, {"device": "cpu"}, 30)))


def sized(op, **fields):
    spec = op_named(op)
    sizes = {dim: max(spec.grouping.multiple(spec, dim), 2 + at) for at, dim in enumerate(spec.dims)}
    return resized(Case(op=spec.name, dtype=spec.dtypes[0], **fields), sizes)


@each(PARTS["controls"])
def test_a_right_way_to_round_raises_no_alarm(loaded, entry):
    target, executor = of_entry(loaded, entry)
    case, precision = next(x for x in drawn(target) if x.work > 1), (entry.precision,) * bool(entry.precision)
    case = case.changed(precision=precision, layouts=(), calls="once")
    outcomes = [executor.run(case.changed(values=x)) for x in ("signs", "integers", "full_width", "normal")]
    assert [x.detail for x in outcomes if not x.is_pass] == []
    assert any(2 * (x.verdict.exact + x.verdict.bounded) > x.verdict.total for x in outcomes)


@each(PARTS["reported"])
def test_a_reported_fault_is_found_shrunk_and_reproduced(loaded, entry):
    target, executor = of_entry(loaded, entry)
    repeats = 8 if "race" in entry.name else 1
    tried = (x.changed(values="signs", calls="once", repeats=repeats) for x in islice(drawn(target), 80))
    first, outcome = next((x, outcome) for x in tried if (outcome := executor.run(x)).is_fault)

    def fails(case, _):
        return case in target.space and executor.run(case).cause == outcome.cause

    *_, case = first, *shrink(first, target.space, fails)
    assert eval(entry.condition, dict(zip(case.spec.arguments, tensors(case), strict=True)))
    with pytest.raises((AssertionError, IndexError), match=MARK if outcome.kind is Kind.WRONG_VALUE else "bounds"):
        exec(scripts_of(target, executor, case)[-1], {"__name__": "__main__"})
    assert of_entry(loaded, entry.mended())[1].run(case).is_pass


@pytest.mark.parametrize(
    "name", ["moe.liger", "routed_mm.vllm", "lora.peft", "dequant_mm.conch", "mx_mm.upcast_to_bf16"]
)
def test_each_op_has_results_with_one_right_value(loaded, name):
    target, executor = of_entry(loaded, next(x for x in PARTS["controls"] if x.name == name))
    verdict = executor.run(sized(target.op, seed=1).changed(dtype="bf16")).verdict
    assert verdict.exact == verdict.total >= verdict.exact_nonzero > 0


def test_a_sigmoid_whose_argument_is_clamped_is_right(loaded):
    _, executor = loaded(CLAMPED, "moe", "moe")
    case = resized(Case(op="moe", dtype="bf16", seed=1), {"t": 8, "e": 1, "topk": 1, "h": 3, "i": 1})
    out = sys.modules["staged_kernels"].moe(*tensors(case)).abs()
    assert ((out > 0) & (out < 1e-25)).any()
    assert executor.run(case).is_pass


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_experts_that_are_added_in_16_bits_show_unless_that_is_declared(loaded, dtype):
    _, executor = of_entry(loaded, next(x for x in PARTS["controls"] if x.name == "moe.hugging_face_eager"))
    case = resized(Case(op="moe", dtype=dtype, values="large_first"), {"t": 4, "e": 4, "topk": 4, "h": 3, "i": 2})
    assert executor.run(case).kind is Kind.WRONG_VALUE
    assert executor.run(case.changed(precision=("split_k_16bit",))).is_pass


def expected_of(case, *precision):
    named = {operand.name: operand.tensor for operand in build(case, torch.device("cpu"))}
    return [x.expected for x in by_reference(case, named, None, precision)]


@pytest.mark.parametrize(
    ("op", "dtype", "out"),
    [
        *((op, "fp32", "") for op in ("moe+backward+bias", "routed_mm+backward", "lora", "mx_mm", "mx_mm+out_scale")),
        ("mx_mm+format=mxfp8+a_dtype=fp16", "fp16", "fp32"),
        ("mx_mm+a_dtype=bf16+out_dtype=e4m3", "bf16", "e4m3"),
        ("scaled_mm+out_scale", "e4m3", "fp32"),
    ],
)
def test_declarations_of_16_bits_change_nothing_for_another_output(op, dtype, out):
    for values in ("integers", "normal"):
        case = sized(op, values=values).changed(dtype=dtype, **({"out_dtype": out} if out else {}))
        default = expected_of(case, "dequantised_16bit")
        declared = expected_of(case, "bias_after_cast", "dequantised_16bit", "split_k_16bit")
        torch.testing.assert_close(declared, default, rtol=0, atol=0)


@pytest.mark.parametrize("op", ["mx_mm", "mx_mm+out_scale", "mx_mm+format=mxfp8"])
def test_a_split_sum_of_quantised_factors_is_held_in_the_dtype_of_the_output(op):
    case = resized(sized(op, values="normal"), {"m": 8, "n": 8, "k": 256})
    for dtype, unit in (("bf16", 2.0**-8), ("fp16", 2.0**-11)):
        (default,), (declared,) = (expected_of(case.changed(dtype=dtype), *x) for x in ((), ("split_k_16bit",)))
        added = (declared.slack - default.slack).sum() / declared.size.sum()
        assert 16 * unit < added < 40 * unit  # for 32 slices


def test_a_kernel_that_asks_for_whole_groups_is_searched_at_every_group_size():
    space = Space(op_named("dequant_mm"))
    anchor = resized(Case(op="dequant_mm", dtype="bf16"), {"m": 8, "n": 8, "k": 128})
    probing = Learner(space, "bf16", SMALL, [], []).domain(anchor, iter(()))
    case = next(probing)
    with pytest.raises(StopIteration) as done:  # noqa: PT012
        while True:
            case = probing.send(case.whole_groups)
    learned, claims = done.value.value
    assert (claims["spec"], claims["multiples"]) == (["whole_groups"], {"k": 32})
    assert [resized(anchor, {"k": 96}).changed(group_size=x) in learned for x in (32, 64)] == [True, False]


def test_the_numbers_in_an_adapters_helpers_are_no_hints():
    from gemmcheck import swizzle_scales

    assert not any(shapes_named_by(lambda x: swizzle_scales(x)))


def test_a_pass_whose_results_overflow_is_no_evidence_against_a_fault(loaded):
    _, executor = loaded(CLAMPED, "moe", "moe")
    evidence, ones = Evidence("fp16", ()), Case(op="moe", dtype="fp16", values="ones")
    for case in (small := resized(ones, {"h": 3}), resized(ones, {"h": 300})):
        evidence.add(case, executor.run(case))
    assert (evidence.passed, len(evidence.all_passed)) == ([small], 2)


def test_a_pass_under_weights_of_zero_is_tried_without_them():
    case = sized("moe", zero_weights=True)
    assert case.changed(zero_weights=False) in with_other_values(case, ["signs"], Space(case.spec))


LORA = """\
import torch
FAULT = [1]
def right(x, a, b, out, ids, scaling):
    delta = torch.einsum("th,trh,tnr->tn", x.double(), a[ids].double(), b[ids].double()) * scaling
    out += delta.where((ids >= 0)[:, None], 0).to(out.dtype)
def overwrites(x, a, b, out, ids, scaling):
    right(x, a, b, out.mul_(1 - FAULT[0]), ids, scaling)
def strays(x, a, b, out, ids, scaling):
    right(x, a, b, out, ids, scaling)
    out.as_strided((FAULT[0],), (1,), out.storage_offset() + out.shape[1]).zero_()
def reads_an_id_too_many(x, a, b, out, ids, scaling):
    right(x, a, b, out, ids, scaling)
    memory = torch.empty(0, dtype=ids.dtype).set_(ids.untyped_storage())
    out[0] += FAULT[0] * (memory[ids.storage_offset() - 1] >= 0)
"""


@pytest.mark.parametrize("calls", ["once", "twice"])
@pytest.mark.parametrize("kernel", ["overwrites", "strays"])
def test_an_output_that_accumulates_starts_afresh_in_each_call(loaded, capsys, kernel, calls):
    target, executor = loaded(LORA, kernel, "lora")
    case = sized("lora", calls=calls).with_layout("out", Layout(pad=1))
    forms = scripts_of(target, executor, case)
    for script in forms:
        with pytest.raises(AssertionError, match=MARK):
            exec(script, {"__name__": "__main__"})
    sys.modules["staged_kernels"].FAULT[0] = 0
    assert executor.run(case).is_pass
    for script in forms:
        exec(script, {"__name__": "__main__"})
        assert capsys.readouterr().out == f"{PASSED}\n"


def test_an_id_from_outside_the_routing_is_not_always_absent(loaded):
    target, executor = loaded(LORA, "reads_an_id_too_many", "lora")
    case = sized("lora").with_layout("ids", Layout(offset=4))
    assert executor.run(case).is_pass
    for script in scripts_of(target, executor, case.changed(positive_poison=True))[1:]:
        with pytest.raises(AssertionError, match=MARK):
            exec(script, {"__name__": "__main__"})


@pytest.mark.parametrize("op", OPS)
def test_a_scripts_operands_are_the_harnesss(op):
    for (seed, values), large in zip(enumerate(op_named(op).stages.families), cycle((False, True, False))):
        case = sized(op, values=values, seed=seed)
        case = resized(case, {dim: 64 for dim in case.spec.sides if large})
        case = case.spec.grouping.with_an_empty_group(case) or case
        code = "\n".join(line for x in case.operands for line in make(case, x, '"cpu"', padded=seed % 2))
        exec("\n".join([*helpers_for(code, BRIEF_STEPS), code]), made := {"torch": torch})
        for operand in build(case, torch.device("cpu")):
            ours, theirs = made[operand.name], operand.tensor
            assert ours.dtype == theirs.dtype
            torch.testing.assert_close(ours.double(), theirs.double(), rtol=0, atol=0, equal_nan=True, msg=code)


@pytest.mark.parametrize("op", OPS)
def test_a_recorded_call_is_the_case_that_made_it(op, tmp_path):
    spec, file = op_named(op), tmp_path / "calls.json"
    plain = {"values": "signs", "seed": 0, "calls": "once", "positive_poison": False, "zero_weights": False}
    target = Target(kernel=Code.of("torch:mm"), op=spec.name)
    cases = [x.changed(layouts=(), **plain) for x in islice(drawn(target), 6)]
    cases = [
        x.changed(round_robin=False) if x.round_robin and 1 in x.extents("e") + x.extents("ep") else x for x in cases
    ]
    for case in cases:
        given, result = tensors(case), torch.empty(0, dtype=getattr(torch, case.out_format.torch_name))
        with gemmcheck.record(lambda *given, result=result: result, op, to=file) as kernel:
            kernel(*given)

    def outline(case):
        return repr(
            case.changed(layouts=(), groups=(*(local := case.extents("group")), *sorted(case.groups[len(local) :])))
        )

    assert {*map(outline, callfile.read(file, spec))} == {*map(outline, cases)}


def test_a_case_file_of_version_5_opens_whole():
    file = Path(__file__).parents[1] / "fixtures" / "case_5.json"
    stored, saved = json.loads(file.read_text()), casefile.read(file, Code.of("torch:mm"))
    assert saved.case.to_dict() == stored["case"]
    assert Formula(stored["found"]["when"], saved.case.spec).holds(saved.case)


@pytest.mark.long
def test_a_partial_last_group_is_explained(tmp_path):
    (entry,) = (x for x in PARTS["reported"] if x.op == "dequant_mm" and "race" not in x.name)
    (tmp_path / "k.py").write_text(entry.source())
    with pytest.raises(gemmcheck.FaultFound, match=r"fails when: .*K % group_size ≠ 0"):
        gemmcheck.verify(
            f"{tmp_path}/k.py:dequant_mm", "dequant_mm", spec=entry.spec, domain=gemmcheck.Domain(dtypes="bf16")
        )


DEQUANTISES = """import torch
def kernel(a, b, a_scale, b_scale, *, out_dtype, out_scale):
    a, b = ((x.float() * scale).bfloat16().double() for x, scale in ((a, a_scale), (b, b_scale)))
    return (a @ b * out_scale).to(out_dtype)
"""


def test_a_loss_of_precision_in_a_staged_product_names_its_declaration(loaded):
    op = op_named("scaled_mm+scales=row+b=kn+out_scale").name
    _, executor = loaded(DEQUANTISES, "kernel", op)
    case = resized(Case(op=op, dtype="e4m3", out_dtype="fp32", values="full_width_scales"), dict.fromkeys("mnk", 16))
    assert "dequantised_16bit" in executor.run(case).accepted_by
    assert executor.run(case.declaring(("dequantised_16bit",))).is_pass


def test_a_narrow_sum_of_microscaled_fp8_names_its_declaration():
    case = Case(op="mx_mm+format=mxfp8", dtype="fp32", values="positive_integers")
    case = resized(case, {"m": 2, "n": 2, "k": 1024})
    named = {x.name: x.tensor for x in build(case, torch.device("cpu"))}
    ((_, expected),) = by_reference(case, named, None, ())
    outcome = Examiner(case, named, torch.device("cpu")).examine([[(expected.reference * 0.98).float()]])
    assert "fast_fp8" in outcome.accepted_by
