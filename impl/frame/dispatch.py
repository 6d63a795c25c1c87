"""Which path serves a call."""

import functools
import itertools
from dataclasses import dataclass

import torch
import triton

from ..cuda import driver
from ..wgmma import configs as wgmma_configs
from ..wgmma import path as wgmma
from ..wgmma.staging import staged_bytes
from . import card, tma
from .config import Config
from .problem import Problem, ceil_div

_LEAST_CAPABILITY = (8, 0)
_TMA_CAPABILITY = (9, 0)
_BLACKWELL = (10, 0)
_FAULTY_TMA_DRIVERS = ((13, 2), (13, 3))  # by CUDA version. Triton 3.7 repairs the descriptors of earlier ones only.
_CUDA_PATHS = ("cuda", "wgmma")
# Splitting K costs a second launch. It pays where tiles of this side are too few to occupy a card, and long.
_SPLIT_TILE, _SPLIT_MOST_TILES, _SPLIT_LEAST_K = 64, 32, 2048
# A copy of the operands costs memory, and a pass that few rows or columns do not repay.
_MOST_STAGED_BYTES, _THIN_SIDE, _MOST_THIN_STAGED_BYTES = 2**31, 16, 2**26


@dataclass(frozen=True)
class Op:
    name: str
    paths: tuple[str, ...]
    capability: tuple[int, int] = _LEAST_CAPABILITY  # the least that its dtypes need
    pdl: bool = True  # that keyword's default


def check_path(op: Op, path: object) -> None:
    if path not in op.paths:
        raise ValueError(f"{op.name}: there is no path {path!r}; choose from {', '.join(op.paths)}")


def why_unavailable(path: str, device: torch.device, capability: tuple[int, int] = _LEAST_CAPABILITY) -> str | None:
    """Why this device or this Triton cannot run the path on any arguments, or None if it can."""
    if path == "block_ptr" and _release(triton.__version__) >= (3, 9):
        return f"Triton {triton.__version__} has no block pointers"
    if path in _CUDA_PATHS and (device.type == "cpu" or card.interpreting()):
        start = f"the {path} path needs an NVIDIA card" if device.type == "cpu" else "TRITON_INTERPRET is set"
        return f"{start}, and Triton's interpreter cannot run CUDA C++"
    if device.type == "cpu":
        return None
    if device.type != "cuda" or torch.version.hip:
        return f"the kernels need an NVIDIA card or Triton's interpreter, and {device} is neither"
    if (device.index or 0) >= torch.cuda.device_count():
        return f"torch finds no CUDA device for {device}"
    gpu = card.gpu_of(device)
    if path == "wgmma":
        return wgmma.why_cannot_run(gpu)
    needed = max(capability, _TMA_CAPABILITY) if path == "tma" else capability
    if gpu.capability < needed:
        has, needs = ("{}.{}".format(*version) for version in (gpu.capability, needed))
        return f"{gpu.name} has compute capability {has}, and the {path} path of this op needs {needs}"
    return _why_descriptors_fault(gpu) if path == "tma" and gpu.capability >= _BLACKWELL else None


def _why_descriptors_fault(gpu: card.Card) -> str | None:
    """On Blackwell, the driver sets a wrong bit in the descriptor of a view with gaps that spans under 128 KiB."""
    fault = f"on {gpu.name} the CUDA driver's TMA descriptors can cause illegal accesses (triton-lang/triton#10442)"
    if _release(triton.__version__) < (3, 7):
        return f"{fault}, and Triton {triton.__version__} does not repair them"
    if (version := driver.version()) in _FAULTY_TMA_DRIVERS:
        return f"{fault}, and Triton does not repair those of a CUDA {version[0]}.{version[1]} driver"
    return None


def choose_path(op: Op, problem: Problem, forced: str | None, config: Config | None = None) -> str:
    """The forced path, which must be able to serve. By default wgmma, split-K or TMA where they suit, else pointers."""
    if forced == "wgmma" and (obstacle := wgmma.why_cannot_serve(problem)):
        raise ValueError(f"{op.name}: path='wgmma' cannot serve this call: {obstacle}; use path='pointer'")
    if forced not in (None, "tma"):
        return forced
    if forced is None and _suits_wgmma(op, problem, config):
        return "wgmma"
    if forced is None and suits_split_k(op, problem.m, problem.n, problem.k):
        return "split_k"
    operands = problem.operands
    obstacle = next(filter(None, itertools.starmap(tma.why_unreadable, operands.items())), None)
    if forced == "tma":
        if obstacle:
            raise ValueError(f"{op.name}: path='tma' cannot serve this call: {obstacle}; use path='pointer'")
        return forced
    # The CUDA driver documents descriptors only for lines that do not overlap.
    suits = "tma" in op.paths and not (obstacle or any(x.lines_overlap for x in operands.values()))
    return "tma" if suits and not why_unavailable("tma", problem.a.tensor.device) else "pointer"


def _suits_wgmma(op: Op, problem: Problem, config: Config | None) -> bool:
    if "wgmma" not in op.paths or why_not_wgmma(problem):
        return False
    index = problem.a.tensor.device.index
    return config is None or not wgmma_configs.why_invalid(config, problem.itemsize, card.gpu(index))


def why_not_wgmma(problem: Problem) -> str | None:
    """Why dispatch passes that path over, whatever the config."""
    overlaps = (f"the rows or columns of {name} overlap" for name, x in problem.operands.items() if x.lines_overlap)
    reason = why_unavailable("wgmma", problem.a.tensor.device) or wgmma.why_cannot_serve(problem)
    return reason or next(overlaps, None) or _why_not_staged(problem)


def _why_not_staged(problem: Problem) -> str | None:
    most = _MOST_THIN_STAGED_BYTES if min(problem.mean_rows, problem.n) <= _THIN_SIDE else _MOST_STAGED_BYTES
    needed = staged_bytes(problem)
    return f"a copy of its operands would take {needed} bytes, over {most}" if needed > most else None


def suits_split_k(op: Op, m: int, n: int, k: int) -> bool:
    tiles = ceil_div(m, _SPLIT_TILE) * ceil_div(n, _SPLIT_TILE)
    return "split_k" in op.paths and tiles <= _SPLIT_MOST_TILES and k >= _SPLIT_LEAST_K


@functools.cache
def _release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])
