"""The fused benchmark's edits apply, and KernelBench's problems stay valid when they are scaled."""

from dataclasses import replace

import pytest

from benchmarks.fused.catalog import ENTRIES
from benchmarks.kernelbench import scaled

FAULTS = [entry for entry in ENTRIES.values() if entry.part != "control"]


def test_each_edit_applies_once_and_leaves_the_reference_alone():
    for fault in FAULTS:
        source, control = fault.source(), replace(fault, part="control").source()
        compile(source, fault.name, "exec")
        assert source != control, fault.name
        assert control[control.index("def plain") :].partition("\n\n\n")[0] in source, fault.name


@pytest.mark.parametrize("old", ["no such text", "tl.load"])
def test_an_edit_that_does_not_apply_exactly_once_is_refused(old):
    with pytest.raises(ValueError, match="once"):
        replace(FAULTS[0], old=old).source()


def test_scaling_divides_sizes_and_groups_and_keeps_the_rest():
    before = "n = 2048 * 4\nodd = 8205\nbatch = 128\nnum_groups = 512\npool = 16\nfactor = 100.0\nshape = (n,)\n"
    after = "n = 128\nodd = 129\nbatch = 32\nnum_groups = 8\npool = 16\nfactor = 100.0\nshape = (n,)\n"
    assert scaled(before, 64) == after
