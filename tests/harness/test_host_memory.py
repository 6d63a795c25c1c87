"""The host's memory should not depend on how long a search has run."""

import gc
import tracemalloc

import faulty
import pytest

from gemmcheck.oracles.verdict import Verdict
from gemmcheck.outcome import Kind, Outcome
from gemmcheck.plan.fills.fill import Fill
from gemmcheck.plan.rounds import Ran
from gemmcheck.properties import Case
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.space import Space
from gemmcheck.triage.evidence import Evidence

PASS = Outcome(Kind.PASS, verdict=Verdict(exact=12, exact_nonzero=12))
SPACE = Space(OPS["mm"])

LAUNCH = """
import gc, weakref, torch, triton, triton.language as tl
from gemmcheck.patches.interpreter import mend_interpreter
mend_interpreter()
@triton.jit
def kernel(out):
    tl.store(out, 1)
kernel[(1,)](torch.zeros(1))
gc.disable()
out = torch.zeros(1)
kernel[lambda _: (1,)](out)
storage = weakref.ref(out.untyped_storage())
del out
print("freed" if storage() is None else "kept")
"""


def case_of(k):
    return Case(op="mm", dtype="fp32", m=3, n=4, k=k, values="integers")


def fill_of(k):
    return Fill(case_of(k), (case_of(k + 1),), SPACE, 2)


def test_evidence_takes_few_bytes_for_each_case_and_gives_them_all_back():
    evidence, sizes = Evidence("fp32", ()), range(1, 1101)

    def add(ks):
        for k in ks:
            evidence.add(case_of(k), PASS if k % 10 else Outcome(Kind.REFUSAL))
            evidence.add_batch(fill_of(k), [0] * (k == 1), [])

    add(sizes[:76])
    tracemalloc.start()
    try:
        add(sizes[76:])
        evidence.add(case_of(7), Outcome(Kind.WRONG_VALUE))
        kept = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/record.py")])
    finally:
        tracemalloc.stop()
    assert sum(trace.size for trace in kept.traces) < 1000 * len(sizes)
    assert [x.k for x in evidence.refused] == [k for k in sizes if not k % 10]
    evidence.unpack(lambda functions: [function() for function in functions])
    assert evidence.passed == [*(case_of(k) for k in sizes if k % 10 and k != 7), next(iter(fill_of(1)))]


@pytest.mark.long
def test_a_round_is_freed_without_the_collector(search):
    gc.collect()
    gc.disable()
    try:
        assert search(faulty.right).passed > 30
        assert not [x for x in gc.get_objects() if type(x) is Ran]
    finally:
        gc.enable()


def test_and_so_are_the_arguments_of_an_interpreted_launch(run, tmp_path):
    (tmp_path / "launch.py").write_text(LAUNCH)
    status, output = run("launch.py", TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    assert (status, output.split()[-1]) == (0, "freed"), output
