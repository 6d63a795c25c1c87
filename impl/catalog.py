"""Which ops, paths and configs exist, and where they can run."""

from typing import Any

import torch

from .block_fp8.ops import BLOCK_FP8_MATMUL
from .dense.ops import BMM, MM
from .frame import fixed, table
from .frame.card import INTERPRETER, Card, gpu_of
from .frame.config import Config
from .frame.dispatch import Op, check_path, why_unavailable
from .grouped.ops import GROUPED_MM
from .listed.ops import GROUPED_GEMM
from .m_grouped.ops import M_GROUPED_MM
from .skinny import configs as skinny_configs
from .skinny import ops as skinny
from .skinny.triton_path import LEAST_PDL_CAPABILITY

_OPS = {op.name: op for op in (MM, BMM, GROUPED_MM, GROUPED_GEMM, M_GROUPED_MM, BLOCK_FP8_MATMUL, skinny.SKINNY_MM)}


def paths(op: str) -> tuple[str, ...]:
    """The values that `op` takes for `path=`, whether or not they can run here."""
    return _find(op).paths


def unavailable(op: str, path: str, device: str | torch.device) -> str | None:
    """Why this device or this Triton cannot run a path, or None if it can.

    "cpu" stands for Triton's interpreter, whether or not the calling process has switched it on.
    """
    found = _find(op)
    check_path(found, path)
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device={device!r} names no device; pass 'cpu', 'cuda' or 'cuda:N'") from error
    if found == skinny.SKINNY_MM:
        return skinny.why_unavailable(path, parsed)
    return why_unavailable(path, parsed, found.capability)


def why_cannot_run(
    op: str, device: str, *, path: str | None = None, config: Config | None = None, pdl: bool = False
) -> str | None:
    """Why the device cannot run calls with these keywords as they ask, whatever the operands, or None if it can.

    A config counts only if it is this card that cannot take it, even with the op's narrowest elements.
    """
    found = _find(op)
    general = "triton" if found == skinny.SKINNY_MM else "pointer"  # it runs wherever another path does
    path = path or general
    if (reason := unavailable(op, path, device)) or device == "cpu":
        return reason
    card = gpu_of(torch.device(device))
    if pdl and card.capability < LEAST_PDL_CAPABILITY:
        return "{} has compute capability {}.{}, and a dependent launch needs 9.0".format(card.name, *card.capability)
    if config and not _why_invalid(found, path, config, INTERPRETER):
        reason = _why_invalid(found, path, config, card)
    return reason and f"the config does not fit: {reason}"


def _why_invalid(op: Op, path: str, config: Config, card: Card) -> str | None:
    if op == skinny.SKINNY_MM:
        return skinny_configs.why_invalid(config, path, card)
    return fixed.why_invalid_on(path, config, 1 if op == BLOCK_FP8_MATMUL else 2, card)


def shipped_configs(op: str, path: str, dtype: torch.dtype) -> tuple[Config, ...]:
    """Every config that a fixed or tuned call can choose without a table, when `a` has this dtype."""
    found = _find(op)
    check_path(found, path)
    return skinny.shipped_configs(path) if found == skinny.SKINNY_MM else fixed.shipped(dtype.itemsize, path)


def table_entries(op: str, capability: tuple[int, int] = INTERPRETER.capability) -> list[dict[str, Any]]:
    """The op's entries in a fixed table: by default Hopper's, which the interpreter uses too.

    A fixed call of an entry's path, with contiguous operands of its dtypes and sizes, takes its config. `m` is the
    rows of each matrix or group. Only entries for FP8 have a `block_size`.
    """
    name = _find(op).name
    return [
        {"path": key.path, "dtypes": table.DTYPE_CLASSES[key.dtypes], "m": m, "n": key.n, "k": key.k, "config": config}
        | ({"block_size": key.block_size} if key.block_size else {})
        for entries in table.load(capability).values()
        for key, m, config in entries
        if key.op == name
    ]


def _find(name: str) -> Op:
    if not isinstance(name, str) or name not in _OPS:
        raise ValueError(f"there is no op {name!r}; choose from {', '.join(_OPS)}")
    return _OPS[name]
