import hashlib
import json
import pickle
from dataclasses import FrozenInstanceError, replace
from itertools import product
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gemmcheck.properties import Case, cases, tensors
from gemmcheck.properties.layout import Layout
from gemmcheck.properties.memory.operands import build
from gemmcheck.properties.moves.resizing import resized
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.values.families import families_of

FIXTURES = Path(__file__).parents[1] / "fixtures"
SAVED = [x for file in sorted(FIXTURES.glob("cases_of_each_*.json")) for x in json.loads(file.read_text())]
SMALL = {"op": "mm", "dtype": "bf16", "m": 2, "n": 3, "k": 4}


@given(st.sampled_from(list(OPS)).flatmap(cases))
def test_a_case_survives_json(case):
    assert Case.from_dict(json.loads(json.dumps(case.to_dict()))) == case


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_saved_case_builds_the_same_bits_for_ever_and_on_any_device(device):
    digest = hashlib.sha256()
    for family in sorted(families_of(OPS["mm"])):
        for seed, dtype in enumerate(["bf16", "fp16", "fp32"] * 2):
            for operand in tensors(Case(op="mm", dtype=dtype, m=5, n=6, k=70, values=family, seed=seed), device):
                digest.update(operand.double().nan_to_num(0.5).cpu().numpy().tobytes())
    assert digest.hexdigest()[:16] == "8d2e48e2429e3270"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("saved", SAVED, ids=lambda saved: saved["case"]["op"])
def test_a_saved_case_of_each_format_opens_whole_and_builds_the_same_bits(saved, device):
    case = Case.from_dict(saved["case"])
    assert case.to_dict() == saved["case"]
    assert digest_of_every_family(case, device) == saved["digest"]


def digest_of_every_family(case, device):
    digest = hashlib.sha256()
    for family, seed in product(sorted(families_of(case.spec)), range(2)):
        for operand in build(replace(case, values=family, seed=seed), torch.device(device)):
            digest.update(str(operand.tensor.stride()).encode())
            digest.update(operand.tensor.double().nan_to_num(0.5).cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


@pytest.mark.parametrize(
    ("layout", "like"),
    [
        (Layout(), lambda: torch.empty(2, 3, 5)),
        (Layout(transposed=True), lambda: torch.empty(2, 5, 3).mT),
        (Layout(interleaved=True), lambda: torch.empty(3, 2, 5).transpose(0, 1)),
        (Layout(pad=2, gap=1), lambda: torch.empty(2, 4, 7)[:, :3, :5]),
        (Layout(align=16), lambda: torch.empty(2, 3, 8)[..., :5]),
        (Layout(step=2), lambda: torch.empty(2, 3, 10)[..., ::2]),
        (Layout(broadcast=(0,)), lambda: torch.empty(3, 5).expand(2, 3, 5)),
        (Layout(offset=1), lambda: torch.empty(31)[1:].view(2, 3, 5)),
    ],
    ids=lambda value: repr(value) if isinstance(value, Layout) else "",
)
def test_a_layout_is_what_the_same_view_would_be_in_torch(layout, like):
    a, _ = tensors(Case(op="bmm", dtype="fp32", batch=2, m=3, k=5, n=1, layouts=(("a", layout),)))
    view = like()
    assert (a.shape, a.stride(), a.storage_offset()) == (view.shape, view.stride(), view.storage_offset())
    assert a.data_ptr() % 64 == view.data_ptr() % 64
    assert a.abs().eq(1).all()


def test_resizing_keeps_the_groups_proportions():
    case = Case(op="grouped_mm", dtype="bf16", m=9, n=1, k=1, groups=(2, 0, 6))
    assert resized(case, {"m": 16}).groups == (4, 0, 12)
    assert resized(case, {"m": 10, "g": 4}).groups == (2, 0, 6, 2)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"op": "skinny_mm", "m": 17}, "takes 1 to 16 rows"),
        ({"op": "m_grouped_mm", "m": 0, "g": 1, "blocks": [[1, 5]]}, "a group below g=1"),
        ({"op": "m_grouped_mm", "m": 0, "g": 1, "blocks": [3]}, "blocks holds 3"),
        ({"op": "block_fp8_matmul", "dtype": "e4m3", "batch": 2, "rank": 2}, "cannot have rank 2"),
        ({"op": "block_fp8_matmul", "dtype": "e4m3", "batch": 1, "rank": 2, "block_size": [48, 32]}, "power of two"),
        ({"m": -1}, "m is -1"),
        ({"k": "4"}, "k is '4'"),
        ({"n": 2**40}, "too large"),
        ({"layouts": {"a": {"step": 2**40}}}, "too large"),
        ({"dtype": "int3"}, "int3"),
        ({"values": "sines"}, "did you mean 'signs'"),
        ({"groups": [1]}, "mm has no groups"),
        ({"op": "grouped_mm", "groups": [2, 1]}, "groups hold 3 rows, but m is 2"),
        ({"op": "grouped_mm", "groups": 3}, "groups is 3"),
        ({"layouts": {"a": {"padding": 1}}}, "unknown field 'padding'"),
        ({"layouts": {"a": {"broadcast": [2]}}}, "cannot broadcast"),
        ({"layouts": {"c": {"pad": 1}}}, "unknown operand 'c'"),
        ({"layouts": []}, "layouts is"),
    ],
)
def test_a_damaged_case_is_refused_by_name(changes, complaint):
    with pytest.raises(ValueError, match=complaint):
        Case.from_dict(SMALL | changes)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"m": -1}, "m is -1, but should be a whole number from 0 up"),
        ({"m": True}, "m is True"),
        ({"repeats": 0}, "repeats is 0, but should be a whole number from 1 up"),
        ({"alpha": float("nan")}, "alpha is nan, but should be a finite number"),
        ({"aliased": 1}, "aliased is 1, but should be true or false"),
        ({"groups": (1, -2)}, "groups holds -2"),
        ({"batch": 2}, "mm has no batch"),
        ({"dtype": "int8"}, "unknown dtype 'int8'"),
        ({"layouts": (("a", {"pad": 1}),)}, "layouts holds"),
        ({"layouts": (("c", Layout(pad=1)),)}, "unknown operand 'c'"),
        ({"sed": 1}, "unknown field 'sed'; did you mean 'seed'"),
    ],
)
def test_a_bad_field_is_refused_however_the_case_is_made(changes, complaint):
    case = Case(**SMALL)
    for make in (lambda **x: Case(**SMALL | x), lambda **x: replace(case, **x), case.changed):
        with pytest.raises(ValueError, match=complaint):
            make(**changes)


