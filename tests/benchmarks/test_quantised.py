"""By direct calls: the quantised benchmark's right kernels are right, and each of its faults shows on some input."""

import math
from dataclasses import replace

import pytest
import torch
from quantised_calls import DTYPES, Call

from benchmarks.quantised.__main__ import Record, main, summary
from benchmarks.quantised.catalog import PARTS
from benchmarks.quantised.reported import REPORTS

EVERY_STAGE = "table difference weights first activation gating second weight scaling"


def each(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry.name)


@pytest.fixture(autouse=True)
def old_memory_is_nan(monkeypatch):
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *shape, **more: empty(*shape, **more).fill_(math.nan))


def kernel_of(entry):
    defined = {"__name__": "k"}
    exec(entry.source(), defined)
    return defined[entry.op]


def error(call, entry):
    """The largest in any result, in ulps of that result's largest value."""
    errors = []
    for actual, exact in zip(call.results(kernel_of(entry)), call.exact, strict=True):
        assert actual.shape == exact.shape
        ulp = torch.finfo(call.arguments.get("out_dtype", call.dtype)).eps * exact.abs().max()
        assert 0 < ulp < math.inf
        errors.append(((actual.double() - exact).abs().nan_to_num(math.inf).max() / ulp).item())
    return max(errors)


def limit(entry):
    return 0.1 / torch.finfo(DTYPES[entry.dtype]).eps if "quantise" in entry.terms else 3


@each(PARTS["controls"])
def test_a_control_agrees_with_fp64_at_any_strides(entry):
    assert error(Call(replace(entry, witness="stepped=all")), entry) < limit(entry)


@each(PARTS["faults"])
def test_a_fault_is_far_worse_on_its_witness_than_every_rounding_that_is_allowed(entry):
    call = Call(entry)
    right = max(error(call, replace(entry.mended(), rounds=rounds)) for rounds in ("", EVERY_STAGE))
    assert right < limit(entry)
    assert error(call, entry) > max(3 * right, 1.5)


def first_values(kernel, arguments, count):
    if "grad" not in arguments:
        return kernel(**arguments).double().flatten()[:count].tolist()
    grad, x = arguments.pop("grad"), arguments["x"].requires_grad_()
    return torch.autograd.grad(kernel(**arguments), x, grad)[0].flatten()[:count].tolist()


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report.entry.name)
def test_a_reported_fault_gives_its_right_and_wrong_values(report):
    entry, count = report.entry, len(report.right)
    arguments, kernel = report.arguments(DTYPES[entry.dtype]), kernel_of(entry)
    assert eval(entry.condition, dict(arguments))
    for right in [kernel_of(entry.mended())] + [kernel] * (report.calls - 1):
        assert first_values(right, dict(arguments), count) == report.right
    if isinstance(report.wrong, list):
        assert first_values(kernel, arguments, count) == pytest.approx(report.wrong, rel=0, abs=0, nan_ok=True)
    else:
        with pytest.raises(report.wrong):
            kernel(**arguments)


def test_the_summary_names_misses_and_counts_by_op():
    runs = [("a", "fault", "fault", "moe"), ("b", "fault", "verified", "lora"), ("c", "control", "fault", "moe")]
    records = [Record(name, part, "bf16", verdict, "", 1.0, op, [], "") for name, part, verdict, op in runs]
    assert list(summary(records)) == [
        "Missed: b (bf16): verified in 1 s.",
        "Not verified: c (bf16): fault in 1 s.",
        "Model-written faults found: 1 of 2 (lora 0 of 1, moe 1 of 1)",
        "Controls verified: 0 of 1 (moe 0 of 1)",
        "False alarms: 1 of 1 (moe 1 of 1)",
    ]


def test_a_name_that_matches_nothing_is_an_error(capsys):
    with pytest.raises(SystemExit):
        main(["controls", "lora.peft", "lora.nothing"])
    assert "no entry matches lora.nothing" in capsys.readouterr().err
