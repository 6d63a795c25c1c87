"""Validators whose errors name the value and the fix."""

from collections.abc import Iterable

from ..oracles.spelling import did_you_mean


def check_choice(what: str, value: object, choices: Iterable[str], otherwise: str = "") -> str:
    options = list(choices)
    if not isinstance(value, str) or value not in options:
        choose = ", ".join(filter(None, [*options, otherwise]))
        raise ValueError(f"unknown {what} {value!r}; {did_you_mean(value, options)}choose from {choose}")
    return value


def check_integer(what: str, value: object, least: int = 0) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise ValueError(f"{what} is {value!r}, but should be a whole number from {least} up")
    return value
