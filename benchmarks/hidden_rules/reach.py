"""Count the rules that a planned case lies inside. No kernel runs, so this takes a thousand rules and needs no GPU.

The kernel is wrong on every such case. What this cannot show is the condition that a run would print.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from gemmcheck.host.device import DEVICES
from gemmcheck.outcome import Kind, Loaded, Outcome
from gemmcheck.plan.explore import Exploration
from gemmcheck.plan.rounds import Brief, Group, Ran
from gemmcheck.properties import Case
from gemmcheck.properties.ops import OPS
from gemmcheck.properties.space import Space
from gemmcheck.settings import Settings

from ..commands import positive
from ..figure import Figure
from .kernel import Facts, fails
from .rules import Rule, draw_rule
from .score import facts_of_case
from .summary import FOUND


def plan_of(brief: Brief, shows: Callable[[Case], dict[str, Any]] = lambda case: {}) -> list[Case]:
    """Every case that is planned for a kernel that passes all. `shows` gives the other fields of a case's outcome."""
    planner, groups = Exploration(brief, may_learn=False).rounds(), list[Group]()
    answer: Any = None
    with suppress(StopIteration):
        while True:
            if callable(asked := planner.send(answer)):
                answer = asked()
            else:
                groups += asked
                answer = [[Ran(case, Outcome(Kind.PASS, **shows(case))) for case in group.cases] for group in asked]
    return [case for group in groups for case in (*group.cases, *(group.fill or ()))]


@cache
def _planned(op: str, dtype: str, device: str) -> list[Facts]:
    """For a kernel that compiles nothing. Huge cases are left out, since a run may skip them."""
    loaded = Loaded({}, None, cards=int(device == "cuda"), capability=(9, 0))
    brief = Brief(Space(OPS[op]), dtype, Settings(device=device), f"0 {op}   {dtype}", loaded, [])
    return [facts_of_case(case) for case in plan_of(brief) if not case.vast]


def is_reached(rule: Rule, device: str) -> bool:
    return any(fails(rule.clauses, facts) for facts in _planned(rule.op, rule.dtype, device))


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hidden_rules.reach", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the rules (default: 0)")
    parser.add_argument("--count", type=positive, default=1000, metavar="N", help="of rules (default: 1000)")
    given = parser.parse_args(words)
    rules, missed = [draw_rule(given.seed, index) for index in range(given.count)], False
    for device in DEVICES:
        reached = sum(is_reached(rule, device) for rule in rules)
        about = f"{reached} of {len(rules)} model-written rules"
        print(figure := Figure(f"reached on {device}", 100 * reached / len(rules), "%", about, least=FOUND[device]))
        missed |= figure.missed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
