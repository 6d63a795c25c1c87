"""The grammar of the command line."""

import argparse
from pathlib import Path
from typing import NoReturn

from .. import __version__
from ..host.sanitizer import TOOLS
from ..oracles.precision import DECLARATIONS
from ..properties.domain import LAYOUTS, USES
from ..properties.specs.spec import PRESETS, TERMS
from ..properties.values.choosing import KINDS


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def build_parser() -> argparse.ArgumentParser:
    """Abbreviations are off: one that works today would break when a flag is added."""
    parser = _Parser(
        prog="gemmcheck",
        description="Find the input on which a matrix-multiply kernel is wrong, and shrink it to a bug report.",
        epilog="Exit status: 0 verified, 1 fault found, 2 could not verify.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"gemmcheck {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="{verify,replay,save,report}")

    verify = commands.add_parser("verify", help="search kernels for faults", allow_abbrev=False)
    verify.add_argument(
        "targets",
        nargs="*",
        metavar="TARGET",
        help="your kernel as file.py:function or package.module:function, a target of your pyproject.toml, or a "
        "built-in op (default: all those targets, or else all the built-in ops)",
    )
    verify.add_argument("--op", help=f"what your kernel computes: {', '.join(PRESETS)}")
    verify.add_argument(
        "--spec",
        action="append",
        default=[],
        metavar="scales=row,bias",
        help=f"how it differs from that op, and what is pinned: {', '.join(TERMS)}",
    )
    verify.add_argument(
        "--reference", metavar="FILE.py:FUNCTION", help="or a function or Module in PyTorch that it should equal"
    )
    verify.add_argument(
        "--inputs", action="append", default=[], metavar='"x[m,k] w[n,k]"', help="the reference's arguments"
    )
    verify.add_argument("--backward", action="store_true", help="judge the gradient of each input too")
    verify.add_argument("--against", metavar="FILE.py:FUNCTION", help="compare it with this kernel, on the same cases")
    verify.add_argument("--calls", metavar="CALLS.json", help="verify the calls that gemmcheck.record wrote, alone")
    _add_shared(verify)
    search = verify.add_argument_group("the search")
    search.add_argument(
        "--profile", help="quick, default or thorough; or configs, for each shipped config and table entry"
    )
    search.add_argument("--seed", type=int, metavar="N", help="default: 0")
    search.add_argument(
        "-n", dest="workers", default="auto", help="processes (default: auto, as cores and memory allow)"
    )
    search.add_argument("--shard", metavar="2/4", help="run this part of the targets, in a CI matrix")
    search.add_argument("-x", dest="stop_at_fault", action="store_true", help="stop at the first fault")
    search.add_argument("--budget", type=float, metavar="SECONDS", help="for the whole run")
    search.add_argument("--out", type=Path, metavar="DIR", help="for results and reproducers (default: gemmcheck-out)")
    search.add_argument("--shape", action="append", default=[], metavar="m=16,n=256,k=7168", help="also try this")
    domain = verify.add_argument_group(
        "the domain",
        "What the kernel accepts. Given sizes or layouts, to refuse a case inside it is a fault.",
    )
    domain.add_argument("--dtype", action="append", default=[], metavar="bf16,fp16", help="only these dtypes")
    domain.add_argument(
        "--layout",
        action="append",
        default=[],
        metavar="b=transposed,padded",
        help=f"the layouts that an operand may have, of {', '.join(LAYOUTS)}",
    )
    domain.add_argument("--multiple", action="append", default=[], metavar="k=16", help="sizes that come in steps")
    domain.add_argument(
        "--range",
        action="append",
        default=[],
        metavar="m=1..16",
        help="the least and most of a size; or of an operand's values, as a=0.., scales=2^-10..2^10, "
        "a_scale=positive or b_scale=power_of_two",
    )
    domain.add_argument(
        "--values",
        action="append",
        default=[],
        metavar="no_nan,no_subnormals",
        help=f"only these values, or after no_ all but these: {', '.join(KINDS)}, or a family such as integers",
    )
    domain.add_argument(
        "--only-shape", action="append", default=[], metavar="n=256,k=7168", help="one of the only shapes that it takes"
    )
    domain.add_argument("--align", type=int, default=0, metavar="BYTES", help="of addresses and strides, as for TMA")
    domain.add_argument(
        "--without", action="append", default=[], metavar="USE", help=f"not made for: {', '.join(USES)}"
    )
    promises = verify.add_argument_group("the kernel's promises")
    promises.add_argument(
        "--precision", action="append", default=[], metavar="NAME", help=f"it gives up: {', '.join(DECLARATIONS)}"
    )
    promises.add_argument("--strict", action="store_true", help="a hazard is a fault too")

    replay = commands.add_parser("replay", help="run a saved case again", allow_abbrev=False)
    replay.add_argument("case", type=Path, metavar="CASE.json")
    replay.add_argument("--target", metavar="FILE.py:FUNCTION", help="in place of the kernel that the file names")
    replay.add_argument("--reference", metavar="FILE.py:FUNCTION", help="in place of the one that the file names")
    _add_shared(replay)

    save = commands.add_parser("save", help="keep a case as a regression test or a known fault", allow_abbrev=False)
    save.add_argument("case", type=Path, metavar="CASE.json")
    save.add_argument("--known", metavar="REASON", help="why the fault is accepted for now; runs then search elsewhere")
    save.add_argument("--link", metavar="URL", help="to its ticket")
    save.add_argument("--when", metavar="CONDITION", help="as in 'k %% 16 != 0' (default: the one that was found)")
    _add_report(commands.add_parser("report", help="report on the results of some runs", allow_abbrev=False))
    return parser


def _add_report(report: argparse.ArgumentParser) -> None:
    report.add_argument("results", nargs="+", type=Path, metavar="RESULTS.json", help="or folders; they are merged")
    forms = ("terminal", "markdown", "html", "json", "junit")
    report.add_argument(
        "--format", default=forms[0], type=_form, choices=forms, help="of what is printed (default: terminal)"
    )
    report.add_argument("--out", type=Path, metavar="DIR", help="also write every form, and each fault's files, here")
    report.add_argument(
        "--baseline",
        action="extend",
        nargs="+",
        type=Path,
        metavar="RESULTS.json",
        help="exit 1 if accuracy was lost since these results, and 2 if coverage was",
    )
    tests = report.add_argument_group("your own tests")
    tests.add_argument("--atol", metavar="1e-4*K", help="their present tolerance, to see what it is worth")
    tests.add_argument("--rtol", metavar="0.016")
    tests.add_argument("--std", type=float, default=1.0, help="the standard deviation of their operands (default: 1)")


def _form(text: str) -> str:
    return {"md": "markdown", "xml": "junit", "text": "terminal"}.get(text.lower(), text.lower())


def _add_shared(command: argparse.ArgumentParser) -> None:
    command.add_argument("--device", help="cuda, or cpu for Triton's interpreter (default: the GPU if there is one)")
    command.add_argument(
        "--timeout", type=float, metavar="SECONDS", help="for one call, compilation aside (default: 30)"
    )
    command.add_argument("--setup", metavar="FILE.py:FUNCTION", help="call this once before the kernel, in its process")
    command.add_argument("--sanitize", metavar="TOOL", help=f"run under compute-sanitizer's {', '.join(TOOLS)}")
    command.add_argument("--in-process", action="store_true", help="call the kernel in this process, for a debugger")
