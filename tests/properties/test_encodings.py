"""A new number format is one new file, and a line in the table of encodings and in the oracle's of formats."""

import ast
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from gemmcheck.oracles import formats
from gemmcheck.properties import Case, encodings, tensors
from gemmcheck.properties.encodings.integers import Integers
from gemmcheck.properties.outputs.lowering import lower
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.reproducer.reference import reference

ROOT = Path(__file__).parents[2]
NARROW = "e4m3|e5m2|int8|fp8"
EXEMPT = {
    "ops.py",
    "spec.py",
    "quantised.py",
    "torch_ops.py",
}  # presets, examples in errors, and the names of torch's ops


def words_of(file):
    """Its names and strings, but for the names of its own functions and what is written in sentences."""
    for node in ast.walk(ast.parse(file.read_text())):
        for word in (getattr(node, field, None) for field in ("id", "attr", "value")):
            yield from [word] if isinstance(word, str) and " " not in word else []


def test_no_other_file_of_properties_names_a_narrow_format():
    files = [x for x in (ROOT / "properties").rglob("*.py") if x.parent.name != "encodings" and x.name not in EXEMPT]
    named = {word for file in files for word in words_of(file) if re.search(rf"(?i)(?<![a-z])({NARROW})", word)}
    assert named == {"block_fp8_matmul"}  # a preset


def test_each_format_has_one_encoding():
    owned = [name for each in encodings.ENCODINGS for name in {*each.operands, *each.outputs}]
    assert sorted(owned) == sorted(formats.FORMATS)


class Unsigned(Integers):
    """int8's numbers, stored with 128 added."""

    operands, outputs, unscaled_output = ("uint8",), (), "bf16"

    def finished(self, recipe, family, side, *, real):
        return [*super().finished(recipe, family, side, real=real), ("shifted", {"by": 128})]

    def decoded(self, stored):
        return (stored.int() - 128).to(torch.int8)

    def decoded_source(self, name):
        return f"({name}.double() - 128)"


@pytest.mark.parametrize("family", ["signs", "full_width", "normal"])
def test_a_new_format_is_built_lowered_and_reproduced_with_no_other_change(monkeypatch, family):
    for table in (formats.FORMATS, formats._SPELLINGS):
        monkeypatch.setitem(table, "uint8", replace(formats.INT8, name="uint8", torch_name="uint8"))
    monkeypatch.setattr(encodings, "ENCODINGS", [*encodings.ENCODINGS, Unsigned()])
    fields = {"dtype": "bf16", "m": 3, "n": 5, "k": 40, "values": family, "seed": 1}
    case = Case(op=op_named("mm", "b_dtype=uint8").name, **fields)
    named = dict(zip("ab", tensors(case), strict=True))
    _, signed = tensors(Case(op="mm+b_dtype=int8", **fields))

    (((_, product),),) = lower(case, named)
    assert (named["b"].dtype, product.b.tolist()) == (torch.uint8, signed.tolist())
    exec("\n".join(reference(case, 0)), named)
    assert torch.equal(named["reference"], named["a"].double() @ signed.double())
