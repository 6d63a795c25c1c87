"""Search the built-in `mm` as the default profile does, for so many times 300 drawn cases.

There are no very large cases: their peaks would hide any growth.
"""

import argparse
from dataclasses import replace
from functools import partial

from gemmcheck.run.check import check, tasks_for
from gemmcheck.settings import PROFILES, Probes, Settings, Specials
from gemmcheck.targets.builtin import DISPATCH, builtin_target
from gemmcheck.targets.code import Code
from gemmcheck.targets.target import Target

from .card import log_peaks

_CASES = 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    parser.add_argument("times", type=int)
    parser.add_argument("log", help="for the peaks of memory on a card")
    parser.add_argument("--out", required=True)
    parser.add_argument("--kernel", help="to search in its place, on all workers")
    given = parser.parse_args()
    effort = PROFILES["default"][given.device]
    cases = given.times * _CASES
    batched = effort.batched * cases // effort.cases
    longer = replace(effort, cases=cases, batched=batched, probes=Probes(), specials=Specials())
    PROFILES["longer"] = {given.device: longer}
    settings = Settings(device=given.device, profile="longer", out=given.out, processes=int(not given.kernel))
    setup = Code.of(partial(log_peaks, log=given.log)) if given.device == "cuda" else None
    built_in = replace(builtin_target("mm", DISPATCH, "fixed"), setup=setup)
    check(tasks_for(Target(kernel=Code.of(given.kernel), op="mm") if given.kernel else built_in, settings, ["bf16"]))


if __name__ == "__main__":
    main()
