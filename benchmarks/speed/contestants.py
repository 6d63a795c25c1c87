"""The kernels that are timed, each as a function that binds a case's arguments."""

import importlib
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from gemmcheck.properties.case import Case

Call = Callable[[], Any]  # which returns the output, or a list of them
# Takes a case, its arguments in order, and whether to use PDL. Gives None if it has no such op.
Bind = Callable[[Case, tuple[Any, ...], bool], Call | None]

FIXED, TUNED, TORCH = "fixed", "tuned", "torch"


def _ours(tuned: bool, path: str | None, case: Case, given: tuple[Any, ...], pdl: bool) -> Call:
    from gemmcheck import impl  # after the caller has chosen whether to interpret

    path = path if path in impl.paths(case.op) else None
    return partial(getattr(impl, case.op), *given, path=path, tuned=tuned, **({"pdl": True} if pdl else {}))


def _torch(case: Case, given: tuple[Any, ...], pdl: bool) -> Call:
    match case.op, given:
        case "skinny_mm", (out, a, b):
            return partial(torch.mm, a, b, out=out)
        case "block_fp8_matmul", (a, b, a_scale, b_scale, _, out_dtype):
            return partial(torch._scaled_mm, a, b.T, a_scale, b_scale.T, out_dtype=out_dtype)
        case "m_grouped_mm", (a, b, _, _):
            ends = accumulate(sum(rows for owner, rows in case.blocks if owner == group) for group in range(case.g))
            return partial(torch._grouped_mm, a, b.mT, a.new_tensor(list(ends), dtype=torch.int32))
        case "grouped_gemm", (a, b, *_):
            return lambda: list(map(torch.mm, a, b))
    return partial(getattr(torch, {"grouped_mm": "_grouped_mm"}.get(case.op, case.op)), *given)


def _flag_gems(library: Any, case: Case, given: tuple[Any, ...], pdl: bool) -> Call | None:
    names = {"mm": "mm", "bmm": "bmm", "grouped_mm": "group_mm", "block_fp8_matmul": "w8a8_block_fp8_matmul"}
    return partial(getattr(library, names[case.op]), *given) if case.op in names else None


def _deep_gemm(library: Any, case: Case, given: tuple[Any, ...], pdl: bool) -> Call | None:
    match case.op, given:
        case "block_fp8_matmul", (a, b, a_scale, b_scale, _, out_dtype):
            out = a.new_empty((case.m, case.n), dtype=out_dtype)
            return _writing(out, partial(library.fp8_gemm_nt, (a, a_scale), (b, b_scale), out))
        case "m_grouped_mm", (_, _, out, _):
            return _writing(out, partial(library.m_grouped_bf16_gemm_nt_contiguous, *given))
    return None


def _vllm(library: Any, case: Case, given: tuple[Any, ...], pdl: bool) -> Call | None:
    return _writing(given[0], partial(library.dsv3_fused_a_gemm, *given, pdl)) if case.op == "skinny_mm" else None


def _writing(out: Tensor, launch: Callable[[], object]) -> Call:
    return lambda: (launch(), out)[1]


PEERS = {
    "FlagGems": ("flag_gems", _flag_gems),
    "DeepGEMM": ("deep_gemm", _deep_gemm),
    "vLLM": ("vllm._custom_ops", _vllm),
}


def contestants(peers: Iterable[str], path: str | None = None) -> tuple[dict[str, Bind], dict[str, str]]:
    """Ours, torch and these peers; and for each peer that is left out, why. Our ops take `path` if they have it."""
    present: dict[str, Bind] = {FIXED: partial(_ours, False, path), TUNED: partial(_ours, True, path), TORCH: _torch}
    absent = {}
    for name in peers:
        module, bind = PEERS[name]
        try:
            present[name] = partial(bind, importlib.import_module(module))
        except Exception as error:  # they probe the card as they are imported
            absent[name] = f"{type(error).__name__}: {error}"
    return present, absent
