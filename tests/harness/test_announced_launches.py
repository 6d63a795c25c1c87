"""A library may keep a kernel that Triton has compiled, and launch that itself. Only Triton's hook then tells of it."""

from types import SimpleNamespace

import pytest
import triton.language as tl
from triton import knobs
from triton.compiler.compiler import CompiledKernel
from triton.runtime.jit import JITFunction

from gemmcheck.outcome import Launched
from gemmcheck.patches.lines import Lines
from gemmcheck.patches.watch import Watch

PTX = {64: "cp.async.bulk.tensor", 128: "wgmma.mma_async"}  # by block


def tile(out, BLOCK: tl.constexpr):
    pass


TILE, HARNESSES = JITFunction(tile), JITFunction(tile)


def launch(compiled):
    """As far as Triton's launcher goes before it needs a card."""
    knobs.runtime.launch_enter_hook(CompiledKernel.launch_metadata(compiled, (1, 1, 1), 0))


def compiled_for(block, handle):
    loaded = {"function": handle, "_init_handles": lambda: None}
    return SimpleNamespace(name="tile", src=None, hash=f"of {block}", asm={"ptx": PTX[block]}, **loaded)


@pytest.fixture
def watch(monkeypatch):
    def run(kernel, handle, *, grid, warmup, **constants):
        launch(compiled := compiled_for(constants["BLOCK"], handle))
        return compiled

    monkeypatch.setattr(JITFunction, "run", run)
    return Watch(lambda pulse: None, Lines(lambda module: False), unseen=(HARNESSES,))


def seen_later(watch, compiled):
    watch.reset()
    with watch.call():
        launch(compiled)
    return watch.launches, watch.specialisations


def test_each_kept_kernel_is_recorded_with_its_own_config_in_a_later_call(watch):
    with watch.call():
        small, large = TILE[(1,)](7, BLOCK=64), TILE[(1,)](8, BLOCK=128)
    assert seen_later(watch, small) == ({"tile": Launched("tile", "BLOCK=64", tma=True, wgmma=False)}, {"of 64"})
    assert seen_later(watch, large) == ({"tile": Launched("tile", "BLOCK=128", tma=False, wgmma=True)}, {"of 128"})


def test_another_kernel_of_the_same_name_is_not_taken_for_it(watch):
    with watch.call():
        TILE[(1,)](7, BLOCK=64)
    assert seen_later(watch, compiled_for(64, 8)) == ({}, set())


def test_kernels_with_no_handle_are_not_taken_for_each_other(watch):
    with watch.call():
        TILE[(1,)](None, BLOCK=64)
    assert seen_later(watch, compiled_for(128, None)) == ({}, set())


def test_a_kernel_of_the_harness_is_not_recorded(watch):
    with watch.call():
        kept = HARNESSES[(1,)](7, BLOCK=64)
    assert seen_later(watch, kept) == ({}, set())


def test_a_launch_between_calls_is_not_recorded(watch):
    with watch.call():
        kept = TILE[(1,)](7, BLOCK=64)
    watch.reset()
    launch(kept)
    assert not watch.launches
