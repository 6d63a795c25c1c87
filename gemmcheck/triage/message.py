"""A fault in words."""

import math
from itertools import product

from ..outcome import Kind
from ..properties.case import Case
from ..properties.declaring import written
from ..properties.encodings import encoding_of
from ..properties.ops import Operand, Role
from ..properties.values.families import NON_FINITE, SIMPLE
from ..properties.values.recipes import recipe_for
from ..reports.messages import as_rows
from ..reproducer.elements import element
from ..reproducer.values import literal
from ..targets.target import Target
from .condition import listed
from .finding import Finding

_DETAIL_LINES = 12
_OPERANDS = 12
_INDICES, _VALUES = 24, 4
_SEARCHED_FOR_NANS = 4096  # elements
_EARLIER_CALLS = 4
_LAUNCHES = 8  # the last ones, since an MoE starts by sorting
_FENCES = {"before": "an unmapped page lies before each operand", "": ""}

# What it suggests when a fault needs one of these families, since simpler values were tried and passed.
_NEEDS = {
    "integers": "a narrow accumulator, partial sums kept in 16 bits, or a cast that truncates or rounds twice",
    "positive_integers": "a narrow accumulator, partial sums kept in 16 bits, or a cast that truncates",
    "full_width": "operands that lose their low bits; in fp32, that is TF32, tl.dot's default",
    "full_width_scales": "scales that lose their low bits, as they do in bf16",
    "subnormals": "subnormals flushed to zero",
}


def describe(finding: Finding) -> str:
    case, outcome, target = finding.case, finding.outcome, finding.target
    rows = [("call", describe_call(target, case))]
    rows += [(operand.name, _describe_operand(case, operand)) for operand in case.operands[:_OPERANDS]]
    rows.append(("values", f"{case.values}, seed {case.seed}{', repeating' * case.sampled}"))
    rows += [("NaN at", _where_the_nans_are(case))]
    rows += [("weights", "some routing weights are 0" * case.zero_weights)]
    rows += [("memory", _describe_memory(case)), ("after", _describe_earlier_calls(case))]
    detail = f"the call had not returned after {finding.waited:g} s" if outcome.kind is Kind.HANG else outcome.detail
    lines = detail.splitlines()
    rows.append(("problem", "\n".join(lines if len(lines) <= _DETAIL_LINES else [*lines[:4], "…", *lines[-7:]])))
    counts = finding.counts if finding.counts and finding.counts.is_exact else ""
    rows += [("fails when", finding.in_words), ("evidence", str(counts))]
    kinds = [*(other.outcome.kind for other in finding.akin), *[Kind.CRASH] * finding.has_crashed]
    other_kinds = {kind: None for kind in kinds if kind is not outcome.kind}
    rows += [("also as", ", ".join(other_kinds)), ("wrong at", _own_place(finding)), ("scaled up", finding.place)]
    rows += [("hint", _hint(finding)), ("if meant", _declaration(finding))]
    rows += [("launched", f"{launch.kernel} {launch.config}") for launch in outcome.launches[-_LAUNCHES:]]
    if case != finding.first_case and case.spec.dims:
        cut_short = " (shrinking did not finish, so a smaller case may fail too)" * (not finding.shrunk)
        rows.append(("shrunk from", finding.first_case.describe_sizes() + cut_short))
    subject = " ".join(filter(None, (target.kernel.label, target.path, target.mode)))
    return f"{outcome.kind.capitalize()} in {subject}\n{as_rows(rows)}"


def describe_call(target: Target, case: Case) -> str:
    scalars = case.spec.scalars
    more = "".join(f", {name}={getattr(case, name)}" for name in scalars if getattr(case, name) is not None)
    how = [case.way.phrase, {1: "", 2: "twice"}.get(case.count, f"{case.count} times")]
    more += f", called {' '.join(filter(None, how[::-1]))}" if any(how) else ""
    more += "" if case.config is None else f", with autotune config {case.config}"
    more += f", declaring {listed(case.precision, 'and')}" if case.precision else ""
    more += ", and its backward" * case.spec.backward
    more += f" with no gradient for {listed(case.frozen)}" if case.frozen else ""
    name = target.kernel.label.rpartition(":")[2] if case.spec.is_function else case.spec.name.removesuffix("+backward")
    return f"{name}{case.spec.signature} in {case.dtype} with {case.describe_sizes()}{more}"


def describe_briefly(case: Case) -> str:
    layouts = [f"{x.name} {' and '.join(kinds)}" for x in case.operands if (kinds := case.layout_kinds(x))]
    about = [case.describe_sizes(), *layouts[:_OPERANDS], f"values {case.values}, seed {case.seed}"]
    return f"{case.dtype} with {', '.join(about)}"


def _where_the_nans_are(case: Case) -> str:
    """In the operands of a small case."""
    if case.values not in NON_FINITE or case.sampled or case.aliased or case.elements > _SEARCHED_FOR_NANS:
        return ""
    found = []
    for operand in (x for x in case.operands if not x.is_listed):
        shape, recipe = case.placement(operand).stored_shape, recipe_for(case, operand)
        places = (at for at in product(*map(range, shape)) if recipe and math.isnan(element(recipe, shape, at)))
        found += [f"{operand.name}{list(at)}" for at in places]
    found[_VALUES:] = [f"{len(found) - _VALUES} more"] * (len(found) > _VALUES)
    return listed(found, "and") if found else ""


