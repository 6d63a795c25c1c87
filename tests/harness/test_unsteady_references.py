"""A reference that changes between calls is never held against the kernel. The faults are model-written."""

import random
from itertools import count

import pytest
import torch

import gemmcheck
from gemmcheck.executor.describing import describe
from gemmcheck.executor.executor import Executor
from gemmcheck.executor.reference_skips import UNSTEADY
from gemmcheck.executor.repeating import SteadyReference
from gemmcheck.outcome import Kind
from gemmcheck.properties import Case
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.function import function_op
from gemmcheck.properties.specs.inputs import read_inputs
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

INPUTS = "x[m,k] w[n,k]"
SIZES = ("m", 3), ("k", 4), ("n", 5)
SKIPPED = Kind.SKIP, UNSTEADY
CALLS = count()


def product(x, w):
    return x @ w.T


def doubled(x, w):
    return 2 * product(x, w)


def op_of(reference, backward=False):
    return describe(Code.of(reference, in_process=True), INPUTS, gemmcheck.Domain(), backward, "cpu")[0]


def runner(kernel, reference, backward=False):
    """Runs cases in one executor, which has not called the reference before."""
    op, (kernel, reference) = op_of(product, backward), (Code.of(x, in_process=True) for x in (kernel, reference))
    executor = Executor(Target(kernel=kernel, op=op, reference=reference), "cpu", lambda pulse: None)

    def run(**fields):
        return executor.run(Case(op=op, dims=SIZES, **{"dtype": "fp32", "values": "ones"} | fields))

    return run


CHANGES = {
    "a factor": lambda y: y * 1.5,
    "a factor that is lost in the range of real values": lambda y: y * (1 + 2**-20),
    "one element": lambda y: torch.cat([y.flatten()[:-1], y.flatten()[-1:] + 1]).view_as(y),
    "the dtype": lambda y: y.half(),
    "the shape": lambda y: y[:, :-1],
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_reference_that_changes_once_and_for_good_is_seen_to(change):
    changed = False
    run = runner(product, lambda x, w: change(product(x, w)) if changed else product(x, w))
    assert run(dtype="bf16").is_pass
    changed = True
    assert run().cause == SKIPPED


def test_a_small_case_brings_no_large_one_with_it():
    rows, op = [], function_op(read_inputs("x[256,m,k]"))
    reference = SteadyReference(lambda x: rows.append(x.shape[1]) or x, Space(op))
    reference.before(Case(op=op.name, dims=SIZES[:2], dtype="bf16"), torch.device("cpu"))
    assert rows == [3] * 3


def test_a_change_to_the_gradients_alone_is_seen():
    leak = 0
    run = runner(product, lambda x, w: product(x + leak * (x - x.detach()), w), backward=True)
    assert run().is_pass
    leak = 1
    assert run().cause == SKIPPED


def test_a_drift_that_is_within_the_bound_from_one_call_to_the_next_is_seen():
    calls = count()
    run = runner(product, lambda x, w: product(x, w) * (1 + 2**-24 * next(calls)))
    assert {run().cause for _ in range(40)} == {(Kind.PASS, ""), SKIPPED}


@pytest.mark.parametrize("seed", range(4))
def test_noise_that_only_sometimes_passes_the_bound_is_seen(seed):
    noise = random.Random(seed)
    run = runner(product, lambda x, w: product(x, w) * (1 + noise.gauss(0, 2**-22)))
    assert {run().cause for _ in range(20)} - {(Kind.PASS, "")} == {SKIPPED}


@pytest.mark.parametrize("times", [1, 2, 4])
def test_a_reference_that_strays_at_one_size_for_a_few_calls_is_seen_to_and_judges_no_more(times):
    factors = [2] * times
    run = runner(product, lambda x, w: product(x, w) * (factors.pop() if factors and len(x) == 3 else 1))
    assert [run().cause for _ in range(2)] == [SKIPPED] * 2


def test_a_reference_that_comes_to_allow_anything_passes_no_kernel_for_long():
    state = 0.0
    run = runner(product, lambda x, w: product(x, w) + state)
    assert run().is_pass
    state = torch.nan
    assert [run().cause for _ in range(32)][-1] == SKIPPED


@pytest.mark.parametrize("momentum", [1, 1e-6])
def test_a_running_mean_that_only_plain_calls_move_is_an_error(momentum):
    mean = torch.zeros(())

    def centred(x, w):
        result = product(x, w) - mean.to(x.dtype)
        mean.lerp_(x.float().mean() + 1, momentum)
        return result

    with pytest.raises(ValueError, match="gives other results"):
        op_of(centred)


def test_state_that_changes_no_result_spares_no_wrong_kernel():
    table = torch.arange(64.0).cos()

    def rotated(x, w):
        """Its table is known exactly until it is made anew, on intervals."""
        nonlocal table
        if len(x) == 3 and len(table) == 64:
            table = torch.arange(128.0).cos()
        return product(x, w) * table[: len(x), None].to(x.dtype)

    run = runner(doubled, rotated)
    assert {run(seed=seed, values="positive").kind for seed in range(33)} == {Kind.WRONG_VALUE}


def test_a_kernel_that_changes_an_input_does_not_make_its_reference_seem_unsteady():
    run = runner(lambda x, w: product(x.mul_(2), w), product)
    assert [run().kind for _ in range(2)] == [Kind.CHANGED_INPUT] * 2


def warmed_up(x, w):
    return product(x, w) * (1 + (next(CALLS) > 70))


def test_a_search_whose_reference_changes_says_so():
    with pytest.raises(gemmcheck.CouldNotVerify, match="the reference gives other results"):
        gemmcheck.verify(product, reference=warmed_up, inputs=INPUTS)
