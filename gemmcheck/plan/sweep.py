"""Exact cases for each config of an autotuner, a few configs at a time."""

from collections.abc import Iterator
from dataclasses import replace

from ..outcome import Kind, Outcome
from ..properties.case import Case
from ..properties.relatives import alone
from ..properties.sizing import as_in_a_model, plainest, sized, with_a_product, with_live_rows
from ..properties.space import Space

_CONFIGS_A_TURN = 3
_MOST_WORK_ON_A_CPU = 128  # of a case that is repeated for each config


class Sweep:
    """It must `learn` from each case of the row, its own too, before the next is taken.

    Of several autotuners it follows the one with most configs. An index wraps around in the others.
    """

    def __init__(self, space: Space, *, on_gpu: bool) -> None:
        self._space, self._on_gpu = space, on_gpu
        self.configs = self._swept = 0
        self._unreached: set[int] = set()  # swept, but by cases that did not lead to the autotuner
        self._tuned: Case | None = None  # the latest that did
        self._reached = False  # by the last case, or that case failed

    def learn(self, case: Case, outcome: Outcome) -> None:
        if outcome.configs > self.configs:
            self.configs, self._unreached, self._tuned = outcome.configs, set(range(self._swept)), None
        led_there = outcome.configs == self.configs
        cheap = not (case.sampled or case.vast) and (self._on_gpu or case.work <= _MOST_WORK_ON_A_CPU)
        if led_there and outcome.is_pass and cheap and not case.empty:
            self._tuned = with_a_product(case, self._space)
        self._reached = led_there or outcome.kind not in (Kind.PASS, Kind.REFUSAL)

    @property
    def left(self) -> int:
        return (self.configs > 1) * (self.configs - self._swept)

    def untried(self) -> dict[str, int]:
        return {
            "autotune configs that the search did not reach": self.left,
            "autotune configs that no exact case led to": len(self._unreached),
        }

    def next(self, base: Case) -> Iterator[Case]:
        last = self._swept + _CONFIGS_A_TURN
        while 1 < self.configs > self._swept < last:
            config, self._swept = self._swept, self._swept + 1
            self._unreached.add(config)
            for case in self._of_several_tiles(base):
                yield from self._try(case, config)
        for config in sorted(self._unreached)[:_CONFIGS_A_TURN]:
            if self._tuned:  # only other sizes, layouts or parameters lead there
                yield from self._try(self._tuned, config)

    def _try(self, case: Case, config: int) -> Iterator[Case]:
        yield replace(alone(case), values="integers", config=config)
        if self._reached:
            self._unreached.discard(config)
        elif case is self._tuned:
            self._tuned = None

    def _of_several_tiles(self, base: Case) -> Iterator[Case]:
        """Along each dimension: with tails, and with none."""
        space = self._space
        for lay_out, size in ((plainest, 273 if self._on_gpu else 145), (as_in_a_model, 256)):
            sizes = dict.fromkeys("mnk", size) | {"g": 2, "batch": 1}
            case = sized(lay_out(alone(base), space), sizes, space)
            options = (x for x in (with_live_rows(case), case) if x in space and x.fits)
            if usable := next(options, None):
                yield usable
