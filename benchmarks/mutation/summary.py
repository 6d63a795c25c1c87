"""The scores, as text."""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tabulate import tabulate

from .labels import EQUIVALENT
from .records import Result, Searched, Tested
from .subjects import CONTROL, MECHANICAL, PLANTED, Subject
from .usual.criteria import CRITERIA

_LONG_SCRIPT = 40


def summarise(subjects: Sequence[Subject], searched: Mapping[str, Searched], tested: Mapping[str, Tested]) -> str:
    """The records are those of these subjects, by id."""
    pairs = [(subject, searched[subject.id]) for subject in subjects if subject.id in searched]
    parts = [_scores(subjects, searched, tested), *_notes(pairs, tested), *_lists(pairs)]
    return "\n\n".join(parts)


def _share(hits: Sequence[object]) -> str:
    count = sum(map(bool, hits))
    return f"{count}/{len(hits)} ({count / len(hits):.1%})" if hits else ""


def _scores(subjects: Sequence[Subject], searched: Mapping[str, Searched], tested: Mapping[str, Tested]) -> str:
    """A mutant with any label but "equivalent" counts, whether or not this machine can show its fault."""
    found = {name: x.result is Result.FOUND for name, x in searched.items() if x.result is not Result.NOT_RUN}
    caught = {name: x.caught for name, x in tested.items() if x.ran}
    judges = {"gemmcheck": found}
    judges |= {f"usual: {by}": {name: by in each for name, each in caught.items()} for by in CRITERIA}
    judges["usual: any criterion"] = {name: bool(each) for name, each in caught.items()}

    mutants = [subject for subject in subjects if subject.origin == MECHANICAL]
    columns = {"mutants, not equivalent": [subject for subject in mutants if subject.label != EQUIVALENT]}
    for label in sorted({subject.label for subject in mutants} - {EQUIVALENT}):
        columns[f"of those, {label or 'no label'}"] = [subject for subject in mutants if subject.label == label]
    columns["planted faults"] = [subject for subject in subjects if subject.origin == PLANTED]
    columns["false alarms"] = [subject for subject in subjects if subject.origin == CONTROL]
    columns = {title: members for title, members in columns.items() if members}
    rows = [
        [judge, *(_share([hits[x.id] for x in members if x.id in hits]) for members in columns.values())]
        for judge, hits in judges.items()
        if hits
    ]
    return str(tabulate(rows, ["found by", *columns], tablefmt="github")) if rows else "Nothing was measured."


def _notes(pairs: Sequence[tuple[Subject, Searched]], tested: Mapping[str, Tested]) -> Iterator[str]:
    found = [record for subject, record in pairs if record.result is Result.FOUND and subject.origin != CONTROL]
    if found:
        seconds = [record.seconds for record in found]
        kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(x.kind for x in found).most_common())
        yield (
            f"To the first report: median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s. "
            f"Shrunk to the end: {_share([record.shrunk for record in found])}.\nKinds: {kinds}."
        )
    if scripted := [record for record in found if record.script_lines]:
        yield _reproducers(scripted)
    if measured := [record.minimality for record in found if record.options.minimality]:
        minimal = [each for each in measured if each and not each.simpler]
        yield (
            f"Minimal: {_share([each and not each.simpler for each in measured])}; "
            f"for {sum(each.exhaustive for each in minimal)} of those, every lower value was tried."
        )
    void = {by: {trial for x in tested.values() for trial in x.void.get(by, ())} for by in CRITERIA}
    if counts := [f"{by} {len(trials)}" for by, trials in void.items() if trials]:
        yield f"Trials on which a criterion fails a right kernel, and so catches nothing: {', '.join(counts)}."
    elif tested:
        yield "No criterion of the usual test fails a right kernel."
    if idle := Counter(record.note for record in tested.values() if not record.ran):
        yield "The usual test did not run: " + "; ".join(f"{count} ({note})" for note, count in idle.items())


def _reproducers(records: Sequence[Searched]) -> str:
    lengths = [record.script_lines for record in records]
    long = [record for record in records if record.script_lines > _LONG_SCRIPT]
    excused = Counter(record.script_needs for record in long if record.script_needs)
    others = [f"{record.id} ({record.script_lines})" for record in long if not record.script_needs]
    ran = [record.reproduced for record in records if record.reproduced is not None]
    return (
        f"Reproducers: median {statistics.median(lengths):g} lines, longest {max(lengths)}. "
        f"{sum(ran)} of the {len(ran)} that were run failed in a fresh process.\n"
        f"Over {_LONG_SCRIPT} lines: {''.join(f'{count} that need {what}; ' for what, count in excused.items())}"
        f"{len(others)} that need nothing special{': ' * bool(others)}{', '.join(others)}."
    )


def _lists(pairs: Sequence[tuple[Subject, Searched]]) -> Iterator[str]:
    lists: dict[str, list[str]] = {}
    for subject, record in pairs:
        if heading := _heading(subject, record):
            title, detail = heading
            target = f"{subject.target.op} {subject.target.path}".strip()
            lists.setdefault(title, []).append(f"  {subject.id} ({target}): {detail}")
    for title, lines in sorted(lists.items()):
        yield "\n".join([f"{title} ({len(lines)}):", *lines])


def _heading(subject: Subject, record: Searched) -> tuple[str, str] | None:
    """The list that a subject belongs in, if any, and what to say of it there."""
    if record.result is Result.SURVIVED:
        if subject.origin == CONTROL or subject.label == EQUIVALENT:
            return None
        how = "; ".join(filter(None, [f"{record.cases} cases in {record.seconds:.0f} s", record.note]))
        return f"Survivors{f', {subject.label}' if subject.label else ''}", f"{subject.description} [{how}]"
    if record.result is not Result.FOUND:
        return record.result.capitalize(), record.note
    if subject.origin == CONTROL:
        return "FALSE ALARMS", f"{record.kind}, {record.case}"
    if subject.label == EQUIVALENT:
        return "FOUND, THOUGH LABELLED EQUIVALENT", f"{record.kind}, {record.case}"
    if record.options.minimality and (record.minimality is None or record.minimality.simpler):
        return "Not minimal", record.minimality.simpler if record.minimality else "the case did not fail again"
    return None
