import ctypes

import pytest
import torch

from gemmcheck.properties.layout import Layout
from gemmcheck.properties.memory.guards import Allocations, Guarded, start_inspecting

CPU = torch.device("cpu")


def element_at(tensor, offset):
    """The element so many places from the tensor's first, inside its storage or not."""
    return torch.frombuffer((ctypes.c_float * 1).from_address(tensor.data_ptr() + 4 * offset), dtype=torch.float32)


@pytest.fixture
def padded():
    guarded = Guarded.alone("a", Layout(pad=2).place((2, 3), 4), torch.float32, CPU)
    guarded.tensor.fill_(1)
    guarded.seal()
    return guarded


@pytest.mark.parametrize("offset", [-1, 3, 8, 1000])
def test_an_operand_lies_in_nan(padded, offset):
    assert element_at(padded.tensor, offset).isnan()
    assert padded.damage() is None


@pytest.mark.parametrize(
    ("offset", "inside", "words"),
    [(-2, False, "2 before its start"), (3, False, "in a gap"), (8, False, "1 past its end"), (6, True, "a[1, 1]")],
)
def test_a_write_is_noticed_and_placed(padded, offset, inside, words):
    element_at(padded.tensor, offset).fill_(5)
    damage = padded.damage()
    assert damage.inside == inside
    assert words in damage.description


@pytest.mark.parametrize("joined", [0, 20_000, 2**23])
@pytest.mark.parametrize("which", range(4))
def test_one_changed_byte_is_found_among_tensors_that_are_inspected_together(monkeypatch, joined, which):
    monkeypatch.setattr("gemmcheck.properties.memory.guards._MOST_JOINED", joined)
    layouts = Layout(offset=3), Layout(pad=1), Layout(), Layout(transposed=True)
    tensors = [Guarded.alone(f"x{i}", x.place((2, 3), 2), torch.float16, CPU) for i, x in enumerate(layouts)]
    for each in tensors:
        each.tensor.fill_(1)
    tensors[2].seal()
    target = tensors[which]
    own = set((target.memory != 0xFF).nonzero()[:, 0].tolist())
    for at in (0, *range(min(own) - 8, max(own) + 9), len(target.memory) - 1):
        target.memory[at] ^= 1
        found = start_inspecting(tensors)()
        assert (found and found[0]) is (None if at in own and target.writable else target), at
        target.memory[at] ^= 1


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: torch.empty(2, 3),
        lambda: torch.empty_like(torch.ones(3, 2).T),
        lambda: torch.ones(1).new_empty((2, 3)),
        lambda: torch.empty_strided((2, 3), (3, 1)),
    ],
)
def test_what_a_kernel_allocates_is_poisoned_and_guarded_but_otherwise_the_same(allocate):
    with Allocations(CPU) as allocations:
        made = allocate()
    assert made.isnan().all()
    assert (made.stride(), made.storage_offset(), made.untyped_storage().nbytes()) == (allocate().stride(), 0, 24)
    made.zero_()
    assert allocations.guarded[0].damage() is None
    element_at(made, 6).zero_()
    assert "1 past its end" in allocations.guarded[0].damage().description


def test_a_flood_of_allocations_is_poisoned_but_not_kept():
    with Allocations(CPU) as allocations:
        made = [torch.empty(4) for _ in range(200)]
    assert torch.stack(made).isnan().all()
    assert len(allocations.guarded) < 100
