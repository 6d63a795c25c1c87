"""Try the tolerances that a report suggests on fresh cases: they must fail no right kernel, and reject all zeros.

The right kernels are the built-in ops, by their own dispatch, and torch's matmul. The exit status is 1 if any case
goes the wrong way.
"""

import argparse
import math
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import torch
from tabulate import tabulate
from torch import Tensor

from gemmcheck.host.device import DEVICES, default_device, start_device
from gemmcheck.oracles.accuracy import by_torch
from gemmcheck.oracles.assembly import assemble
from gemmcheck.properties.case import Case, smallest_case
from gemmcheck.properties.memory.operands import arguments, build
from gemmcheck.properties.moves.sizing import as_in_a_model, sized
from gemmcheck.properties.ops import Role
from gemmcheck.properties.outputs.lowering import lower
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named
from gemmcheck.reports.results import Results
from gemmcheck.reports.sections.notes import describe_machine
from gemmcheck.reports.tolerances import Kind, kinds
from gemmcheck.targets.builtin import PATHS

_LIMITS = {"cuda": (512, 16384), "cpu": (32, 256)}  # of M and N, and of K


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tolerances", description=__doc__)
    parser.add_argument("results", type=Path, help="of a run of built-in ops")
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=DEVICES, default=default_device())
    given = parser.parse_args(words)
    if given.device == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
        from gemmcheck.patches.interpreter import mend_interpreter

        mend_interpreter()
    every = kinds(Results.read(given.results).jobs)
    chosen = [kind for kind in every if kind.op.partition("+block_size=")[0] in PATHS and not kind.precision]
    if not chosen or given.cases < 1:
        parser.error("there should be a case to run, and a built-in op in the results")
    machine, random = start_device(given.device), Random(given.seed)
    torch.manual_seed(given.seed)
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False

    used: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for turn in range(given.cases):
        kind = chosen[turn % len(chosen)]
        case = _draw(kind, random, *_LIMITS[given.device])
        atol = kind.atol(next(k for k in kind.ranges if k >= max(case.extents("k"))))
        for name, out, reference in _outputs(case, torch.device(given.device)):
            share = float(((out - reference).abs() / (atol + kind.rtol * reference.abs())).nan_to_num(math.inf).max())
            used[kind.dtype, kind.out_dtype][name].append(share)

    rows = [
        [*key, len(own["zeros"]), f"{max(own['ours']):.2f}", f"{max(own['torch']):.2f}", f"{min(own['zeros']):.0f}"]
        for key, own in sorted(used.items())
    ]
    print("The largest error, as a share of the tolerance. Over 1 fails.")
    print(tabulate(rows, ["dtype", "to", "cases", "built-in, most", "torch, most", "zeros, least"], "github"))
    failed = sum(share > 1 for own in used.values() for share in own["ours"] + own["torch"])
    passed = sum(share <= 1 for own in used.values() for share in own["zeros"])
    print(f"{given.cases} cases on {describe_machine(machine)}: {failed} right results fail, {passed} of zeros pass.")
    return int(bool(failed or passed))


def _draw(kind: Kind, random: Random, side: int, longest: int) -> Case:
    """Half of the cases have the longest K of a range, where its tolerance is tightest."""
    space = Space(op_named(kind.op))
    more: dict[str, Any] = {"out_dtype": kind.out_dtype} if "out_dtype" in space.op.fields else {}
    k = random.choice([k for k in kind.ranges if k <= longest])
    k = random.choice((k, 16 * random.randint(k // 64 + 1, k // 16)))
    sizes = {"m": 16 * random.randint(1, side // 16), "n": 16 * random.randint(1, side // 16), "k": k}
    base = sized(smallest_case(space.op, kind.dtype, **more), dict.fromkeys(space.op.dims, 1), space)
    return replace(sized(as_in_a_model(base, space), sizes, space), values="ones")


def _outputs(case: Case, device: torch.device) -> Iterator[tuple[str, Tensor, Tensor]]:
    """The values are torch's own random numbers, not those of the search."""
    from gemmcheck import impl

    named = {operand.name: operand.tensor for operand in build(case, device)}
    for operand in (operand for operand in case.operands if operand.role is Role.SCALE):
        named[operand.name].uniform_(1 / 64, 1 / 16)
    (parts,) = lower(case, named)
    for _, product in parts:
        for x, scale in ((product.a, product.a_scale), (product.b, product.b_scale)):
            x.copy_(torch.randn(x.shape, device=device) / (scale.spread(x).float() if scale else 1))
    result = getattr(impl, case.spec.preset)(*arguments(case, named).values())
    ours = named["out"] if "out" in named else case.spec.grouping.as_list(result)[0]
    theirs = torch.zeros_like(ours)
    for region, product in parts:
        theirs[region] = by_torch(product, ours.dtype, device)
    reference = assemble(ours.shape, device, parts).reference.to(ours.dtype).double()
    for name, out in (("ours", ours), ("torch", theirs), ("zeros", torch.zeros_like(ours))):
        yield name, out.double(), reference


if __name__ == "__main__":
    sys.exit(main())
