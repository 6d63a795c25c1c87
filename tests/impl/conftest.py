"""Fixtures of the kernels' tests. The processes are shared, because each takes seconds to start."""

import zlib

import impl_standin
import pytest
import torch
import wgmma_emulator
from impl_child import child, interpret

from gemmcheck import impl
from gemmcheck.impl import catalog
from gemmcheck.impl.frame import repeats, tuning, tuning_cache


@pytest.fixture(scope="session")
def interpreted():
    """`run(function, *args)`, in a process whose kernels are interpreted."""
    with child(interpret) as run:
        yield run


@pytest.fixture(scope="session")
def hopper():
    """`run(function, *args)`, in a process whose kernels compile for sm_90 and are not launched."""
    with child(impl_standin.install) as run:
        yield run


@pytest.fixture(scope="session")
def emulator():
    if reason := wgmma_emulator.why_unavailable():
        pytest.skip(reason)
    with child(wgmma_emulator.install) as run:
        yield run


@pytest.fixture
def emulated(emulator, request):
    """`run(function, *args)`, in a process that runs the wgmma path on CPU tensors, in orders of this test's own."""
    emulator(wgmma_emulator.reseed, zlib.crc32(request.node.name.encode()) >> 1)
    return emulator


@pytest.fixture
def anywhere(request):
    """`run(check, op, path, *args)` calls `check(device, path, *args)` on a card, or else interpreted or emulated."""
    device = "cuda" if torch.cuda.is_available() else "cpu"

    def run(check, op, path, *args):
        if device == "cpu" and path in ("wgmma", "simt"):
            return request.getfixturevalue("emulated")(check, device, path, *args)
        if reason := impl.unavailable(op, path or "pointer", device):
            pytest.skip(reason)
        if device == "cuda":
            return check(device, path, *args)
        return request.getfixturevalue("interpreted")(check, device, path, *args)

    return run


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def on_each_device(request):
    """`run(check, op, *args, path=None)` calls `check(device, op, *args)` interpreted, and again on a card."""
    device = request.param

    def run(check, op, *args, path=None):
        if reason := catalog.why_cannot_run(op, device, path=path):
            pytest.skip(reason)
        if device == "cuda":
            return check(device, op, *args)
        return request.getfixturevalue("interpreted")(check, device, op, *args)

    return run


@pytest.fixture
def untuned(monkeypatch, tmp_path):
    """Forget what has been tuned, but not what has been compiled."""
    monkeypatch.setattr(tuning, "_winners", {})
    monkeypatch.setattr(repeats, "_known", {})
    monkeypatch.setattr(tuning_cache, "location", lambda key: tmp_path / f"{key.digest()}.json")
    return tmp_path
