"""Run `gemmcheck` on the built-in kernels with their processes sampled. The first word is the log of samples."""

import sys
from dataclasses import replace
from functools import partial
from unittest.mock import patch

from gemmcheck.cli import choose
from gemmcheck.cli.main import main as gemmcheck
from gemmcheck.targets.builtin import builtin_targets
from gemmcheck.targets.code import Code

from .shares import log_samples


def main(log: str, *words: str) -> int:
    setup = Code.of(partial(log_samples, log=log))
    with patch.object(choose, "builtin_targets", lambda op: [replace(x, setup=setup) for x in builtin_targets(op)]):
        return gemmcheck(words)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
