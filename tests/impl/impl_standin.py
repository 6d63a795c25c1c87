"""A stand-in for an H100, so that the real launch code specialises and compiles kernels with no GPU.

It changes Triton and torch for good, so it belongs in a process of its own.
"""

from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

from gemmcheck.impl.frame import call
from gemmcheck.impl.frame.card import Card
from gemmcheck.impl.skinny import ops as skinny

HOPPER = Card(name="stand-in H100", capability=(9, 0), processors=132, shared_bytes=227 * 1024)
KERNELS = []  # what each call would have launched


def install():
    """Make calls on CPU tensors compile for sm_90 and launch nothing."""
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    triton.runtime.driver.set_active(driver)
    call.card_of = skinny.card_of = lambda op, a: HOPPER
    run = triton.JITFunction.run
    triton.JITFunction.run = lambda self, *args, warmup, **kwargs: KERNELS.append(
        run(self, *args, warmup=True, **kwargs)
    )
