"""Cases that are made from another, to be called before it or beside it."""

from contextlib import suppress
from dataclasses import replace

from .case import Case


def alone(case: Case) -> Case:
    """As one plain call."""
    return replace(case, calls="once", repeats=1, before=(), fence="")


def followed(old: Case, new: Case) -> Case:
    """A changed case, whose earlier calls keep what they had in common with it, and their distance in size."""

    def following(earlier: Case) -> Case:
        changes = {}
        for name in (*old.spec.fields, "dtype", "layouts"):
            theirs, was, now = (getattr(call, name) for call in (earlier, old, new))
            if theirs == was:
                changes[name] = now
            elif name in ("m", "n", "k", "batch"):
                changes[name] = max(theirs + now - was, 1)
        with suppress(ValueError):  # what they do not share may not go with it
            return replace(earlier, **changes)
        return earlier

    return replace(new, before=tuple(map(following, new.before))) if new.before else new


def rival_of(case: Case) -> Case:
    """Other contents for the same tensors: other values, and the groups in other places."""
    blocks = tuple(((group + 1) % max(case.g, 1), live) for group, live in case.blocks)
    groups, blocks = (*case.groups[1:], *case.groups[:1]), (*blocks[1:], *blocks[:1])
    return replace(alone(case), values="integers", seed=case.seed + 64, groups=groups, blocks=blocks)
