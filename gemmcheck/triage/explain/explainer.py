"""Find the condition of a fault: fit one to the cases tried, test it on fresh cases on both sides, and fit again."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, zip_longest
from random import Random

from ...outcome import Outcome
from ...properties.case import Case
from ...properties.moves.relatives import followed
from ...properties.space import Space, uses
from ...properties.values.families import NON_FINITE, SIMPLE
from ..condition import HISTORY, INTERMITTENT, Clause, Condition
from .candidates import NAMES, Candidates
from .coincidence import Coincidence
from .fitting import fit_what_is_needed
from .hiding import Hiding
from .larger import Larger
from .luck import in_family
from .needs import gradients_needed, uses_needed, values_needed
from .tried import Prober, Thrift, Tried
from .variations import Variations, words_in

_MOST_REVIEWS, _MOST_TRIES = 6, 12
_LONG = 2**14
_LEAST_STEP, _MOST_STEPS = 16, 3  # along K, that are tried for a loss of precision
_FROM_THE_RUN = 150  # cases on each side
_FEW_MISSED = 3  # failures outside a condition: too few to tell whether it is too narrow, or they are another's
_ORDER = ("g", "batch", "t", "e", "l", "topk", "ep", "m", "group", "h", "i", "r", "n", "k")


class Explainer:
    """`condition` is the best so far. `donors` are drawn cases."""

    def __init__(
        self, case: Case, outcome: Outcome, space: Space, prober: Prober, donors: Sequence[Case], thrift: Thrift
    ) -> None:
        self._case, self._space, self._prober, self._thrift = case, space, prober, thrift
        self._random, self._uses = Random(repr(case)), tuple(uses_needed(case, outcome.configs))
        configs = outcome.configs * (case.config is not None)
        self._vary = Variations(space, donors or [case], configs, self._random)
        # The sizes of a far case only serve to reach so far. Those that show a loss of precision are a matter of luck.
        self._learns = case.reach < 2**31 and (case.values in SIMPLE or not outcome.accepted_by)
        self._tried = Tried(case, outcome.kind, space, prober, thrift)
        self.hiding = Hiding(self._tried, outcome.kind, learns=self._learns)
        self._larger = Larger(self._tried, self._vary)
        self._coincidence = Coincidence(self._tried, self._vary)
        self._stands_alone = False
        self._first_step = 0  # of K, if a loss of precision is known to need more
        self._formulas: list[str] = []
        self._fitted = Condition()
        self._gradients: list[Clause] = []

    @property
    def condition(self) -> Condition:
        passing = self._larger.passing_families(self._fitted)
        values = [values_needed(self._space.op, self._tried.families, passing)] * (self._case.values not in SIMPLE)
        clauses = (*self._fitted.clauses, *self._uses, *self._gradients, *values)
        return Condition(clauses, tuple(self._free()), self._prober.has_time)

    def start_from(self, failed: Sequence[Case], passed: Sequence[Case]) -> None:
        """Some of the run's cases, unless values may have had a say in them."""
        if self._learns and not (self._tried.by_luck or self._uses) and self._case.values in SIMPLE:
            for side, cases in ((True, failed), (False, passed)):
                plain = [x for x in cases if not (x.before or uses(x) or self.hiding.values_may_hide(x))]
                self._tried.note(dict.fromkeys(plain[:: len(plain) // _FROM_THE_RUN + 1], side))

    def learn(self, tried: Mapping[Case, bool]) -> None:
        """`tried` says of the cases of shrinking whether each failed."""
        case, vary = self._case, self._vary
        if case.values not in SIMPLE:
            others = [name for name in self._space.families if name not in (*SIMPLE, case.values)]
            shown = self._prober.fails([in_family(case, name) for name in others])
            self._tried.families += [name for name, failed in zip(others, shown, strict=True) if failed]
        if case.spec.backward and case.reach < 2**31:
            self._gradients = gradients_needed(case, self._tried)
        if not self._learns:
            if case.reach < 2**31:
                self._try(self._tried.fresh(vary.each(case, "dtype")))
                self._first_step = self._a_step_that_loses_nothing()
                self._fit()
                self._larger.try_each_family(self._fitted)
            return
        like = {x: failed for x, failed in tried.items() if self._tried.as_a_trial(x) == x or (failed and not uses(x))}
        self._tried.note({x: failed for x, failed in like.items() if failed or not (self._tried.by_luck or x.empty)})
        self._try_each_part(case)
        self._try_everyday_cases()
        self._test()
        self._larger.try_each_family(self._fitted)

    def review(self, failed: Sequence[Case], passed: Sequence[Case]) -> None:
        """Make it agree with the run's cases. Those that `failed` did so in this way, by no other fault."""
        if self._case.values not in SIMPLE:
            more = (x.values for x in failed if x.values not in SIMPLE and self._fitted.holds(x))
            self._tried.families = list(dict.fromkeys([*self._tried.families, *more]))
            self._larger.try_each_family(self._fitted)
        if self.condition.needs & {HISTORY, INTERMITTENT}:
            return
        if not self._learns:
            if self._first_step and any(max(x.extents("k"), default=0) <= self._first_step for x in failed):
                self._first_step = 0
                self._fit()
            inside = [x for x in passed if self._tried.by_luck and self.condition.holds(x)]
            self.hiding.not_hidden(inside * (len(inside) <= self._thrift.width), self._fitted)
            return
        needs = Condition(self.condition.clauses[len(self._fitted.clauses) :])
        failed = [x for x in failed if needs.holds(x) and x == self._tried.as_a_trial(x, keep_values=True)]
        failed = [x for x in failed if x.values in SIMPLE or self._case.values not in SIMPLE]
        passed = [x for x in passed if needs.holds(x)]
        self._tried.note(dict.fromkeys(failed[:: len(failed) // 40 + 1], True))
        self.start_from(failed, passed)
        if self._prober.is_anothers(self._case) and not self._stands_alone:
            # Its shrunk case has turned out to fail for a second reason too, and so may those that it was fitted to.
            self._stands_alone = True
            self._test()
        for _ in range(_MOST_REVIEWS):
            before, holds = self._fitted, self._fitted.holds
            missed = [x for x in failed if x not in self._tried.fails and not holds(x)]
            inside = [x for x in passed if x not in self._tried.fails and holds(x) and not self.hiding.hid_it(x)]
            self._tried.note(dict.fromkeys(missed[:: len(missed) // 40 + 1], True))
            self._note_passes(self.hiding.not_hidden(sorted(inside, key=lambda x: x.elements), self._fitted))
            if self._fit() or self._fitted != before:
                self._test()
            elif not (missed or inside) or not self._prober.has_time:
                return

    def widen_to(self, failed: Case) -> bool:
        """Whether another choice of clauses covers this failure too, and passes its tests."""
        if not self._learns or self._uses or self._case.values not in SIMPLE or uses(failed) or failed.before:
            return False
        trial = self._tried.as_a_trial(failed)
        if trial == failed:
            self._tried.note({trial: True})
        elif self._tried.is_affordable(trial):
            self._try([trial])
        if self._tried.fails.get(trial) and self._fit():
            self._test()
        return self.condition.holds(failed)

    def enlarged(self) -> Case:
        """A case of the condition with enough wrong elements to show a pattern."""
        case = self._case
        for dim in (
            x
            for x in (*self._space.op.sides, "group")
            if x in self._vary.sizes and self._space.op.grouping.extent_of(x) == x
        ):
            own, step = max(case.extents(dim), default=0), self._space.multiple(dim)
            with suppress(ValueError):  # the op has no such size
                larger = (self._vary.with_size(case, dim, size) for size in range(own + 6 * step, own, -step))
                case = next((x for x in larger if self._fitted.holds(x) and x in self._space), case)
        return followed(
            self._case, replace(case, values=self._space.family("signs")) if case.values == "ones" else case
        )

    def _test(self) -> None:
        """Until it has passed some rounds unchanged."""
        clean, _ = 0, self._fit()
        for _ in range(self._thrift.rounds):
            if clean >= self._thrift.clean_rounds or not self._prober.has_time:
                return
            width, clauses = self._thrift.width, self._fitted.clauses
            sweeps = _in_turn([self._sweep(clause.formula) for clause in clauses])
            beside = _in_turn([self._at_the_edge(at) for at in range(len(clauses))])
            edges = [*islice(self._tried.fresh(sweeps), 3 * width // 8)]
            edges += islice(self._tried.fresh(beside), max(3 * width // 8, len(clauses)))
            edges += islice(self._tried.fresh(self._near_the_missed()), width // 4)
            edges += self._tried.fresh(self._coincidence.trials(self._fitted))
            inside = islice(self._tried.fresh(self._inside()), max(width - len(edges), width // 3))
            self._try([*edges, *inside, *self._tried.fresh(self._in_each_layout())])
            in_doubt = 0 < len(self._missed()) <= _FEW_MISSED * bool(self._thrift.one_by_one)
            clean = 0 if self._fit() or in_doubt else clean + 1

    def _a_step_that_loses_nothing(self) -> int:
        """Or 0. Where sums are rounded between steps along K, the shrunk case has not long begun its second."""
        case, vary = self._case, self._vary
        k = max(case.extents("k"), default=0) if "k" in vary.sizes else 0
        steps = {k - self._space.multiple("k"), *(2**power for power in range(k.bit_length()))}
        for step in sorted((x for x in steps if 0 < x < k and x % _LEAST_STEP == 0), reverse=True)[:_MOST_STEPS]:
            shorter = (vary.with_size(x, "k", step) for x in (case, *self._larger.grown(Condition())))
            with suppress(ValueError):  # the op has no such size
                self._try(trials := [*self._tried.fresh(shorter)])
                if trials[1:] and all(self._tried.fails[x] is False for x in trials):
                    return step
        return 0

    def _fit(self) -> bool:
        """Returns whether the condition has changed."""
        table, former = self._tried.table, self._formulas
        longest = max(case.longest_sum for case, failed in self._tried.fails.items() if failed)
        own = {
            x: failed for x, failed in self._tried.fails.items() if x == self._case or not self._prober.is_anothers(x)
        }
        # One wrong term may not show in a very long sum.
        doubtful = range(max(_LONG, 8 * self._case.longest_sum), (longest + 1) * self._tried.by_luck)
        failed = [case for case in own if own[case]]
        passed = [case for case in own if own[case] is False and case.longest_sum not in doubtful]
        passed = [case for case in passed if not self.hiding.repeats_hid_it(case)]
        candidates = Candidates(table, self._case, self._space, sum(map(table.rows_of.__getitem__, failed)))
        sure = f"k > {self._first_step}"
        usable = [x for x in candidates if self._learns or x.formula.startswith("dtype") or x.formula == sure]
        self._coincidence.look_for(self._fitted)
        # Where a NaN lies is chance.
        best = fit_what_is_needed if self._case.values in NON_FINITE else self._coincidence.fit
        chosen = best(table, usable, table.rows_of[self._case], table.bits_of(failed), table.bits_of(passed), former)
        self._formulas = [x.formula for x in chosen]
        self._fitted = Condition(tuple(sorted((x.clause() for x in chosen), key=lambda x: _place_of(x.formula))))
        return {*self._formulas} != {*former}

    def _try(self, cases: Iterable[Case]) -> None:
        self._tried.note(self._tried.verdicts(cases))
        self.hiding.try_without_repeats(self._fitted)

    def _try_everyday_cases(self) -> None:
        """Where a kernel is made for round sizes alone, no one change leads from the shrunk case to a pass."""
        if False in self._tried.fails.values():
            return
        self._try(everyday := [*self._tried.fresh(self._vary.everyday(self._case))])
        for passed in [x for x in everyday if self._tried.fails[x] is False][:1]:
            self._try(self._tried.fresh(self._vary.from_another(passed, part, self._case) for part in self._vary.parts))
            self._try_each_part(passed)

    def _try_each_part(self, case: Case) -> None:
        vary = self._vary
        counts = {part: self._thrift.one_by_one * (6 if part == "config" else 1) for part in vary.parts}
        counts["dtype"] = len(self._space.dtypes)
        self._try(chain(*(islice(self._tried.fresh(vary.each(case, part)), most) for part, most in counts.items())))

    def _note_passes(self, passed: list[Case]) -> None:
        """Of the run, inside the condition."""
        sure = not self._tried.by_luck or (self._case.values in SIMPLE and self._prober.has_time)
        self._tried.note({x: False if sure and x.alpha else None for x in passed})
        # What sets each apart from the shrunk case shows where only one part is changed.
        for other in passed[: self._thrift.width // 16]:
            self._try(self._tried.fresh(self._vary.from_another(self._case, part, other) for part in self._vary.parts))

    def _in_each_layout(self) -> Iterator[Case]:
        """Of each operand that the condition names, on a case with room for every stride to count.

        The shrunk one has sizes and tails of 1. Where failures are costly, only those are tried that should pass.
        """
        if named := [x for x in self._vary.parts_in(self._fitted.formula) if x in self._vary.operands]:
            roomy = self.enlarged()
            each = (x for operand in named for x in self._vary.each(roomy, operand))
            yield from (x for x in each if self._thrift.one_by_one or not self._fitted.holds(x))

    def _parents(self) -> list[Case]:
        inside = [
            x
            for x, failed in self._tried.fails.items()
            if failed and self._fitted.holds(x) and self._tried.is_telling(x)
        ]
        return inside or [self._case]

    def _missed(self) -> list[Case]:
        outside = (x for x, failed in self._tried.fails.items() if failed and not self._fitted.holds(x))
        return [case for case in outside if self._tried.is_telling(case)]

    def _near_the_missed(self) -> Iterator[Case]:
        """While they are few."""
        missed, random = self._missed(), self._random
        for case in (missed * self._thrift.width)[: self._thrift.width] if len(missed) <= 4 * _FEW_MISSED else ():
            case = self._vary.from_another(case, "dtype", self._case)
            yield from (case, self._vary.at_random(case, random.choice(self._vary.parts)))

    def _inside(self) -> Iterator[Case]:
        """Each is a failing case with as many of its parts changed as leave it inside the condition."""
        random, parts, parents = self._random, self._vary.parts, self._parents()
        for _ in range(3 * self._thrift.width):
            case = random.choice(parents)
            anywhere = (self._vary.with_any_sizes(case) for _ in range(_MOST_TRIES * (random.random() < 0.4)))
            case = next((x for x in anywhere if self._fitted.holds(x) and self._tried.is_telling(x)), case)
            every = [*random.sample(parts, len(parts)), *random.sample(self._vary.sizes, len(self._vary.sizes))]
            for part in every[: random.choice((1, 2, None, None))]:
                others = (self._vary.at_random(case, part) for _ in range(4))
                case = next((x for x in others if self._fitted.holds(x) and self._tried.is_telling(x)), case)
            yield case

    def _at_the_edge(self, at: int) -> Iterator[Case]:
        """Cases that meet every clause but one; and where a size decides that, the last that meet them all."""
        clauses, vary, holds = self._fitted.clauses, self._vary, self._fitted.holds
        rest, parts = Condition(clauses[:at] + clauses[at + 1 :]), vary.parts_in(clauses[at].formula)
        sizes = [part for part in parts if part in vary.sizes]
        for turn, case in enumerate(self._inside() if parts else ()):
            if sizes and turn % 3:
                dim = self._random.choice(sizes)
                edge = self._random.choice([*self._edges(case, dim, holds)] or [1])
                yield from filter(rest.holds, [vary.with_size(case, dim, size) for size in (edge, edge + 1)])
            else:
                others = (vary.at_random(case, self._random.choice(parts)) for _ in range(_MOST_TRIES))
                yield from islice((x for x in others if rest.holds(x) and not holds(x)), 1)

    def _sweep(self, formula: str) -> Iterator[Case]:
        """Each part that a clause speaks of, on both sides of where the condition stops holding."""
        vary, holds = self._vary, self._fitted.holds
        rest = Condition(tuple(x for x in self._fitted.clauses if x.formula != formula))
        numbers = [int(x) for x in re.findall(r"\b\d+\b", formula)][::-1]
        parents = self._parents()
        first = min(parents, key=lambda x: x.elements) if self._prober.is_anothers(self._case) else self._case
        for parent in dict.fromkeys((first, self._random.choice(parents))):
            each = []
            for part in vary.parts_in(formula):
                near = [*self._edges(parent, part, holds), *numbers] if part in vary.sizes else []
                each.append(
                    filter(rest.holds, chain(vary.halfway(parent, part, formula), vary.each(parent, part, near)))
                )
            yield from islice(_in_turn(each), None if parent == first else 4)

    def _edges(self, case: Case, dim: str, holds: Callable[[Case], bool]) -> Iterator[int]:
        """Sizes after which the condition starts or stops holding: one on each side of the case's own."""
        own = max(case.extents(dim), default=0)
        with suppress(ValueError):  # the op has no such size
            for sign in (1, -1):
                sizes = (max(own + sign * 2**power, 1) for power in range(18))
                near, far = own, next((x for x in sizes if not holds(self._vary.with_size(case, dim, x))), own)
                while abs(far - near) > 1:
                    middle = (near + far) // 2
                    near, far = (middle, far) if holds(self._vary.with_size(case, dim, middle)) else (near, middle)
                yield from [min(near, far)] * (near != far)

    def _free(self) -> Iterator[str]:
        """What no clause speaks of, and has failed in each of its forms."""
        vary, spoken = self._vary, words_in(self._fitted.formula)
        failed = [case for case, failed in self._tried.fails.items() if failed and self._fitted.holds(case)]
        for name in (
            x for x in vary.choices if x not in spoken and not (x == "block_size" and "block_" in self._fitted.formula)
        ):
            if {*vary.options(name, self._case.dtype)} <= {getattr(case, name) for case in failed}:
                yield NAMES.get(name, name).removeprefix("the ")
        kinds = {(x.argument, kind) for case in failed for x in case.operands for kind in case.layout_kinds(x)}
        usual = {"transposed", "padded", "stepped", "misaligned"}
        wanted = {(x.argument, kind) for x in self._space.op.operands for kind in self._space.layouts(x) & usual}
        if wanted and wanted <= kinds and not spoken & {*vary.operands}:
            yield "layout"


def _in_turn(each: Iterable[Iterable[Case]]) -> Iterator[Case]:
    return (case for turn in zip_longest(*each) for case in turn if case)


def _place_of(formula: str) -> tuple[int, bool, bool, str]:
    """Sizes come first, and a size's bounds before its remainders."""
    word = re.split(r"\W", formula)[0]
    return _ORDER.index(word) if word in _ORDER else len(_ORDER), "%" in formula, "<" in formula, formula
