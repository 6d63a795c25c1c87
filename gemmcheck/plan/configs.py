"""Cases for an autotuner: exact ones for each config, and a few that tune afresh."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from random import Random

from ..properties.case import Case
from ..properties.limits import MANY_CALLS
from ..properties.moves.relatives import alone
from ..properties.moves.sizing import as_in_a_model, plainest, sized, with_live_rows
from .call_variants import CallVariants
from .fills.factors import specialisation
from .rounds import Brief, Group, Traits

CONFIG = "autotune config"
_TUNE_EVERY = 5
_REMEMBERING = ("refilled", "neighbour", "across an edge")


def pinned(case: Case, index: int | None, configs: int) -> Case:
    """With its earlier calls too. Of several autotuners the largest counts, and an index wraps around in the others."""
    config = None if index is None or configs < 2 else index % configs
    if config == case.config:
        return case
    return replace(case, config=config, before=tuple(replace(call, config=config) for call in case.before))


class Compilations:
    """Gives a case a config that has been compiled for its like, if there is one."""

    def __init__(self, brief: Brief, traits: Traits, random: Random) -> None:
        self._traits, self._random = traits, random
        self._configs: dict[object, list[int]] = {}
        for case in _of_several_tiles(brief, traits.bases[0]):
            self._configs[self._key(case)] = [*range(traits.configs)]
        self.add(traits.bases)

    def add(self, cases: Iterable[Case]) -> None:
        for case in cases:
            self._configs.setdefault(self._key(case), []).extend([] if case.config is None else [case.config])

    def pinned(self, case: Case) -> Case:
        own = [] if self._traits.interpreted else self._configs.setdefault(self._key(case), [])
        own += [] if own else [self._random.randrange(2**16)]
        return pinned(case, self._random.choice(own), self._traits.configs)

    def _key(self, case: Case) -> object:
        held = (tuple(case.extents(dim)) for dim in sorted(self._traits.held))
        return specialisation(case, in_bytes=False), *held


def for_races(brief: Brief, traits: Traits, repeats: int) -> list[Group]:
    """Calls of several tiles, with tails and without, made so often that a rare race shows, in each config."""
    base, configs = traits.bases[0], range(max(traits.configs, 1))
    held = {dim: max(base.extents(dim)) for dim in traits.held} if traits.configs < 2 else {}
    each = max(repeats // len(configs), repeats // 2)
    cases = (pinned(case, at, traits.configs) for case in _of_several_tiles(brief, base, held) for at in configs)
    return [Group((case.changed(values=brief.space.family("signs"), repeats=each),)) for case in cases]


def for_each_config(brief: Brief, base: Case, configs: range) -> list[Group]:
    """With whatever the calls that tune afresh will need, since a tuner would compile its configs one by one."""
    cases = list(_of_several_tiles(brief, base))
    calls = [alone(x) for group in tuning_afresh(brief, base) for case in group.cases for x in (case, *case.before)]
    compiled = {(x.dtype, specialisation(x)) for x in cases} if brief.settings.device == "cuda" else None
    others = {(x.dtype, specialisation(x)): x for x in calls}
    cases += [x for key, x in others.items() if compiled and key not in compiled and x.dtype == base.dtype]
    return [Group((replace(case, config=config),), topic=CONFIG) for config in configs for case in cases]


def tuning_afresh(brief: Brief, base: Case) -> list[Group]:
    """Such a call compiles every config that `for_each_config` has not."""
    cases = list(_of_several_tiles(brief, base))
    variants = CallVariants(brief.space, Random(brief.seed)).available(brief.loaded, interpreted=False, contained=False)
    cases += [variants[name](case) for case in cases[-1:] for name in _REMEMBERING]
    return [Group((case,), topic=CONFIG) for case in cases if case in brief.space and case.fits]


def with_some_tuning(groups: Sequence[Group], random: Random) -> list[Group]:
    """A share of them are left to the tuner. Their fills stay pinned, and so does what each config must have."""

    def left_to_the_tuner(group: Group) -> Group:
        is_for_a_config = group.topic == CONFIG or any(case.count > MANY_CALLS for case in group.cases)
        return group if is_for_a_config else replace(group, cases=tuple(pinned(x, None, 0) for x in group.cases))

    return [group if random.randrange(_TUNE_EVERY) else left_to_the_tuner(group) for group in groups]


def _of_several_tiles(brief: Brief, base: Case, held: dict[str, int] | None = None) -> Iterator[Case]:
    """Along each dimension but those that are held: with tails, and with none."""
    space, base = brief.space, replace(alone(base), values=brief.space.family("integers"), config=None)
    for lay_out, size in ((plainest, 273 if brief.settings.device == "cuda" else 145), (as_in_a_model, 256)):
        case = sized(lay_out(base, space), dict.fromkeys("mnk", size) | {"g": 2, "batch": 1} | (held or {}), space)
        if usable := next((x for x in (with_live_rows(case), case) if x in space and x.fits), None):
            yield usable
