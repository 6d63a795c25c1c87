"""Calls each planted kernel that needs no GPU on one friendly case, and prints the names of those that are wrong.

It runs under the interpreter, so it has a process of its own.
"""

import json
import pkgutil

import torch

from benchmarks.planted import CONTROLS, FAULTS
from gemmcheck.patches.interpreter import mend_interpreter

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "e4m3": torch.float8_e4m3fn}


def is_right(kernel, op, dtype):
    a, b = (torch.randint(-1, 2, shape).to(dtype) for shape in ((128, 128), (128, 64)))
    expected, out = a.float() @ b.float(), torch.zeros(128, 64, dtype=dtype)
    match op:
        case "mm":
            out = kernel(a, b)
        case "bmm":
            out = kernel(a[None], b[None])[0]
        case "grouped_mm":
            out = kernel(a, torch.stack([b, b]), torch.tensor([64, 128], dtype=torch.int32))
        case "grouped_gemm":
            (out,) = kernel([a], [b], [out], 1.0, 1.0)
        case "m_grouped_mm":
            kernel(a, b.T.contiguous()[None], out, torch.zeros(128, dtype=torch.int32))
        case "block_fp8_matmul":
            out = kernel(a, b.T.contiguous(), torch.ones(128, 1), torch.ones(1, 1), (128, 128), torch.bfloat16)
        case "skinny_mm":
            expected, out = expected[:16], out[:16]
            kernel(out, a[:16], b)
    return torch.equal(out.float(), expected)


if __name__ == "__main__":
    mend_interpreter()
    torch.manual_seed(0)
    kernels = [(each, pkgutil.resolve_name(each.kernel)) for each in (*FAULTS, *CONTROLS)]
    here = [(each, kernel) for each, kernel in kernels if not each.needs]
    print(json.dumps([each.name for each, kernel in here if not is_right(kernel, each.op, DTYPES[each.dtypes[0]])]))
