"""What comes on top of the drawn cases: a survey of accuracy, K tails, very large cases, special shapes and more."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import cycle, islice
from random import Random
from typing import NamedTuple

from ..outcome import UNDER_MPS
from ..properties.case import Case
from ..properties.ways import GPU_WAYS
from ..settings import Effort
from .configs import Compilations, for_races, pinned
from .fills.wide_fills import WideFills
from .rounds import Brief, Group, Traits
from .targeted.far_sizes import far_sizes, long_pairs
from .targeted.freezing import for_each_frozen_set
from .targeted.k_tail_cases import k_tail_cases
from .targeted.scale import Scale
from .targeted.special import Special
from .targeted.survey import survey
from .targeted.thresholds import SHAPE_LISTS, combined

AT_SCALE = "far or huge size"
_REPEATS_AT_SCALE = 8  # races need many programs
_WORK_WHEN_SANITIZED = 6000
_SHARE_OF_THRESHOLDS = 4  # those that no batch takes get one part in so many of what special shapes do
_LONG = 8192  # a loop that is unrolled past this compiles for longer than a group runs
_NATIVE_SPEED = 5  # of compiled code and the oracle on a CPU, over the interpreter's


class Extras(NamedTuple):
    kinds: list[list[Group]]
    fills: list[list[Group]]  # kinds that a pass does not need
    costly: list[Case]  # to run only if the first few of their way of calling have not cost a process
    untried: dict[str, int]  # what the search knows of and leaves out, with how many


def extras(brief: Brief, effort: Effort, traits: Traits, *, needed: bool, surveys: bool) -> Extras:
    """`needed` says that a pass needs them."""
    space, settings, random = brief.space, brief.settings, Random(f"{brief.seed} {effort.cases}")
    on_gpu, bases = settings.device == "cuda", cycle(traits.bases)
    choices = Random(f"{brief.seed} {effort.cases} configs")
    compilations = Compilations(brief, traits, choices)

    def groups(cases: Iterable[Case], topic: str, *, at_scale: bool = True) -> list[Group]:
        usable = (x for x in cases if x in space and x.fits and not (x.vast and settings.in_process))
        repeated = at_scale and on_gpu and not settings.sanitize
        each = (replace(x, repeats=_REPEATS_AT_SCALE) if repeated and not x.vast else x for x in usable)
        return [Group((compilations.pinned(x),), topic=topic * needed, unrolled=_unrolled(x, traits)) for x in each]

    scale, probes = Scale(space, random, brief.dtype, settings.seed), effort.probes
    streams = [islice(scale.far(on_cpu=not on_gpu), probes.far), islice(scale.large(probes.tiles), probes.large)]
    if traits.interpreted or on_gpu:  # compiled code on a CPU has no grid, and cannot be run in part
        streams += [
            islice(scale.huge(lopsided=probes.lopsided, grid=not probes.grid), probes.huge * (not space.op.inputs))
        ]
        streams += [islice(scale.grid(), probes.grid)]
    kinds = [groups((probe(next(bases)) for probe in x), AT_SCALE) for x in streams if not settings.sanitize]

    work = effort.specials.work * (1 if traits.interpreted or on_gpu else _NATIVE_SPEED)
    special = Special(space, random, brief.hints[:SHAPE_LISTS])
    work = min(work, _WORK_WHEN_SANITIZED) if settings.sanitize else work
    shapes = _special(special, bases, effort.specials.count, work)
    kinds += [
        groups(shapes, "special shape"),
        groups(k_tail_cases(space, brief.dtype), "case with NaN just past the end of K", at_scale=False) * needed,
        for_each_frozen_set(brief, traits) if needed else [],
    ]
    kinds.append(_survey(brief, effort, traits) if surveys and not (settings.sanitize or space.op.by_intervals) else [])

    wide, free = WideFills(brief, effort, traits, compilations), [x for x in space.op.sides if x not in traits.held]
    fills = [wide.of_shapes(combined(brief.hints, free, choices) if effort.thresholds else []), wide.of_any_kind()]
    singly = Special(space, choices, [wide.left], models=False)
    most = effort.specials.count // _SHARE_OF_THRESHOLDS
    kinds.append(groups(_special(singly, bases, most, work / _SHARE_OF_THRESHOLDS), ""))

    costly: list[Case] = []
    if not (traits.interpreted or settings.sanitize):
        far = [*far_sizes(space, traits, effort.far_sizes, choices, on_gpu=on_gpu)]
        kinds.append(groups(far, AT_SCALE, at_scale=False))
        kinds.append(for_races(brief, traits, effort.repeats) if effort.repeats else [])
        for way in (
            x for x in GPU_WAYS.values() if x.replays and settings.is_contained and not brief.loaded.why_not(x)
        ):
            captured = (x.changed(calls=way.name, repeats=way.repeats, before=()) for x in far if x.before)
            costly += [case for group in groups(captured, "", at_scale=False) for case in group.cases]
        if effort.far_sizes and not space.op.by_intervals:
            kinds.append(groups(long_pairs(space, traits, choices, on_gpu=on_gpu), AT_SCALE, at_scale=False))

    ways = [way for way in GPU_WAYS.values() if brief.loaded.cards and way.name not in space.without]
    untried = {reason: 1 for way in ways if (reason := brief.loaded.why_not(way))}
    untried[f"unmapped pages beside the operands: {UNDER_MPS}"] = int(brief.loaded.mps)
    untried["shapes that the kernel's source or tables name, beyond this profile"] = (
        len(special.waiting) + special.too_large
    )
    untried["tensors of over 2³¹ elements, since a reference is judged whole"] = int(bool(space.op.inputs))
    left = len(singly.waiting) + singly.too_large
    untried["combinations of the thresholds in its source, beyond this profile"] = left
    return Extras(kinds, fills, costly, untried)


def _unrolled(case: Case, traits: Traits) -> int:
    return max((size for dim in traits.held for size in case.extents(dim) if size > _LONG), default=0)


def _special(special: Special, bases: Iterator[Case], most: int, work: float) -> Iterator[Case]:
    spent = 0
    for _ in range(most):
        if spent < work and (case := special.next(next(bases), work / 3)):
            for each in dict.fromkeys((case, special.otherwise(case))):
                spent += each.work
                yield each


def _survey(brief: Brief, effort: Effort, traits: Traits) -> list[Group]:
    """Each of its cases comes in several layouts, of which the first that the kernel accepts will do."""
    groups = []
    for layouts in survey(brief.space, brief.dtype, effort.survey):
        group = None
        for case in dict.fromkeys(reversed(layouts)):
            group = Group((pinned(case, 0, traits.configs),), instead=group)
        groups += [group] if group else []
    return groups
