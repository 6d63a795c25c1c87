"""Kernels that compile a real Triton kernel for sm_90 at each call, note who did the work, and multiply with torch."""

import os
import time
from pathlib import Path

import faulty
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


def _store(out, VALUE: tl.constexpr):
    tl.static_assert(VALUE >= 0)
    tl.store(out, VALUE)


def compile_for(value, log, pause=0.0):
    """Adds a line to `log` for a real compilation. Returns whether this was one."""
    hits = []

    def note(cache_hit, **_):
        hits.append(cache_hit)
        if not cache_hit:
            with Path(log).open("a") as file:
                file.write(f"{value} {os.getpid()}\n")

    class Slow(ASTSource):
        def make_ir(self, *arguments):
            time.sleep(pause)
            return super().make_ir(*arguments)

    triton.knobs.compilation.listener = note
    triton.knobs.cache.dir = str(Path(log).with_name("cache"))
    source = Slow(triton.JITFunction(_store), {"out": "*i32", "VALUE": "constexpr"}, {"VALUE": value})
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]
    return hits == [False]


def by_k(a, b, log, pause=0.0):
    compile_for(len(b), log, pause)
    return faulty.right(a, b)


def wrong_when_a_second_process_compiles(a, b, log, pause):
    """As a tuner is that spoils its output the first time, and then keeps its choice on disk."""
    compiled = compile_for(len(b), log, pause)
    if not compiled or Path(log).read_text().split()[1] == str(os.getpid()):
        return faulty.right(a, b)
    return faulty.right(a, b).nan_to_num() + 1e4
