"""The cases of a function whose sizes are all given, as in KernelBench. Values do the work there."""

from collections.abc import Iterator
from itertools import count, cycle, islice
from random import Random

from ..properties.case import Case
from ..properties.moves.sizing import plainest
from ..properties.values.families import EXACT
from .call_variants import CallVariants
from .configs import CONFIG, pinned
from .drawn_groups import USE, with_its_warm_up
from .leads import draw
from .rounds import Brief, Group, Traits
from .targeted.freezing import for_each_frozen_set

_VALUES = "family of values"
_FIRST, _FEWEST = 2, 24
_ELEMENTS_FOR_EACH_CASE = 2**22  # of a profile's, that a case may have before there are fewer
_MOST_REPEATS = 8


def first_groups(brief: Brief) -> list[Group]:
    """They show whether it has an autotuner."""
    return [Group((case.changed(config=at),), topic=_VALUES) for at, case in enumerate(islice(_cases(brief), _FIRST))]


def other_groups(brief: Brief, traits: Traits) -> list[Group]:
    base, settings = traits.bases[0], brief.settings
    cases = settings.effort.cases
    wanted = max(min(cases, cases * _ELEMENTS_FOR_EACH_CASE // (4 * base.elements)), _FEWEST)
    each = islice(enumerate(_cases(brief)), _FIRST, wanted)
    groups = [Group((pinned(case, at, traits.configs),), topic=_VALUES * (at < _FEWEST)) for at, case in each]
    configs = range(traits.configs if traits.configs > 1 else 0)
    groups += [Group((pinned(base, at, traits.configs),), topic=CONFIG) for at in configs[wanted:]]
    variants = CallVariants(brief.space, Random(brief.seed)).available(
        brief.loaded, interpreted=traits.interpreted, contained=settings.is_contained
    )
    used = (variant(base) for name, variant in variants.items() if name != "frozen")
    for case in dict.fromkeys(x.changed(repeats=min(x.repeats, _MOST_REPEATS)) for x in used):
        if case != base and case in brief.space and case.fits:
            groups.append(Group(with_its_warm_up(case, brief.space), topic=USE))
    return groups + for_each_frozen_set(brief, traits)


def _cases(brief: Brief) -> Iterator[Case]:
    """The exact families come twice as often, and the sparse one more still. The first few have plain layouts."""
    space = brief.space
    exact = [name for name in space.families if name in EXACT and name != "ones"]
    families = [*map(space.family, ("signs", "integers") * 2), *space.families, *exact]
    seeds = {name: count(brief.settings.seed) for name in families}
    drawn = draw(space, brief.dtype, brief.settings.effort.extent, brief.seed)
    for at, (name, case) in enumerate(zip(cycle(families), drawn, strict=False)):
        case = plainest(case, space) if at < _FIRST else case
        if (seed := next(seeds[name])) == brief.settings.seed or name != "ones":
            yield case.changed(values=name, seed=seed, calls="once")