def _describe_memory(case: Case) -> str:
    fence = _FENCES.get(case.fence, "an unmapped page lies after each operand")
    fresh = "torch.empty gives a NaN with its sign bit clear, or a huge integer" * case.positive_poison
    zeros = "zeros lie around the ids" * any(map(case.lies_in_zeros, case.operands))
    return "; ".join(filter(None, ("b lies in the storage of a" * case.aliased, fence, zeros, fresh)))


def _describe_earlier_calls(case: Case) -> str:
    calls = [f"a call at the same addresses in {describe_briefly(x)}" for x in case.before[-_EARLIER_CALLS:]]
    more = len(case.before) - _EARLIER_CALLS
    return "\n".join([f"{more} other calls, and"] * (more > 0) + calls)


def _own_place(finding: Finding) -> str:
    """An output of one element has no places."""
    verdict = finding.outcome.verdict
    return finding.outcome.place if verdict and verdict.total > 1 else ""


def _describe_operand(case: Case, operand: Operand) -> str:
    place, kinds = case.placement(operand), case.layout_kinds(operand)
    text = case.spec.grouping.describe_index(case, _some) if operand.is_listed else f"shape {list(place.shape)}"
    text = _describe_input(case, operand) if operand.described else text
    if kinds:
        offset = f", storage offset {place.offset}" if place.offset else ""
        return f"{text}, strides {list(place.stride)}{offset} ({', '.join(kinds)})"
    return text if operand.is_listed else f"{text}, contiguous"


def _describe_input(case: Case, operand: Operand) -> str:
    assert operand.described
    form, place = operand.described.form, case.placement(operand)
    few = math.prod(place.shape) <= _INDICES and place.stored_shape == place.shape and not case.sampled
    is_index = operand.role is Role.INDEX
    is_tiny = bool(case.spec.stages) and math.prod(place.shape) <= _VALUES and case.values != "ones"
    is_shown = is_index or is_tiny or (case.spec.is_function and case.format(operand).integer)
    values = literal(recipe_for(case, operand), place.shape, 1) if few and is_shown else None
    if is_index and not values and operand.dims[0] == case.spec.grouping.playing("m"):
        values = case.spec.grouping.describe_index(case, _some)
    shape = f"shape {list(place.shape)}" if operand.described.lengths else "a scalar"
    return ", ".join(
        filter(
            None, (operand.described.viewed_as or (form.name if form else ""), shape, values and f"holding {values}")
        )
    )


def _some(items: list[str]) -> str:
    return ", ".join(items if len(items) <= _INDICES else [*items[: _INDICES - 4], "…", *items[-3:]])


def _declaration(finding: Finding) -> str:
    if not finding.advice:
        return ""
    what = "a loss of precision is" if "precision" in finding.advice else "a kernel that is not made for such cases"
    verb = "declared" if "precision" in finding.advice else "declares it"
    return f"{what} {verb} with {written(finding.advice, finding.target.medium)}"


def _hint(finding: Finding) -> str:
    outcome, case = finding.outcome, finding.case
    if finding.news:
        return finding.news + "; if the kernel need not take it, delete that file" * (
            outcome.kind is Kind.REFUSAL_OF_SAVED
        )
    if outcome.kind is Kind.REFUSAL_IN_DOMAIN:
        return "the declared domain includes this case; if the kernel need not take it, narrow the domain"
    if finding.may_stall_a_card and finding.condition and not finding.shrunk:
        return "such crashes can stall a card's driver, so this one was not shrunk"
    if finding.crashes_by_chance:
        return (
            "it came in one of many calls, as may a race, or a read past a tensor that crashes only where the next "
            "page is unmapped; it was not shrunk, and gemmcheck replay --sanitize memcheck may show the access"
        )
    if not outcome.verdict or not outcome.verdict.mismatch:
        return ""
    first = outcome.verdict.mismatch.first[0]
    if case.values in NON_FINITE:
        return ""
    if finding.shrunk and outcome.accepted_by and case.spec.inputs and not finding.advice:
        return f"the error is within what the precision {listed(outcome.accepted_by)} allows"
    if math.isnan(first.got) and "beta" in case.spec.fields and case.beta == 0:
        return "with beta = 0, c holds NaN and must not be read; failing that, look for an element never written"
    if outcome.unwritten:
        return encoding_of(case.out_format).poison
    if math.isnan(first.got) and case.values in SIMPLE:
        return "no operand holds a NaN, but the memory around each does: look for a read outside them"
    if finding.shrunk and case.values == "full_width" and case.spec.inputs:
        return "simpler values pass, which suggests lost low bits, as in TF32, or a function that is approximated"
    if finding.shrunk and case.values in _NEEDS and not case.spec.inputs:
        return f"simpler values pass, which suggests {_NEEDS[case.values]}"
    return ""
