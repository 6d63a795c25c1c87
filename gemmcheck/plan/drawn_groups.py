"""From leads to groups: cases like each lead, some called in other ways, and a fill."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, cycle, islice, product
from random import Random
from typing import NamedTuple

from ..properties.case import Case
from ..properties.edges import edges
from ..properties.moves.relatives import alone, rival_of
from ..properties.moves.sizing import in_the_image_of
from ..properties.space import Space
from ..properties.values.families import EXACT
from ..settings import Effort, Large
from .call_variants import CallVariants
from .configs import pinned
from .fills.combinations import Combinations
from .fills.covering import Band, Like, band_of
from .fills.factors import levels
from .fills.fill import Fill
from .fills.picks import Elements
from .rounds import Brief, Group, Traits

_VARIANT_EVERY = 3
_TUNE_EVERY = 6  # under the interpreter, where that costs no compilation
_DONORS_OF_A_FILL, _LARGEST_DONOR = 12, 2**21
_COSTLY_TRIALS, _FEWER_LARGE = 2, 4
_SPARE_IN_BANDS = 3  # picks for each case, since a band has few sizes and many come twice
_CONFIGS_COMPARED = 16
# Where a size is banded, the fills take turns to reach one more band, which starts in one of these ranges.
_OTHER_BANDS = ((1, 16), (1025, 4096), (33, 64), (129, 256), (17, 32), (257, 1024), (65, 128), (4097, 16384))
EDGE, USE = "edge and layout", "use"


class Drawn(NamedTuple):
    led: list[Group]  # one for each lead
    more: list[Group]  # for the edges and uses that those leave out
    costly: list[Case]  # to run only if the first few of their kind have not cost a process


def costly_use(case: Case) -> str:
    """A failed capture, or a read of an unmapped page, ends the process even if it is no fault."""
    return case.calls if case.way.refusal else "fence" * bool(case.fence)


def cases_for_each_lead(effort: Effort, traits: Traits) -> int:
    """Where a new layout costs no compilation, more of them can be had."""
    return effort.group if traits.compiles_for_layouts else max(effort.group // 4, 1)


def drawn_groups(
    brief: Brief,
    effort: Effort,
    traits: Traits,
    leads: Sequence[Case],
    spare: Sequence[Case],
    reached: frozenset[str],
    is_first: bool,
) -> Drawn:
    """`reached` has the edges that earlier rounds have tried. Only a first round shows which uses are costly."""
    return _Planning(brief, effort, traits, leads, spare, reached, is_first).planned()


class _Planning:
    def __init__(
        self,
        brief: Brief,
        effort: Effort,
        traits: Traits,
        leads: Sequence[Case],
        spare: Sequence[Case],
        reached: frozenset[str],
        is_first: bool,
    ) -> None:
        self._brief, self._effort, self._traits, self._space = brief, effort, traits, brief.space
        self._leads, self._spare, self._reached = leads, spare, set(reached)
        settings, self._random = brief.settings, Random(f"{brief.seed} {leads[:1]}")
        variants = CallVariants(brief.space, self._random)
        self._variants = variants.available(
            brief.loaded, interpreted=traits.interpreted, contained=settings.is_contained
        )
        self._names, self._turns = cycle(self._variants), count(1)
        self._donors = [case for case in (*spare, *leads) if not case.empty] or [*traits.bases]
        self._families = cycle(brief.space.families)
        self._length = cases_for_each_lead(effort, traits)
        self._filled = traits.batches(brief) * effort.batched * self._length // effort.cases
        # Where nothing compiles they are wide fills. Elsewhere they keep to the leads' layouts, so fewer will do.
        large = effort.large.cases * self._length // (_FEWER_LARGE * effort.cases) * (not traits.compiles_nothing)
        self._large = Large(large, effort.large.elements)
        self._others = cycle(product(_OTHER_BANDS, sorted(traits.banded)))
        self._pairs, self._uses_of_configs = Combinations(), Counter[int]()
        self._costly: list[Case] = []
        self._trials, self._costly_trials = Counter[str](), _COSTLY_TRIALS * is_first

    def planned(self) -> Drawn:
        groups = [self._group(lead, place) for place, lead in enumerate(self._leads)]
        return Drawn(groups, [*self._for_the_other_edges(), *self._for_the_other_uses()], self._costly)

    def _group(self, lead: Case, place: int) -> Group:
        tunes = self._traits.interpreted and place % _TUNE_EVERY == 1
        lead = pinned(lead, None, 0) if tunes else self._with_a_config(lead)
        if lead.empty:
            return self._noted((lead,))
        if self._length == 1:
            name, case = self._in_turn(lead)
            return self._noted(with_its_warm_up(case, self._space), self._fill(lead), name)
        cases, use = [lead], ""
        for sibling in self._siblings(lead):
            name, case = self._in_turn(sibling)
            self._trials[costly_use(case)] += 1
            if costly_use(case) and self._trials[costly_use(case)] > self._costly_trials:
                self._costly.append(case)
            elif name or case.values not in EXACT or case.count > 1 or not self._filled:  # or the fill has its like
                cases += with_its_warm_up(case, self._space)
                use = use or name * (f"{USE}: {name}" not in self._reached)
        return self._noted(tuple(cases), self._fill(lead), use)

    def _with_a_config(self, lead: Case) -> Case:
        """Of those that have been used least, the one that makes the most new pairs with the lead's levels."""
        configs, uses = self._traits.configs, self._uses_of_configs
        if lead.config is not None or configs < 2:
            lead = pinned(lead, lead.config, configs)
        else:
            least, own = min(uses[x] for x in range(configs)), levels(lead)
            options = [x for x in range(configs) if uses[x] == least][:_CONFIGS_COMPARED]
            lead = pinned(lead, max(options, key=lambda x: self._pairs.new_pairs((*own, ("config", "", x)))), configs)
        if lead.config is not None:
            uses[lead.config] += 1
            self._pairs.add(levels(lead))
        return lead

    def _siblings(self, lead: Case) -> Iterator[Case]:
        """One in two takes the next family of values, and the rest keep their donor's."""
        seen = {lead}
        for turn in range(2 * (self._length - 1)):
            donor = self._random.choice(self._donors)
            donor = replace(donor, values=next(self._families)) if turn % 2 else donor
            case = in_the_image_of(lead, donor, self._space, self._traits.held | self._traits.banded)
            if case not in seen and not case.empty and case in self._space and case.fits and len(seen) < self._length:
                seen.add(case)
                yield case

    def _in_turn(self, case: Case) -> tuple[str, Case]:
        name = "" if next(self._turns) % _VARIANT_EVERY else next(self._names)
        variant = self._variant(name, case) if name else None
        return (name, variant) if variant else ("", case)

    def _variant(self, name: str, case: Case) -> Case | None:
        variant = self._variants[name](case)
        if variant == case or variant not in self._space or not variant.fits:
            return None
        # What a tuner remembers matters to the next call.
        return pinned(variant, None, 0) if variant.before and self._traits.interpreted else variant

    def _fill(self, lead: Case) -> Fill | None:
        if not self._filled or (lead.config is None and self._traits.configs > 1):
            return None
        small = [case for case in self._donors if case.elements <= _LARGEST_DONOR] or self._donors
        donors = tuple(self._random.sample(small, min(len(small), _DONORS_OF_A_FILL)))
        op, held, lead = self._space.op, self._traits.held, alone(lead)
        # Picks give every problem or block the same sizes, so there the donors make half of the cases.
        count = self._filled // (2 if "g" in op.dims and "groups" not in op.fields else 1)
        count *= _SPARE_IN_BANDS if self._traits.banded else 1
        picks = Like(count, self._effort.batched_elements, large := self._large, self._bands(lead))
        most, known = max(Fill.most, 2 * large.elements), self._brief.known
        return Fill(lead, donors, self._space, self._filled + large.cases, held, known, picks, not picks.bands, most)

    def _bands(self, lead: Case) -> tuple[tuple[str, tuple[Band, ...]], ...]:
        """The lead's own, and for one size a second. So a group costs two builds, and not one for each tile shape."""
        bands = {dim: [band_of(max(lead.extents(dim)))] for dim in sorted(self._traits.banded)}
        for (least, most), dim in islice(self._others, 1):
            sizes = {x: max(lead.extents(x)) for x in self._space.op.dims}
            most = max(min(most, Elements(self._space.op).most(dim, sizes, self._effort.batched_elements)), 1)
            bands[dim].append(band_of(self._random.randint(min(least, most), most)))
        return tuple((dim, tuple(own)) for dim, own in bands.items())

    def _noted(self, cases: tuple[Case, ...], fill: Fill | None = None, use: str = "") -> Group:
        """A pass needs the first group to reach each edge, and each use."""
        new = {edge for case in cases for edge in edges(case)} - self._reached
        use = use * (f"{USE}: {use}" not in self._reached)
        self._reached |= new | {f"{USE}: {use}"}
        instead = self._on_a_base(use) if use else None
        return Group(cases, fill, USE if use else EDGE * bool(new), instead)

    def _on_a_base(self, name: str) -> Group | None:
        bases = (pinned(base, 0, self._traits.configs) for base in self._traits.bases)
        variant = next(filter(None, (self._variant(name, base) for base in bases)), None)
        return Group(with_its_warm_up(variant, self._space), topic=USE) if variant else None

    def _for_the_other_edges(self) -> Iterator[Group]:
        pool = [(case, edges(case)) for case in self._spare]
        while pool and (best := max(pool, key=lambda pair: len(pair[1] - self._reached)))[1] - self._reached:
            yield self._noted((pinned(best[0], self._random.randrange(2**16), self._traits.configs),))

    def _for_the_other_uses(self) -> Iterator[Group]:
        unused = (name for name in self._variants if f"{USE}: {name}" not in self._reached)
        return filter(None, map(self._on_a_base, unused))


def with_its_warm_up(case: Case, space: Space) -> tuple[Case, ...]:
    """The first calls on a stream or for a graph only warm the kernel up, and their results are not seen."""
    return (rival_of(case, space), case) if case.way.on_gpu else (case,)