def test_a_case_needs_an_op_and_a_dtype():
    with pytest.raises(ValueError, match="missing required field `dtype`"):
        Case(op="mm")


def test_a_case_is_frozen_and_a_changed_one_forgets_what_was_cached():
    case = Case(**SMALL)
    assert (case.out_shapes, hash(case)) == ([(2, 3)], hash(Case(**SMALL)))
    changed = case.changed(m=5, layouts=[("a", Layout()), ("b", Layout(pad=1))])
    assert (changed.out_shapes, changed.layouts) == ([(5, 3)], (("b", Layout(pad=1)),))
    assert {changed: 1}[replace(case, m=5).with_layout("b", Layout(pad=1))] == 1
    assert case == Case(**SMALL) != changed
    with pytest.raises(FrozenInstanceError):
        case.m = 5


def test_a_pickled_case_carries_only_its_fields():
    case = Case(**SMALL, layouts=(("a", Layout(pad=1)),), before=(Case(**SMALL),))
    fresh = pickle.dumps(case)
    assert (case.fits, case in {case}, case.layout_kinds(case.operands[0])) == (True, True, ("padded",))
    assert pickle.dumps(case) == fresh
    assert pickle.loads(fresh).changed(seed=1) == case.changed(seed=1)


@pytest.mark.parametrize(
    ("sizes", "calls"),
    [((300, 300, 300), 48), ((16, 11008, 4096), 23), ((4096, 4096, 16), 1), ((1000, 1000, 2**16), 1)],
    ids=["small", "large weights", "a large output", "much work"],
)
def test_repeats_share_a_wait_unless_their_outputs_or_their_work_are_large(sizes, calls):
    assert Case(op="mm", dtype="bf16", **dict(zip("mnk", sizes, strict=True))).at_once == calls
