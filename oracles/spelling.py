"""Help with a name that was mistyped."""

from collections.abc import Iterable
from difflib import get_close_matches


def did_you_mean(given: object, names: Iterable[str]) -> str:
    """A question with a space after it, or nothing if no name is near."""
    near = get_close_matches(str(given).lower(), list(names), n=1)
    return f"did you mean {near[0]!r}? " if near else ""
