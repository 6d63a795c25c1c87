"""The entry point of `skinny_mm`."""

import torch
from triton.runtime.errors import OutOfResources

from ..frame import dispatch, repeats
from ..frame.arguments import check_tensors, check_writable
from ..frame.call import check_keywords
from ..frame.card import card_of, current, gpu_of
from ..frame.config import Config
from ..frame.dispatch import Op
from ..frame.library import define, is_plain, mark_written, schema_keywords
from ..frame.overlap import check_apart
from ..frame.problem import Operand, Problem
from . import configs, cuda_path
from .triton_path import launch_triton

SKINNY_MM = Op("skinny_mm", paths=("cuda", "triton"), pdl=False)

_BF16 = (torch.bfloat16,)
_LAUNCHES = {"cuda": cuda_path.launch_cuda, "triton": launch_triton}


def skinny_mm(
    out: torch.Tensor,
    a: torch.Tensor,
    b: torch.Tensor,
    *,
    path: str | None = None,
    tuned: bool = False,
    config: Config | None = None,
    pdl: bool = False,
) -> torch.Tensor:
    """Write the product of `a [M, K]` and `b [K, N]` to `out [M, N]`, and return `out`. M is at most 16.

    All three are bf16. Sums are kept in fp32 and rounded once. `out` may have any strides and alignment, but
    must overlap neither itself nor an operand.

    The "cuda" path is CUDA C++, compiled by NVRTC at first use and kept in `gemmcheck-cubins/` under Triton's
    cache directory. It needs compute capability 9.0, and serves a row-major `a` and a column-major `b` (a
    transposed `nn.Linear` weight) at any K and N, if each starts on a 16-byte boundary and has its rows (for
    `b`, columns) a multiple of 16 bytes apart. The "triton" path serves every layout, and the interpreter.

    In a `Config`, `block_m` must be 16, `block_n` is the columns of `out` that a block computes, `block_k` its
    step along K, and `num_stages` the steps in flight; `group_m` has no effect. On the "cuda" path the
    `num_warps` compute warps share out each step, and each stage adds a loader warp; `block_n` is at most 128,
    and `block_k` at least 64 and 16 for each compute warp.

    Args:
        path: "cuda" or "triton". By default "cuda", wherever it can serve.
        tuned: Choose the tile by timing, the first time that a kind of call is seen, not by a rule.
        config: Use exactly this tile. It cannot be combined with `tuned=True`.
        pdl: Use programmatic dependent launch. The kernel may start while the stream's previous kernel runs,
            but waits for it before it reads or writes any tensor, and lets the next kernel start early in its
            turn. The launch is an ordinary one under the interpreter and before compute capability 9.0.

    Raises:
        ValueError: An argument is wrong, or the forced path cannot serve these operands.
        RuntimeError: A tensor needs a gradient. The op has no backward.
    """
    if is_plain(out, a, b):
        _multiply(out, a, b, path, tuned, config, pdl)
        mark_written((out,))
    else:
        _torch_op(out, a, b, **schema_keywords(SKINNY_MM, path, tuned, config, pdl, a=a, b=b, out=out))
    return out


def _multiply(
    out: torch.Tensor,
    a: torch.Tensor,
    b: torch.Tensor,
    path: str | None,
    tuned: bool,
    config: Config | None,
    pdl: bool,
) -> None:
    name = SKINNY_MM.name
    call = repeats.Call(name, (out, a, b), path, tuned, config, pdl)
    if repeat := call.recall():
        repeat(call.tensors)
        return

    # Check.
    _check_operands(out, a, b)
    check_apart(name, out, a=a, b=b)
    check_keywords(SKINNY_MM, path, tuned, config, pdl)
    if reason := why_unavailable(path or "triton", a.device):
        raise ValueError(f"{name}: {reason}; use another path or device")
    card = card_of(name, a)
    a, b = a.resolve_neg(), b.resolve_neg()  # a lazily negated view keeps the other sign in memory
    chosen = choose_path(a, b, path)
    if config is not None and (reason := configs.why_invalid(config, chosen, card)):
        raise ValueError(f"{name}: {config} is not valid: {reason}")

    # Return early.
    if a.numel() == 0 or b.numel() == 0:
        out.detach().zero_()
        return

    # Choose, and launch.
    launch = _LAUNCHES[chosen]
    with current(a.device):
        try:
            if tuned:
                config = configs.tuned_config(
                    name, _problem(a, b), chosen, card, pdl, lambda tile, to: launch(to, a, b, tile, card, pdl)
                )
            elif config is None:
                config = configs.fixed_config(name, _problem(a, b), chosen, card, pdl)
            if prepared := launch(out, a, b, config, card, pdl):
                call.remember([], [prepared], tuned)
        except OutOfResources as error:  # only the compiler knows the exact need
            raise ValueError(f"{name}: {config or 'a tile'} does not fit {card.name}: {error}") from error


def why_unavailable(path: str, device: str | torch.device) -> str | None:
    """Why this device or this installation cannot run a path on any arguments, or None if it can."""
    dispatch.check_path(SKINNY_MM, path)
    device = torch.device(device)
    if (reason := dispatch.why_unavailable(path, device)) or path == "triton":
        return reason
    return cuda_path.why_cannot_run(gpu_of(device))


def shipped_configs(path: str) -> tuple[Config, ...]:
    """Every config that a fixed or tuned call can choose on this path without a table."""
    dispatch.check_path(SKINNY_MM, path)
    return configs.SHIPPED


def choose_path(a: torch.Tensor, b: torch.Tensor, forced: str | None) -> str:
    """The forced path, which must be able to serve. By default CUDA C++ where it can, else Triton."""
    if forced == "triton":
        return forced
    obstacle = cuda_path.why_unreadable(a, b) if a.numel() and b.numel() else None
    if forced is None:
        return "triton" if obstacle or why_unavailable("cuda", a.device) else "cuda"
    if obstacle:
        raise ValueError(f"{SKINNY_MM.name}: path='cuda' cannot serve this call: {obstacle}; use path='triton'")
    return forced


def _check_operands(out: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> None:
    name = SKINNY_MM.name
    check_tensors(name, a=(a, "MK", _BF16), b=(b, "KN", _BF16), out=(out, "MN", _BF16))
    if a.shape[0] > configs.MOST_TOKENS:
        raise ValueError(
            f"{name}: a has shape {list(a.shape)}, so M={a.shape[0]}, but M should be at most "
            f"{configs.MOST_TOKENS}; use mm(a, b)"
        )
    if out.numel() != 0:
        check_writable(name, "out", out)


def _problem(a: torch.Tensor, b: torch.Tensor) -> Problem:
    return Problem(a=Operand.of(a), b=Operand.of(b), count=1, m=a.shape[0], n=b.shape[1], k=a.shape[1])


_torch_op = define(SKINNY_MM, "(Tensor(a!) out, Tensor a, Tensor b, *, {keywords}) -> ()", _multiply, _check_operands)
