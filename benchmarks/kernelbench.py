"""Verify right answers to each KernelBench problem in a folder. The exit status is 1 unless all of them verify."""

import argparse
import ast
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from .commands import Commands, add_flags, positive, search_flags

ANSWERS = {
    "eager": """
class ModelNew(Model):
    pass
""",
    "wide": """
import copy
import torch


class ModelNew(Model):
    def forward(self, *inputs):
        wide = copy.deepcopy(self).double()
        out = Model.forward(wide, *(x.double() if x.is_floating_point() else x for x in inputs))
        for own, updated in zip(self.buffers(), wide.buffers()):  # such as a batch norm's running mean
            own.copy_(updated)
        return out.to(next(x.dtype for x in inputs if x.is_floating_point()))
""",
    "compiled": """
import torch


class ModelNew(Model):
    @torch.compile
    def forward(self, *inputs):
        return Model.forward(self, *inputs)
""",
}
_LEAST_SIZE = 32  # a number up to this, such as a pool's width, is kept
_LEAST_GROUPS = 2


@dataclass(frozen=True)
class Record:
    problem: str
    answer: str
    verdict: str
    reason: str
    seconds: float


def scaled(source: str, scale: int) -> str:
    """Divide a problem's module-level sizes by a power of two. Its groups still divide them, and odd ones stay odd."""
    if scale == 1:
        return source
    module = ast.parse(source)
    for statement in module.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if size := _whole_number(value):
                least = _LEAST_GROUPS if "groups" in name else _LEAST_SIZE
                if size > least:
                    statement.value = ast.Constant(max(size // scale, least) | size % 2)
    return ast.unparse(module) + "\n"


def _whole_number(node: ast.expr) -> int:
    """0 unless it is an integer or a product of them."""
    match node:
        case ast.Constant(value=int(value)):
            return value
        case ast.BinOp(op=ast.Mult()):
            return _whole_number(node.left) * _whole_number(node.right)
    return 0


def run(commands: Commands, problem: Path, answer: str, given: argparse.Namespace) -> Record:
    source = scaled(problem.read_text(), given.scale)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "problem.py").write_text(source)
        Path(scratch, "answer.py").write_text(f"{source}\n{ANSWERS[answer]}")
        words = ["answer.py:ModelNew", "--reference", "problem.py:Model", *search_flags(given)]
        ended = commands.verify(words, scratch)
    return Record(problem.stem, answer, ended.verdict, ended.reason, ended.seconds)


def headline(record: Record) -> str:
    return f"{record.problem}, {record.answer}: {record.verdict} in {record.seconds:.0f} s. {record.reason}".rstrip()


def tally(answer: str, records: Sequence[Record]) -> str:
    own = [record for record in records if record.answer == answer]
    verdicts, longest = [record.verdict for record in own], max((record.seconds for record in own), default=0)
    counts = f"{verdicts.count('verified')} of {len(own)} verified; false alarms: {verdicts.count('fault')}"
    return f"{answer}: {counts}; longest run: {longest:.0f} s"


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernelbench", description=__doc__)
    parser.add_argument("folder", type=Path, help="of problem files")
    parser.add_argument("--answers", default=",".join(ANSWERS), help="default: %(default)s")
    parser.add_argument("--scale", type=positive, default=1, metavar="N", help="divide sizes by this power of two")
    add_flags(parser, example="'level2_*'")
    given = parser.parse_args(words)
    answers = given.answers.split(",")
    problems = sorted(file for file in given.folder.glob("*.py") if fnmatchcase(file.stem, given.only))
    if not set(answers) <= set(ANSWERS):
        parser.error(f"--answers should be some of {', '.join(ANSWERS)}")
    if given.scale.bit_count() != 1:
        parser.error("--scale should be a power of two, so that groups still divide their sizes")
    if not problems:
        parser.error(f"no problem in {given.folder} matches {given.only}")

    commands = Commands()
    tasks = [partial(run, commands, problem, answer, given) for problem in problems for answer in answers]
    records = commands.gather(tasks, given.jobs, given.out, headline)
    print("", *(tally(answer, records) for answer in answers), f"{len(records)} of {len(tasks)} runs ended.", sep="\n")
    return int(sum(record.verdict == "verified" for record in records) < len(tasks))


if __name__ == "__main__":
    sys.exit(main())
