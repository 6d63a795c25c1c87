"""The planner of a search. A first round shows how the kernel behaves, and the rest needs next to no outcome."""

import math
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from ..outcome import Kind
from ..properties.case import Case
from ..properties.edges import edges
from ..settings import Effort
from .configs import CONFIG, for_each_config, pinned, tuning_afresh, with_some_tuning
from .drawn_groups import EDGE, Drawn, cases_for_each_lead, costly_use, drawn_groups
from .extras import Extras, extras
from .fixed_sizes import first_groups, other_groups
from .leads import leads
from .observing import Observations, with_another_size
from .rounds import Brief, Group, Planner, Ran, Together
from .steering import Novelty, neighbours

AVOIDED = "cases inside a known fault"
_FIRST_ROUND, _MOST_FIRST_TRIES = 16, 300
_LEADS_OF_A_PART = 40  # of a round, that one process plans
_LEADS_AT_ONCE, _DRAWS_AHEAD = 160, 8  # so that a longer search takes no more memory
_MOST_TRIES = 10  # for each lead that is wanted
_EXTRAS_SPAN = 0.1, 0.6  # of a round: everyday cases come first, and what a pass needs before the rest


class Exploration:
    """`rounds` is the planner. If it `may_learn`, it stops once the kernel is seen to refuse most cases."""

    def __init__(self, brief: Brief, *, may_learn: bool, needs_an_example: bool = False) -> None:
        self._brief, self._settings = brief, brief.settings
        self._may_learn, self._needs_an_example = may_learn, needs_an_example
        efforts = (x for x in (brief.settings.effort.begins_as, brief.settings.effort) if x)
        self._efforts = [x.with_fewer_batches() if brief.space.op.by_intervals else x for x in efforts]
        self._leads: list[Case] = []
        self._compiled: list[Case] = []  # leads of the first rounds, which go on to have groups
        self._draws = self._configs_planned = 0
        self._reached: frozenset[str] = frozenset()
        self._costly: list[Case] = []
        self._share_planned, self._tuned = 0.0, False
        self._novelty, self._steered = Novelty(), 0  # how many finds may yet earn neighbours
        self.seen = Observations(brief.space)
        self.spare: list[Case] = []  # drawn cases that lead no group
        self.untried: dict[str, int] = {}
        self.must_learn = False
        self.owes = True  # a pass needs rounds that it has yet to plan

    @property
    def cases_to_plan(self) -> int:
        """About how many it has yet to ask for."""
        effort = self._efforts[-1]
        traits, wide = self.seen.traits(), effort.varied + effort.large.cases
        batched = (effort.batched + wide * traits.compiles_nothing) * traits.batches(self._brief)
        return max(round((1 - self._share_planned) * (effort.cases + batched)), 0)

    def rounds(self) -> Planner:
        if not self._brief.space.op.dims:
            yield from self._of_fixed_sizes()
            return
        yield from self._first_rounds()
        if self.must_learn:  # the whole plan is then still to come
            return
        if self.seen.bases:
            for effort in self._efforts:
                yield from self._stage(effort)
                self.owes = False
        self._share_planned, self.owes = 1, False

    def _of_fixed_sizes(self) -> Planner:
        """Only values and ways of calling can vary."""
        seen, self._share_planned = self.seen, 1
        for ran in (yield from self._run(first_groups(self._brief))):
            seen.add_lead(ran)
        if seen.bases:
            yield from self._run(other_groups(self._brief, seen.traits()))
        self.owes = False

    def _first_rounds(self) -> Planner:
        """Until the kernel has taken enough cases to say what it is like."""
        effort, seen = self._efforts[0], self.seen
        width = min(_FIRST_ROUND, effort.cases // 4)
        fewest = min(math.ceil(effort.cases / effort.group), _LEADS_AT_ONCE)
        for _ in range(0, min(_MOST_FIRST_TRIES, 5 * effort.cases), width):
            # No config is known yet, but an index does no harm where there is no tuner.
            chosen = [replace(x, config=at) for at, x in enumerate((yield from self._take(effort, width, fewest)))]
            others = (
                with_another_size(x, at, self._brief.space) if effort.group > 1 else () for at, x in enumerate(chosen)
            )
            groups = [
                Group((lead, *more), topic=EDGE, sampling=self._may_learn)
                for lead, more in zip(chosen, others, strict=True)
            ]
            for ran in (yield from self._run(groups)):
                seen.add_lead(ran)
                seen.add_other_size(ran)
                self._compiled += [ran[0].case] if effort.group > 1 and seen.took(ran) else []
            if self._may_learn and seen.mostly_refuses and (seen.example or not self._needs_an_example):
                self.must_learn = True
                return
            if seen.bases and not (self._may_learn and seen.seems_choosy):
                return

    def _stage(self, effort: Effort) -> Planner:
        brief, seen, whole = self._brief, self.seen, self._efforts[-1]
        traits, is_first = seen.traits(), effort is self._efforts[0]
        length = cases_for_each_lead(effort, traits)
        taken = 0 if effort.group > 1 or not is_first else seen.taken
        wanted = math.ceil((effort.cases - (0 if is_first else self._efforts[0].cases)) / length)
        self._leads, sure, self._compiled = self._compiled + self._leads, len(self._compiled), []
        on_top = [partial(extras, brief, effort, traits, needed=is_first, surveys=effort is whole)]
        tried, before = taken, self._share_planned
        self._novelty.is_first_round, self._steered = False, effort.steered
        while (taken < wanted or on_top) and tried < _MOST_TRIES * wanted:
            missing = max(wanted - taken, 0)
            sure = min(sure, missing)
            most = _LEADS_AT_ONCE * (1 if on_top else 3)
            number = min(sure + math.ceil((missing - sure) * seen.draws_for_each_taken), most)
            chosen = yield from self._take(effort, number, missing)
            # The first round is planned whole, since a pass needs the first group to reach each edge.
            parts = (
                [chosen]
                if on_top
                else [chosen[at : at + _LEADS_OF_A_PART] for at in range(0, len(chosen), _LEADS_OF_A_PART)]
            )
            plan = partial(
                drawn_groups, brief, effort, traits, spare=self.spare, reached=self._reached, is_first=bool(on_top)
            )
            made = yield Together((*(partial(plan, part) for part in parts), *on_top))
            more: Extras = made.pop() if on_top else Extras([], [], [], {})
            drawn = Drawn(*([x for part in made for x in part[field]] for field in range(len(Drawn._fields))))
            self.untried |= more.untried
            self._share_planned = before + min(taken + number, wanted) * length / whole.cases
            self._costly += more.costly + drawn.costly
            needed = is_first and bool(on_top)
            groups = drawn.led if needed else [replace(x, topic="", instead=None) for x in drawn.led]
            everything = _interleaved(groups, [*more.kinds, drawn.more * needed, self._for_new_configs()], more.fills)
            tunes = brief.checks_the_tuner and not traits.interpreted
            asked = with_some_tuning(everything, Random(f"{brief.seed} {tried}")) if tunes else everything
            results = dict(zip(map(id, everything), (yield from self._run(asked)), strict=True))
            for group in groups:
                seen.add_lead(results[id(group)])
            taken, tried = taken + sum(seen.took(results[id(group)]) for group in groups), tried + number
            yield from self._follow_ups(effort, everything, list(results.values()))
            traits, on_top, sure = replace(traits, configs=seen.configs), [], 0

    def _take(self, effort: Effort, number: int, in_all: int) -> Generator[Any, Any, list[Case]]:
        """So many leads. If they have to be drawn, so are those of the rounds to come, side by side."""
        if len(self._leads) < number:
            missing = max(number, in_all) - len(self._leads)
            sizes = [min(missing - at, _LEADS_AT_ONCE) for at in range(0, missing, _LEADS_AT_ONCE)][:_DRAWS_AHEAD]
            draws = (partial(leads, self._brief, effort.extent, x, at) for at, x in enumerate(sizes, self._draws))
            for drawn in (yield Together(tuple(draws))):
                self._leads, self.spare, self._draws = self._leads + drawn.cases, drawn.spare, self._draws + 1
                self.untried[AVOIDED] = self.untried.get(AVOIDED, 0) + drawn.avoided
        chosen, self._leads = self._leads[:number], self._leads[number:]
        return chosen

    def _run(self, groups: list[Group]) -> Generator[Any, Any, list[list[Ran]]]:
        results: list[list[Ran]] = (yield groups) if groups else []
        for case, outcome in (ran for each in results for ran in each):
            self.seen.add(case, outcome)
            self._novelty.add(case, outcome)
            self._reached |= edges(case) if outcome.kind is not Kind.REFUSAL else set()
        return results

    def _for_new_configs(self) -> list[Group]:
        seen, first, self._configs_planned = self.seen, self._configs_planned, self.seen.configs
        if seen.configs < 2 or seen.configs == first:
            return []
        return for_each_config(self._brief, seen.bases[0], range(first if first > 1 else 0, seen.configs))

    def _for_the_tuner(self) -> list[Group]:
        """Once the configs have been compiled side by side, since the tuner would take them one after another."""
        seen = self.seen
        if self._tuned or seen.interpreted or seen.configs < 2:
            return []
        self._tuned = True
        return tuning_afresh(self._brief, seen.bases[0])

    def _follow_ups(self, effort: Effort, groups: list[Group], results: list[list[Ran]]) -> Planner:
        """What only the outcomes of a round can call for."""
        seen, retried = self.seen, set[int]()
        while True:
            pairs = zip(groups, results, strict=True)
            groups = [x.instead for x, ran in pairs if x.instead and any(each.outcome.is_refusal for each in ran)]
            groups += [Group((case,)) for case in self._costly if costly_use(case) not in seen.costly_uses]
            groups += self._for_new_configs() or self._for_the_tuner()
            # Only other sizes, layouts or parameters lead to these.
            unreached = [] if any(x.topic == CONFIG for x in groups) else sorted(seen.unreached_configs - retried)
            if tuned := seen.leads_to_the_tuner:
                groups += [Group((pinned(tuned, x, seen.configs),), topic=CONFIG) for x in unreached]
            retried, self._costly = retried | {*unreached}, []
            self.untried["autotune configs that never ran on a case with an exact answer"] = len(seen.unreached_configs)
            if finds := self._novelty.take(self._steered):
                groups += yield partial(neighbours, self._brief, effort, seen.traits(), finds)
            self._steered = 0
            if not groups:
                return
            results = yield from self._run(groups)


def _interleaved(drawn: Sequence[Group], kinds: Iterable[list[Group]], fills: Iterable[list[Group]]) -> list[Group]:
    """So that a search that is cut short has still tried each kind."""
    first, last = _EXTRAS_SPAN
    places = [(min(at / len(drawn), last if x.topic else 1), x) for at, x in enumerate(drawn)]
    places += [(first + (last - first) * at / len(kind), x) for kind in kinds for at, x in enumerate(kind)]
    places += [(first + (1 - first) * at / len(kind), x) for kind in fills for at, x in enumerate(kind)]
    return [group for _, group in sorted(places, key=lambda pair: pair[0])]
