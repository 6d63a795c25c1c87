"""The steps of a call, the same for every op: check, return early, choose a path and a config, launch."""

from collections.abc import Callable, Sequence

import torch
from triton.runtime.errors import OutOfResources

from ..cuda.prepared import Prepared
from ..wgmma import path as wgmma
from . import repeats
from .card import Card, card_of, current
from .config import Config
from .dispatch import Op, check_path, choose_path, why_not_wgmma, why_unavailable
from .fixed import fixed_config, why_invalid_on
from .problem import Problem
from .tuning import Out, tuned_config

# Enqueues an op's kernel on a problem that is not empty: launch(problem, path, config, card, out).
Launch = Callable[[Problem, str, Config, Card, torch.Tensor], None]


def run(
    op: Op,
    problem: Problem,
    launch: Launch,
    out: torch.Tensor,
    *,
    path: str | None,
    tuned: bool,
    config: Config | None,
    pdl: bool,
    call: repeats.Call | None,
) -> torch.Tensor:
    """Compute a problem whose tensors have been checked into `out`, and return that.

    `launch` is for Triton's paths. `call` is None if the problem holds a copy of an argument.
    """
    card = check_call(op, problem.a.tensor, path=path, tuned=tuned, config=config, pdl=pdl)
    if out.numel() == 0:
        return out
    if problem.k == 0 or problem.count == 0:
        out.detach().zero_()
        return out
    chosen = path_for(op, problem, path, config, card)

    def own(tile: Config, to: torch.Tensor) -> Prepared | None:
        if chosen == "wgmma":
            whole = wgmma.Member(problem, to, range(3 + len(problem.extras)))
            return wgmma.launch(problem, [whole], tile, card, pdl, problem.addresses(to))
        launch(problem, chosen, tile, card, to)
        return None

    if (prepared := configure_and_launch(op, problem, chosen, card, out, own, tuned, config)) and call:
        call.remember([] if call.tensors[0] is out else [out], [prepared], tuned)
    return out


def path_for(op: Op, problem: Problem, path: str | None, config: Config | None, card: Card) -> str:
    """The path that serves the call, which must take any config that is given."""
    chosen = choose_path(op, problem, path, config)
    if config is not None and (reason := why_invalid_on(chosen, config, problem.itemsize, card)):
        # It is valid on some path, and only wgmma's rules differ.
        raise ValueError(
            f"{op.name}: {config} is not valid on the {chosen} path: {reason}; "
            f"the wgmma path takes it, but not this call: {why_not_wgmma(problem)}"
        )
    return chosen


def check_call(op: Op, a: torch.Tensor, *, path: str | None, tuned: bool, config: Config | None, pdl: bool) -> Card:
    """Check that the keywords suit operands of the device and dtype of `a`, and find the card that will run them."""
    check_keywords(op, path, tuned, config, pdl)
    if reason := why_unavailable(path or "pointer", a.device, op.capability):
        raise ValueError(f"{op.name}: {reason}; use another path or device")
    card = card_of(op.name, a)
    _check_config(op, [path] if path else op.paths, config, a.itemsize, card)
    return card


def _check_config(op: Op, paths: Sequence[str], config: Config | None, itemsize: int, card: Card) -> None:
    """It must be valid on one of the paths. Each reason is given once, with the first path that has it."""
    if config is not None and all(reasons := [why_invalid_on(path, config, itemsize, card) for path in paths]):
        each = (f"on the {paths[reasons.index(reason)]} path: {reason}" for reason in dict.fromkeys(reasons))
        raise ValueError(f"{op.name}: {config} is not valid {'; nor '.join(each)}")


def configure_and_launch(
    op: Op,
    problem: Problem,
    path: str,
    card: Card,
    out: Out,
    launch: Callable[[Config, Out], Prepared | None],
    tuned: bool,
    config: Config | None,
) -> Prepared | None:
    """Call `launch(config, out)` on the operands' device, with the config that the keywords ask for."""
    with current(problem.a.tensor.device):
        try:
            if tuned:
                config = tuned_config(op.name, problem, path, card, out, launch)
            elif config is None:
                config = fixed_config(op.name, problem, path, card)
            return launch(config, out)
        except OutOfResources as error:  # only the compiler knows the exact need
            raise ValueError(f"{op.name}: {config or 'a tile'} does not fit {card.name}: {error}") from error


def check_keywords(op: Op, path: object, tuned: object, config: object, pdl: object) -> None:
    if path is not None:
        check_path(op, path)
    for name, switch in ("tuned", tuned), ("pdl", pdl):
        if not isinstance(switch, bool):
            raise ValueError(f"{op.name}: {name} is {switch!r}, but should be True or False")
    if config is not None and not isinstance(config, Config):
        raise ValueError(f"{op.name}: config is {config!r}, but should be a gemmcheck.impl.Config or None")
    if tuned and config is not None:
        raise ValueError(f"{op.name}: tuned=True and config={config} both choose the tile; pass only one")
