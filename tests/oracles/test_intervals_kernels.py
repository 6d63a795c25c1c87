"""Right kernels pass the intervals of their reference, forward and backward, and wrong ones fail."""

import pytest
import torch
from references import REFERENCES
from torch.utils._pytree import tree_leaves

from gemmcheck.oracles.intervals import UndecidedError, expect_of
from gemmcheck.oracles.judge import judge
from gemmcheck.oracles.verdict import Verdict

DTYPES = torch.float32, torch.bfloat16, torch.float16
FAMILIES = {
    "signs": lambda shape: torch.randn(shape).sign(),
    "scaled_signs": lambda shape: torch.randn(shape).sign(),
    "integers": lambda shape: torch.randint(-3, 4, shape).float(),
    "normal": torch.randn,
    "uniform": torch.rand,
}


class Trial:
    def __init__(self, reference, family, dtype, seed=0):
        torch.manual_seed(seed)
        self.inputs = [FAMILIES[family](shape).to(dtype) for shape in reference.shapes]
        if family == "scaled_signs":
            self.inputs[0] /= 8
        outputs = tree_leaves(reference.function(*self.inputs))
        self.incoming = [FAMILIES[family](y.shape).to(y.dtype) for y in outputs if y.is_floating_point()]
        self.results = expect_of(reference.function, self.inputs, (), self.incoming, [True] * len(self.inputs))
        assert [result.dtype for result in self.results] == [x.dtype for x in outputs + self.inputs]

    def verdicts(self, kernel, dtype):
        inputs = [x.to(dtype, copy=True).requires_grad_() for x in self.inputs]
        outputs = tree_leaves(kernel(*inputs))
        floating = [y for y in outputs if y.is_floating_point()]
        outputs += torch.autograd.grad(floating, inputs, [g.to(dtype) for g in self.incoming])
        assert [y.shape for y in outputs] == [result.expected.reference.shape for result in self.results]
        return [
            judge(torch.atleast_1d(y.to(to if to.is_floating_point else torch.int32)), type(e)(*torch.atleast_1d(*e)))
            for y, (to, e) in zip(outputs, self.results, strict=True)
        ]


@pytest.mark.parametrize("name", REFERENCES)
def test_right_kernels_pass(name):
    reference, alarms, decided = REFERENCES[name], [], 0
    for dtype in DTYPES:
        for family in FAMILIES:
            try:
                trial = Trial(reference, family, dtype)
            except UndecidedError:
                continue
            decided += 1
            kernels = [(reference.function, wide) for wide in dict.fromkeys((dtype, torch.float32, torch.float64))]
            if name == "layer_norm":  # on a CPU, torch sums this one's parameter gradients in 16 bits
                kernels = kernels[-2:]
            for i, (kernel, wide) in enumerate(kernels + [(other, torch.float32) for other in reference.right]):
                for output, verdict in enumerate(trial.verdicts(kernel, wide)):
                    if verdict.mismatch:
                        alarms.append(f"{dtype} {family}, kernel {i}, output {output}: {verdict.mismatch.first[0]}")
    assert not alarms, "\n".join(alarms)
    assert decided >= (9 if name == "experts" else len(DTYPES) * len(FAMILIES))


@pytest.mark.parametrize("name", REFERENCES)
def test_most_elements_are_judged_sharply(name):
    ties_matter = name in ("extremes", "ranks", "max_pool")
    trial = Trial(REFERENCES[name], "normal" if ties_matter else "scaled_signs", torch.float32)
    verdicts = trial.verdicts(REFERENCES[name].function, torch.float32)
    for part in (verdicts[: -len(trial.inputs)], verdicts[-len(trial.inputs) :]):
        total = sum(part, Verdict())
        assert total.weak + total.unjudged < total.total / 2, total.counts


@pytest.mark.parametrize("name", [name for name, reference in REFERENCES.items() if reference.wrong])
def test_wrong_kernels_fail(name):
    trial = Trial(REFERENCES[name], "scaled_signs", torch.float32)
    for kernel in REFERENCES[name].wrong:
        assert any(verdict.mismatch for verdict in trial.verdicts(kernel, torch.float32))


@pytest.mark.parametrize("name", ["linear", "relu", "leaky", "silu", "softmax", "attention", "amax", "batch_norm"])
def test_gross_faults_fail_in_bf16(name):
    trial = Trial(REFERENCES[name], "scaled_signs", torch.bfloat16)
    for kernel in REFERENCES[name].wrong:
        assert any(verdict.mismatch for verdict in trial.verdicts(kernel, torch.float32))
