"""What a kernel's author could declare to avoid its faults, if they are meant."""

from collections.abc import Mapping
from contextlib import suppress

from ..properties.declaring import Claims, combined
from ..properties.domain import Domain
from ..properties.space import Space
from ..properties.specs.spec import op_named
from .evidence import Evidence
from .finding import Finding


def narrowed(space: Space, claims: Claims) -> Space:
    """Raises ValueError if that leaves no case."""
    declared = combined(space.declared, {name: x for name, x in claims.items() if name not in ("spec", "precision")})
    pins = op_named("+".join([space.op.preset, *space.op.name.split("+")[1:], *claims.get("spec", ())])).pinned
    return Space(
        space.op, Domain(**declared), space.pins | {x: pins[x] for x in pins if pins[x] != space.op.pinned.get(x)}
    )


def to_declare(finding: Finding, space: Space, evidence: Evidence) -> Claims:
    """Empty if there is nothing that would leave out every case that has shown the fault."""
    if not (finding.shrunk or finding.either):
        return {}
    if finding.outcome.accepted_by:
        return {"precision": [*finding.case.precision, finding.outcome.accepted_by[0]]}
    each = [condition.claims for condition in finding.either]
    each = [x for x in each if all(x in (y.claims for y in side.clauses) for side in finding.either)][:1] or each
    own = [case for case in evidence.failures() if any(condition.holds(case) for condition in finding.either)]
    with suppress(ValueError):
        inside = narrowed(space, claims := combined(*each))
        if each and all(each) and not any(case in inside for case in own):
            return claims
    return {}


def only_leaves_out_uses(claims: Mapping[str, object]) -> bool:
    """Then the search that has been made is one under them."""
    return claims.keys() <= {"without"}
