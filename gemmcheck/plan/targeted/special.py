"""Shapes that a kernel may treat specially: those that its source and tables name, and those of real models."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, zip_longest
from random import Random

from ...properties.case import Case
from ...properties.moves.relatives import alone
from ...properties.moves.sizing import as_in_a_model, plainest, sized
from ...properties.space import Space
from ...targets.tables import Hint

# The N and K of linear layers in public models.
_LAYERS = {
    "GPT-2": ((2304, 768), (768, 3072), (50257, 768)),
    "Llama 2 7B": ((11008, 4096), (4096, 11008)),
    "Llama 3 8B": ((6144, 4096), (4096, 14336), (128256, 4096)),
    "Llama 3 70B": ((10240, 8192), (8192, 28672)),
    "Qwen2.5 7B": ((4608, 3584), (3584, 18944)),
    "Qwen3 30B-A3B": ((1536, 2048), (2048, 768)),
    "DeepSeek-V3": ((256, 7168), (576, 7168), (2112, 7168), (7168, 2048), (24576, 1536), (32768, 512), (7168, 18432)),
    "gpt-oss": ((5760, 2880), (2880, 2880), (5120, 2880)),
}
_TOKENS = (1, 4, 16, 17, 128, 1000)
_UNNAMED = {"m": (1, 4, 16, 16, 33, 64), "n": (64, 64, 128, 256), "k": (64, 128, 256), "g": (1, 2), "batch": (1, 2)}
_JUDGED_WHOLE = 2**23  # elements


class Special:
    """`named` has lists of hints, which take turns. `most_work` and `most_elements` bound each case."""

    def __init__(self, space: Space, random: Random, named: list[list[Hint]], *, models: bool = True) -> None:
        self._space, self._random = space, random
        dims = set(space.op.dims)
        own = [[kept for hint in hints if (kept := {d: n for d, n in hint.items() if d in dims})] for hints in named]
        for hints in own[1:3]:  # tables have no order of merit, and each row of the run should try other entries
            if len(hints) > 100:
                random.shuffle(hints)
        layers = list(chain(*_LAYERS.values()))
        random.shuffle(layers)
        shapes = [hint for n, k in layers for hint in ({"m": random.choice(_TOKENS), "n": n, "k": k}, {"k": k})]
        self._models = iter(shapes if models else ())
        self.waiting = [hint for rank in zip_longest(*own) for hint in rank if hint][::-1]
        self.too_large = 0
        self._turn = 0

    def next(self, base: Case, most_work: float) -> Case | None:
        """One in four is a model's, until those that the kernel names run out."""
        self._turn += 1
        while self.waiting and self._turn % 4:
            if case := self._case(base, self.waiting.pop(), most_work):
                return case
        return next(filter(None, (self._case(base, hint, most_work, named=False) for hint in self._models)), None)

    def otherwise(self, case: Case) -> Case:
        """With other blocks, dtypes and factors. A table is made for the usual ones, and may be used for any."""
        choices = {name: self._space.choices(name, case.dtype) for name in case.spec.scalars}
        others = {name: [x for x in own if x != getattr(case, name)] for name, own in choices.items()}
        return replace(case, **{name: self._random.choice(own) for name, own in others.items() if own})

    def _case(self, base: Case, hint: Hint, most_work: float, *, named: bool = True) -> Case | None:
        for case in self._candidates(base, hint):
            case = replace(case, sampled=case.elements > _JUDGED_WHOLE)
            if case not in self._space:
                return None
            if case.work <= most_work and case.fits and not case.vast:
                return case
        self.too_large += named
        return None

    def _candidates(self, base: Case, hint: Hint) -> Iterator[Case]:
        """With the other sizes as a fast path would like them, and then as small as can be."""
        space, random = self._space, self._random
        if hint.get("g", 0) > 1024:
            return
        base = replace(alone(base), aliased=False, b_dtype=None, values=space.family("integers"))
        if "block_size" in space.op.fields:
            base = replace(base, block_size=space.choices("block_size", base.dtype)[0])
        base = random.choice((plainest, as_in_a_model, as_in_a_model))(base, space)
        count = {"g": 1} if space.op.grouping.group_dim in hint else {}
        yield sized(base, {dim: random.choice(sizes) for dim, sizes in _UNNAMED.items()} | count | hint, space)
        yield sized(base, dict.fromkeys("mnk", 16) | {"g": 1, "batch": 1} | hint, space)
