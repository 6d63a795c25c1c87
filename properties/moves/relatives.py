"""Cases that are made from another, to be called before it or beside it."""

from contextlib import suppress

from ..case import Case
from ..space import Space


def alone(case: Case) -> Case:
    """As one plain call."""
    return case.changed(calls="once", repeats=1, before=(), fence="")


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
            return earlier.changed(**changes)
        return earlier

    return new.changed(before=tuple(map(following, new.before))) if new.before else new


def rival_of(case: Case, space: Space | None = None) -> Case:
    """Other contents for the same tensors: other values, and the groups in other places."""
    values = space.family("integers") if space else "integers"
    return alone(case).changed(values=values, seed=case.seed + 64, **case.spec.grouping.rotated(case))
