"""A new grouping is one new file and one line in the table of presets."""

import ast
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest
import torch

from gemmcheck.plan.leads import draws_of
from gemmcheck.properties import Case, cases
from gemmcheck.properties.edges import edges
from gemmcheck.properties.groupings.base import Grouping
from gemmcheck.properties.memory.operands import build
from gemmcheck.properties.moves.sizing import in_the_image_of, with_live_rows
from gemmcheck.properties.ops import OPS, Op
from gemmcheck.properties.outputs.lowering import lower
from gemmcheck.properties.space import Space
from gemmcheck.reproducer.reference import reference
from gemmcheck.triage.shrink import shrink

ROOT = Path(__file__).parents[2]
GROUPINGS = {op.grouping for op in OPS.values()}
# The fields of a case that only its grouping can read, and its own options and arguments.
OWN_FIELDS = {name for each in GROUPINGS for name in each.fields if Case.__dataclass_fields__[name].default == ()}
OPTIONS = {name for each in GROUPINGS for name in each.options}
OWN_WORDS = OPTIONS | {each.index[0] for each in GROUPINGS if each.index}
EXEMPT = {
    "properties/ops.py",  # the table
    "properties/specs/function.py",  # which makes a reference's op, as the table makes a preset's
    *(f"properties/staged/{name}.py" for name in ("experts", "lora", "quantised")),  # the other presets
    "properties/specs/spec.py",  # the grammar of terms, of which `rank=` is one
    "gemmcheck/closeness.py",  # which takes no case, but a user's own `offs=`
}


def is_of_a_grouping(node):
    return isinstance(node, ast.Attribute) and "grouping" in ast.unparse(node).split(".")


def names_a_grouping(node):
    match node:
        case ast.ImportFrom(module, names):
            paths = (f"{module}.{alias.name}".split(".") for alias in names)
            return any("groupings" in path and "base" not in path for path in paths)
        case ast.Attribute(_, name):
            return name in OWN_FIELDS
        case ast.Call(ast.Name("Case" | "replace" | "smallest_case") | ast.Attribute(_, "changed"), _, keywords):
            return any(keyword.arg in OWN_FIELDS for keyword in keywords)
        case ast.Constant(str(text)):
            return text in OWN_WORDS
        case ast.Call(ast.Name("isinstance" | "type"), [first, *_]):
            return ast.unparse(first).endswith("grouping")
        case ast.Compare(left, [ast.Eq() | ast.NotEq() | ast.Is() | ast.IsNot()], [right]):
            return is_of_a_grouping(left) and isinstance(right, ast.Constant | ast.Tuple | ast.Call)
    return False


def lines_that_name_a_grouping(source):
    nodes = list(ast.walk(ast.parse(source)))
    methods = [node.func for node in nodes if isinstance(node, ast.Call)]  # as of a regular expression's match
    return [node.lineno for node in nodes if names_a_grouping(node) and node not in methods]


def test_no_file_but_its_own_and_the_table_names_a_grouping():
    files = [file.relative_to(ROOT) for part in ("properties", "gemmcheck") for file in (ROOT / part).rglob("*.py")]
    outside = [file for file in files if file.parent.name != "groupings" and str(file) not in EXEMPT]
    assert len(outside) > 50
    assert [f"{x}:{line}" for x in outside for line in lines_that_name_a_grouping((ROOT / x).read_text())] == []


@pytest.mark.parametrize(
    "line",
    [
        "from .groupings.row_indices import BLOCK_ROWS",
        "from ..properties.groupings import batch",
        "if case.blocks: pass",
        "replace(case, groups=())",
        "named['m_indices']",
        "isinstance(op.grouping, Kind)",
        "op.grouping.group_dim == 'k'",
    ],
)
def test_the_check_sees_each_way_of_naming_one(line):
    assert lines_that_name_a_grouping(line) == [1]


class SharedRows(Grouping):
    """One `a` for a batch of weights."""

    fields = dims = ("batch", "m", "n", "k")
    b_outer, out_dims = ("batch",), ("batch", "m", "n")

    def draw(self, draws):
        return super().draw(draws).changed(batch=draws.count("batch"))

    def lower(self, case, whole):
        return [((), replace(whole, a=whole.a.expand(case.batch, -1, -1)))]

    def edges(self, case):
        return {"a is shared": case.batch > 1}


def test_a_new_grouping_is_drawn_built_shrunk_and_reproduced_with_no_other_change(monkeypatch):
    monkeypatch.setitem(OPS, "shared_mm", Op("shared_mm", SharedRows(), ("a", "b")))
    drawn = (case for case in draws_of(cases("shared_mm", max_size=32), "0") if case.batch > 2 and not case.empty)
    case = next(drawn).changed(values="signs")
    assert "a is shared" in edges(case)
    assert Case.from_dict(case.to_dict()) == case

    named = {x.name: x.tensor for x in build(case, torch.device("cpu"))}
    (((_, product),),) = lower(case, named)
    exec("\n".join(reference(case, 0)), named)
    assert [named["reference"].shape] == [product.shape] == case.out_shapes
    assert torch.equal(named["reference"], product.a.double() @ product.b.double())

    *_, shrunk = shrink(case, Space(case.spec), lambda x, _: x.batch > 1)
    assert shrunk.describe_sizes() == "batch=2 m=1 n=1 k=1"


@pytest.mark.parametrize("op", OPS)
def test_a_case_in_the_image_of_another_keeps_its_remainders_and_what_is_held(op):
    space = Space(OPS[op])
    lead, *donors = islice((case for case in draws_of(cases(op), op) if not case.empty), 8)
    for donor in donors:
        image = in_the_image_of(lead, donor, space, held=("n",))
        assert (image.values, image.seed, image.dtype) == (donor.values, donor.seed, lead.dtype)
        assert set(image.extents("n")) == {lead.extents("n")[0]}
        assert {k % 16 for k in image.extents("k")} == {lead.extents("k")[0] % 16}


@pytest.mark.parametrize(
    ("fields", "rows"),
    [
        ({"op": "masked_grouped_mm", "m": 9, "groups": (3, 0)}, [3, 9]),
        ({"op": "m_grouped_mm", "g": 2, "blocks": ((0, 5), (1, 7))}, [5, 128]),
        ({"op": "grouped_mm", "m": 9, "groups": (3, 0)}, [3, 0]),
    ],
)
def test_live_rows_fill_the_last_group_only_under_a_mask_or_an_index(fields, rows):
    assert [m for m, _, _ in with_live_rows(Case(dtype="bf16", n=1, k=1, **fields)).products] == rows
