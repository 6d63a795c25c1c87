"""A fault in a few words, for a list of them."""

import re

from ..blocks import counted
from ..dtype_clauses import given_dtypes
from ..fault import NO_CONDITION, Fault, without_what_is_free
from ..harm import sizes_of
from ..messages import row_of

_CHOICES = ("values", "config", "alpha", "beta", "scaling", "b_dtype", "out_dtype", "block_size", "group_size")
_FEWEST_TRAITS = 2
_WITH_NANS = ("nan", "nan_slices")
HEDGES = ("nearly always", "usually", "on some", "sometimes")  # a condition that starts with one has its counts


def subject_of(fault: Fault) -> str:
    return fault.message.partition("\n")[0].removeprefix(f"{fault.kind.capitalize()} in ")


def circumstances(fault: Fault, dtypes: list[str]) -> str:
    """Its condition, its dtypes and any other way that it shows, to follow the words for its harm."""
    lines, kinds = [without_what_is_free(x) for x in fault.condition.splitlines()], row_of(fault.message, "also as")
    if len(lines) > 1:  # each names its own dtypes
        text = "; ".join(_when(*line.removeprefix("in ").partition(": ")[::2]) for line in lines)
    else:
        text = _when(", ".join(dict.fromkeys(dtypes)), given_dtypes(lines[0], dtypes) if lines else NO_CONDITION)
    return text + f"; also seen as: {kinds}" * bool(kinds)


def _when(dtypes: str, condition: str) -> str:
    if condition.startswith("no "):
        return f"in {dtypes} ({condition})"
    return f"in {dtypes}, {'' if condition.startswith(('always', *HEDGES)) else 'when '}{condition}"


def _traits(fault: Fault) -> list[str]:
    """All the layouts and choices that its condition names, and then other layouts if those are few."""
    condition = " ".join(map(without_what_is_free, fault.condition.splitlines()))
    named = {
        *re.findall(r"\b(\w+)(?= is | has | are | hold | spans |\.is_|\.stride)", condition),
        *re.findall(r" (?:of|in) (\w+)", condition),
    }
    layouts = fault.case.get("layouts")
    # Padding that only keeps to the domain's alignment is no part of the fault.
    given = layouts.items() if isinstance(layouts, dict) else ()
    unusual = [name for name, x in given if not (isinstance(x, dict) and x.keys() == {"align"})]
    traits = {name: text for name in unusual if (text := _layout_of(name, row_of(fault.message, name)))}
    first = [text for name, text in traits.items() if {name, name.rstrip("0123456789")} & named]
    first += [f"{name}={fault.case[name]}" for name in _CHOICES if name in named and name in fault.case]
    return [*dict.fromkeys((*first, *traits.values()))][: max(len(first), _FEWEST_TRAITS)]


def _calls(fault: Fault) -> list[str]:
    """What its case does besides one call, unless a condition says so."""
    repeats, earlier = fault.case.get("repeats", 1), len(fault.case.get("before", ()))
    said = [f"called {repeats} times"] * (repeats > 1) + [f"after {counted(earlier, 'other call')}"] * bool(earlier)
    return [] if fault.condition else said


def _layout_of(name: str, row: str) -> str:
    """With its strides, which a stranger can read without knowing the words."""
    kinds, strides = re.search(r"\(([^()]*)\)$", row), re.search(r"strides \[[^]]*]", row)
    words = kinds[1].replace(", ", " and ") if kinds else ""
    return words and f"{name} is {words}" + (f" ({strides[0]})" if strides else "")


def example(fault: Fault) -> str:
    """Its case, and the first wrong element or the error."""
    first, *more = row_of(fault.message, "problem").splitlines() or [""]
    problem = next((line.strip() for line in more if ", but should be " in line), first)
    problem = re.sub(r"^(\w+) at \S+:\d+:(?=.{60})", r"\1:", problem)  # a long message needs the room
    problem = re.sub(r"(?<![\w.])/(?:[\w.-]+/){2,}", "…/", problem)
    if fault.case.get("values") in _WITH_NANS and re.search(r" is nan, but should be (?!nan|-?inf)", problem):
        places = row_of(fault.message, "NaN at")
        nans = f"NaN{'s' * (' and ' in places)} at {places}" if places else "NaNs in the operands"
        problem += f", since it does not depend on the {nans}"
    named = re.search(r" with ((?:\w+=\d+ ?)+)(?:,|$)", row_of(fault.message, "call"))
    sizes = named[1] if named else " ".join(f"{name}={size}" for name, size in sizes_of(fault.case).items())
    ones = ["values=ones"] * (fault.case.get("values") == "ones" and ", but should be " in problem)
    case = ", ".join(filter(None, dict.fromkeys((sizes, *_traits(fault), *ones, *_calls(fault)))))
    return f"At {case}: {problem}" if case and problem else problem
