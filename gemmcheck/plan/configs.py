"""Cases for an autotuner: exact ones for each config, and a few that tune afresh."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from ..properties.case import Case
from ..properties.relatives import alone
from ..properties.sizing import as_in_a_model, plainest, sized, with_live_rows
from .call_variants import CallVariants
from .rounds import Brief, Group

CONFIG = "autotune config"
_REMEMBERING = ("refilled", "neighbour", "across an edge")


def pinned(case: Case, index: int | None, configs: int) -> Case:
    """With its earlier calls too. Of several autotuners the largest counts, and an index wraps around in the others."""
    config = None if index is None or configs < 2 else index % configs
    if config == case.config:
        return case
    return replace(case, config=config, before=tuple(replace(call, config=config) for call in case.before))


def for_each_config(brief: Brief, base: Case, configs: range) -> list[Group]:
    cases = list(_of_several_tiles(brief, base))
    return [Group((replace(case, config=config),), topic=CONFIG) for config in configs for case in cases]


def tuning_afresh(brief: Brief, base: Case) -> list[Group]:
    """Such a call compiles every config, so it has the sizes that those have been compiled for."""
    cases = list(_of_several_tiles(brief, base))
    variants = CallVariants(brief.space, Random(brief.seed)).available(brief.loaded, interpreted=False, contained=False)
    cases += [variants[name](case) for case in cases[-1:] for name in _REMEMBERING]
    return [Group((case,), topic=CONFIG) for case in cases if case in brief.space and case.fits]


def _of_several_tiles(brief: Brief, base: Case) -> Iterator[Case]:
    """Along each dimension: with tails, and with none."""
    space, base = brief.space, replace(alone(base), values="integers", config=None)
    for lay_out, size in ((plainest, 273 if brief.settings.device == "cuda" else 145), (as_in_a_model, 256)):
        case = sized(lay_out(base, space), dict.fromkeys("mnk", size) | {"g": 2, "batch": 1}, space)
        if usable := next((x for x in (with_live_rows(case), case) if x in space and x.fits), None):
            yield usable
