"""Crashes as a GPU has them, imitated on a CPU."""

import os
import sys
from dataclasses import replace

import faulty
import torch

from gemmcheck.process.outcome import Kind, Outcome
from gemmcheck.properties import Case
from gemmcheck.properties.layout import Layout
from gemmcheck.reports.results import Status
from gemmcheck.search.settle import settle

CASE = Case(op="mm", dtype="fp32", m=2, n=2, k=2)


def test_one_assertion_is_one_fault_however_its_process_ends(examine):
    def kernel(a, b):
        print("kernel.cu:54: Assertion `delta >= 0` failed.", file=sys.stderr, flush=True)
        os._exit(3 + len(a) % 2)

    (fault,) = examine(kernel, CASE).faults
    assert (fault.case["m"], fault.reproduced) == (1, True), fault.note


def test_a_cuda_error_between_calls_is_a_hazard_if_a_new_process_has_none(examine, tmp_path):
    def kernel(a, b, marker=str(tmp_path / "once")):
        def stack(*arguments):
            raise RuntimeError("CUDA error: unspecified launch failure")

        if not os.path.exists(marker):
            os.mkdir(marker)
            torch.stack = stack
        return faulty.right(a, b)

    job = examine(kernel, CASE)
    assert (job.status, list(job.hazards)) == (
        Status.VERIFIED,
        ["a CUDA error between calls, and none in a new process"],
    )


def test_a_fault_that_was_met_on_two_streams_is_shrunk_without_them_if_it_can_be():
    wrong = Outcome(Kind.WRONG_VALUE)
    settled = settle(replace(CASE, calls="two_streams", repeats=8), wrong, (), lambda case, fresh: wrong)
    assert (settled.case, settled.rare) == (CASE, False)


def test_a_vast_case_is_tried_no_more_often_than_a_crash_since_each_trial_costs_a_process():
    far, tried = CASE.with_layout("a", Layout(far=31)), []
    wrong = Outcome(Kind.WRONG_VALUE)
    assert settle(far, wrong, (), lambda case, fresh: tried.append(fresh) or wrong).case == far
    assert tried == [True, True]
