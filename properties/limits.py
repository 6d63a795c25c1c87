"""The limits on the size of a case, and the errors for one that is past them."""

from collections.abc import Mapping
from typing import Any

MAX_ELEMENTS = 2**27
MAX_SPAN = 2**30
MAX_GROUPS = 2**16
# A sampled case or a far layout may go past the first two limits, up to this for operands and output together.
# On a CPU a far layout takes addresses and no memory, and may span more.
MAX_BYTES = 10 * 2**30
MAX_ADDRESSES = 2**38
MAX_EARLIER_CALLS = 512
MAX_REPEATS = 10_000
MANY_CALLS = 64  # a case of more is one that looks for a rare fault


def too_large(sizes: str) -> ValueError:
    return ValueError(
        f"{sizes} is too large: a case may have {MAX_ELEMENTS:,} elements in its operands and output, "
        f"{MAX_GROUPS:,} groups, and operands that span {MAX_SPAN:,} elements of memory; "
        f"a single plain call that is sampled may take {MAX_BYTES >> 30} GiB"
    )


def check_earlier_calls(count: int) -> None:
    if count > MAX_EARLIER_CALLS:
        raise ValueError(f"there are {count} earlier calls, but the most is {MAX_EARLIER_CALLS}")


def check_lengths(given: dict[str, Any], before: list[Any]) -> None:
    """Of a case's JSON form, before time goes into each item."""
    check_earlier_calls(len(before))
    if any(isinstance(earlier, Mapping) and earlier.get("before") for earlier in before):
        raise ValueError("an earlier call has earlier calls of its own; list them all in one `before`")
    for value in () if "g" in given else given.values():  # where no field counts the groups, a list has one for each
        if isinstance(value, list) and len(value) > MAX_GROUPS:
            raise too_large(f"g={len(value)}")
