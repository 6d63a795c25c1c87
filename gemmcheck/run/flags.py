"""Read one flag before the command line is parsed. Importing this loads next to nothing."""

import argparse
from collections.abc import Sequence


def value_of(flag: str, words: Sequence[str]) -> str | None:
    """Whatever is wrong with the other words."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(flag, dest="value", nargs="?")
    value: str | None = parser.parse_known_args(words)[0].value
    return value
