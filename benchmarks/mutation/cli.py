"""Score gemmcheck, and the usual test beside it, on mutants of the built-in Triton kernels and on planted faults.

The exit status is 1 after a false alarm, a found mutant that is labelled equivalent, or a search that went wrong.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from gemmcheck.host.capacity import places
from gemmcheck.host.device import DEVICES, default_device

from . import records
from .labels import EQUIVALENT
from .records import Options, Record, Result, Searched, Tested
from .runner import SEARCH, USUAL, measure_all
from .subjects import CONTROL, SETS, Subject, select
from .summary import summarise


def main(words: Sequence[str] | None = None) -> int:
    parser = _parser()
    given = parser.parse_args(words)
    if min(given.workers, given.budget, given.timeout, 1 if given.sample is None else given.sample) <= 0:
        parser.error("-n, --budget, --timeout and --sample should be positive")
    given.processes = max(len(places(given.device)) // given.workers, 1)
    options = Options(**{field.name: getattr(given, field.name) for field in fields(Options)})
    try:
        chosen = select(given.set, given.only, given.sample, options.seed)
        known = records.read(given.out) if given.out and (given.summary or given.out.exists()) else []
    except (ValueError, OSError) as error:
        parser.error(str(error))
    subjects = [subject for subject in chosen if not (given.skip_equivalent and subject.label == EQUIVALENT)]
    if given.list:
        for subject in subjects:
            print(subject.id, subject.target.op, subject.target.path, subject.label, subject.description, sep="\t")
        return 0

    searched, tested = _latest(known, subjects, options)
    done = {SEARCH: {name for name, record in searched.items() if record.result is not Result.ERROR}, USUAL: {*tested}}
    judges = [] if given.summary else [by for by in (SEARCH, USUAL) if given.by in (by, "both")]
    work = [(subject, by) for by in judges for subject in subjects if subject.id not in done[by]]
    for count, record in enumerate(measure_all(work, options, given.workers), 1):
        known.append(record)
        if given.out:
            given.out.parent.mkdir(parents=True, exist_ok=True)
            records.append(given.out, record)
        print(f"[{count}/{len(work)}] {record.id}: {_progress(record)}", file=sys.stderr, flush=True)

    searched, tested = _latest(known, subjects, options)
    print(f"Profile {options.profile} on {options.device}, seed {options.seed}, {options.budget:g} s for each kernel.")
    if counts := Counter(subject.label for subject in chosen if subject.label):
        print("Model-labelled mutants:", ", ".join(f"{count} {label}" for label, count in counts.most_common()) + ".")
    print(f"\n{summarise(subjects, searched, tested)}")
    return int(any(_went_wrong(subject, searched[subject.id]) for subject in subjects if subject.id in searched))


def _latest(
    known: Sequence[Record], subjects: Sequence[Subject], options: Options
) -> tuple[dict[str, Searched], dict[str, Tested]]:
    """The records that these options would have made."""
    ids = {subject.id for subject in subjects}
    own = [record for record in known if record.id in ids]
    return (
        {record.id: record for record in own if isinstance(record, Searched) and record.options == options},
        {record.id: record for record in own if isinstance(record, Tested) and record.device == options.device},
    )


def _went_wrong(subject: Subject, record: Searched) -> bool:
    is_right = subject.origin == CONTROL or subject.label == EQUIVALENT
    return record.result in (Result.ERROR, Result.DOUBTFUL) or (is_right and record.result is Result.FOUND)


def _progress(record: Record) -> str:
    if isinstance(record, Tested):
        return f"{len(record.caught)} criteria of the usual test fail it" if record.ran else record.note
    return f"{record.result} after {record.seconds:.1f} s {record.kind or record.note}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mutation", description=__doc__)
    add = parser.add_argument_group("what to score").add_argument
    sets = "gpu: the faults that only a GPU can show; held-out: further mutants, which are not in all (the default)"
    add("--set", choices=SETS, default="all", help=sets)
    add("--only", nargs="+", default=(), metavar="PATTERN", help="the ids that match one of these globs")
    add("--sample", type=int, metavar="N", help="N of those, chosen by the seed")
    add("--skip-equivalent", action="store_true", help="leave out the mutants that are labelled equivalent")
    add("--by", choices=("both", SEARCH, USUAL), default="both", help="which test to run (default: both)")

    add = parser.add_argument_group("how to search").add_argument
    add("--profile", choices=("quick", "default", "thorough"), default=Options.profile)
    add("--device", choices=DEVICES, default=default_device())
    add("--seed", type=int, default=Options.seed)
    for name, meaning in (
        ("budget", "within which a fault must first be reported"),
        ("shrinking", "that shrinking may take after that"),
        ("timeout", "after which a call hangs"),
    ):
        text = f"the seconds {meaning} (default: %(default)g)"
        add(f"--{name}", type=float, default=getattr(Options, name), metavar="S", help=text)
    add("--minimality", action="store_true", help="check whether each shrunk case is minimal")
    add("-n", dest="workers", type=int, default=1, help="kernels at once, which share the cores (default: 1)")

    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="FILE", help="append JSON lines; what it holds for these options is not run again")
    add("--summary", action="store_true", help="run nothing, and score what --out holds for these options")
    add("--list", action="store_true", help="run nothing, and list the kernels")
    return parser
