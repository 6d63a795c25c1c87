"""The scales and the addend that go with each family's factors."""

from ...oracles.formats import FP16
from ..encodings import encoding_of
from .families import BOUNDED, NON_FINITE, subnormal_quantum
from .side import SCALE_STEPS, Recipe, Side, times, unless_one


def scales(family: str, side: Side) -> Recipe:
    if family in BOUNDED:
        return _real_scales(family, side)
    unit = unless_one(_unit(family, side, side.of_b))
    if family == "full_width_scales" and side.special and not side.divided:
        return [*_full_width(side), *unit]
    # Elsewhere a scale of 1 is the simplest, but a lone 1 is one that a kernel need not read.
    if not side.own.per_tensor and (family == "ones" or (family == "full_width_scales" and not side.special)):
        return [("ones", {}), *unit]
    stepped = [*_steps(side, powers=side.divided), *unit]
    if family in ("nan_scales", "infinite_scales") and side.special:
        blocks = -(-side.terms // (side.own.scale_run or side.terms))
        return [*stepped, side.draw("planted", value=family[:3], one_in=3 * blocks, whole=())]
    return stepped


def addend(family: str, side: Side) -> Recipe:
    """A `c` or a bias. In the exact families it has the quantum of the products, so that neither hides the other."""
    if own := encoding_of(side.out).own_addend(family, side):
        return own
    if family in BOUNDED:
        return [side.draw("normal")]
    unit = _unit(family, side, False) * _unit(family, side, True)
    if family in NON_FINITE:
        return [side.draw("signs"), *unless_one(unit), side.draw("planted", value=family[:3], one_in=16, whole=())]
    unit *= subnormal_quantum(side) if family == "subnormals" else 1
    values = ("ones", {}) if family == "ones" else side.draw("integers", limit=min(100, side.scaled_budget))
    return [values, *unless_one(unit)]


def _steps(side: Side, *, powers: bool) -> Recipe:
    seed = {"seed": side.first_seed}
    return [("powers", seed) if powers else ("staircase", seed | {"steps": SCALE_STEPS})]


def _unit(family: str, side: Side, of_b: bool) -> float:
    """The power of two by which a factor's whole scales are multiplied.

    Between them they keep the sum within a cramped output. Per-tensor scales stay apart from 1 and from each other.
    """
    factor = side.factors[of_b]
    if not factor.scaled or (family == "ones" and not factor.per_tensor):
        return 1
    if side.out is not FP16 or family == "subnormals":  # which an fp16 output must still show
        return (2, 16)[of_b] if factor.per_tensor else 1
    shrunk: float = 2.0 ** (-10 // side.scales) if side.cramped else 1
    return min(shrunk, (2.0**-5, 2.0**-8)[of_b]) if factor.per_tensor else shrunk


def _full_width(side: Side) -> Recipe:
    if side.split:  # the one term may be tripled, and must stay within fp16
        limit = 2**14 if side.plain else side.scaled_budget
    else:
        limit = side.scaled_budget // min(side.few_terms, side.terms)
    limit //= SCALE_STEPS if side.other.per_tensor else 1
    limit = min(limit, 1 << (side.own.scaled_bits or 24)) - 1
    if side.own.per_tensor:  # a lone scale must be neither zero nor short of bits, so it is odd
        odd: Recipe = [times(2), ("shifted", {"by": 3})]
        return [side.draw("integers", limit=max((limit - 3) // 2, 0)), ("positive", {}), *odd]
    return [side.draw("integers", limit=limit), ("positive", {})]


def _real_scales(family: str, side: Side) -> Recipe:
    real: Recipe = [side.draw("normal"), ("positive", {})]
    if family in ("quantised", "near_maximum"):
        return [*real, times(4 / side.form.largest)] if side.own.quantised else real
    binades = 4 if side.out is FP16 or side.own.in_fp16 else 15 if side.divided else 25
    match family:
        case "tiny_scales" | "huge_scales":
            # For an fp16 output, one side's scale makes up for the other's, if it can.
            far = not side.own.in_fp16 and (side.out is not FP16 or side.scales == 2)
            up = (family == "huge_scales") != (side.out is FP16 and not side.special)
            real.append(times(2.0 ** ((50 if far else 6) * (1 if up else -1))))
        case "mixed_scales":
            real.append(side.draw("spread", binades=binades))
        case "power_of_two_scales" if side.own.per_tensor:
            return [*_steps(side, powers=True), times((2.0**-3, 2.0**-6)[side.of_b])]
        case "power_of_two_scales":
            real = [("ones", {}), side.draw("spread", binades=binades)]
    return [*real, *unless_one(encoding_of(side.form).scale_gain)]
