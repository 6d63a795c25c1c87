"""The tasks of the `configs` profile: each shipped config and each entry of the fixed table, by itself.

A search of a tuned kernel judges only the configs that win a timing, and random shapes never hit a table.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import torch

from ..engine.task import Task
from ..impl import Config, catalog
from ..oracles.formats import format_of
from ..properties.case import Case, smallest_case
from ..properties.domain import Domain
from ..properties.layout import Layout
from ..properties.moves.resizing import mapped, resized
from ..properties.ops import Op
from ..settings import Settings
from ..targets.builtin import PATHS, PINNED, builtin_target, why_unavailable
from ..targets.code import Code
from ..targets.reference import Reference
from ..targets.target import Target

_HOPPER = (9, 0)
# Rows, n and k that give the largest tile several steps each way, and a tail.
_SEVERAL_TILES = {"cuda": (384, 528, 1168), "cpu": (128, 272, 272)}
# Weights of more elements than this come one at a time, not in a pair.
_LARGE = 2**24


def config_tasks(op: str, dtypes: Sequence[str], settings: Settings) -> Iterator[Task]:
    for variant in PATHS[op]:
        target, path = builtin_target(op, variant, "fixed"), variant.partition("+")[0]
        spec = target.space.op
        for dtype in (dtype for dtype in dtypes if dtype in target.space.dtypes):
            as_torch = _in_torch(dtype)
            rows, n, k = _SEVERAL_TILES[settings.device]
            cases = _plain_cases(spec, dtype, min(rows, spec.most_rows or rows), n, k)
            for config in catalog.shipped_configs(op, path, as_torch):
                yield Task(_with_config(target, config, path), dtype, settings, cases=cases)
            for entry in catalog.table_entries(op, _HOPPER):
                if entry["path"] == variant and as_torch in entry["dtypes"]:
                    cases = _plain_cases(spec, dtype, entry["m"], entry["n"], entry["k"], entry.get("block_size"))
                    yield Task(_for_entry(target, entry), dtype, settings, cases=cases, searches=False)


def _in_torch(dtype: str) -> torch.dtype:
    return getattr(torch, format_of(dtype).torch_name)  # type: ignore[no-any-return]


def _with_config(target: Target, config: Config, path: str) -> Target:
    """Its domain has only the dtypes that the config is shipped for, since an earlier call may be in any of them."""
    assert target.kernel.reference
    op = target.kernel.label
    dtypes = [x for x in target.space.dtypes if config in catalog.shipped_configs(op, path, _in_torch(x))]
    domain = Domain(**{**target.space.declared, "dtypes": dtypes})
    keywords = {"op": op, "config": asdict(config), **target.kernel.reference.keywords}
    mode = f"{config.block_m}x{config.block_n}x{config.block_k} w{config.num_warps} s{config.num_stages}"
    mode += f" in {config.slices} slices" * (config.slices > 1)
    kernel = Reference(PINNED, "call", keywords)
    return replace(target, kernel=Code(op, kernel), domain=domain, mode=mode, unavailable=why_unavailable(kernel))


def _for_entry(target: Target, entry: dict[str, Any]) -> Target:
    """A fixed call, whose launch must show that the table was found and followed."""
    keywords = {"op": target.kernel.label, "path": target.path, "capability": list(_HOPPER)}
    unshown = () if target.path == "wgmma" else ("group_m", "slices")
    return replace(
        target,
        mode=f"table m={entry['m']} n={entry['n']} k={entry['k']}",
        launch_shows=tuple(f"{name}={value}" for name, value in asdict(entry["config"]).items() if name not in unshown),
        unavailable=Code("why_no_table", Reference(PINNED, "why_no_table", keywords)),
    )


def _plain_cases(
    op: Op, dtype: str, rows: int, n: int, k: int, block_size: tuple[int, int] | None = None
) -> tuple[Case, ...]:
    """Exact cases with so many rows to each matrix of weights: column-major, then row-major and a row short."""
    count = 1 if n * k > _LARGE or op.scaled else 2
    sizes = {"g": count, "batch": count, "m": rows * (count if op.grouping.index else 1), "n": n, "k": k}
    case = smallest_case(op, dtype, block_size=block_size or (128, 128))
    case = op.grouping.dealt_out(resized(case, {dim: sizes[dim] for dim in op.dims}))
    other = mapped(case, "m", lambda rows: rows - 1) if "m" in op.grouping.free_dims else case
    for operand in case.operands:
        if operand.dims[-2:] == ("k", "n"):
            case = case.with_layout(operand.name, Layout(transposed=True))
    if op.most_rows:  # its fast path takes no other layout
        other = replace(other, layouts=case.layouts)
    return case, replace(other, values="integers")
