"""The results of a run, and what they add up to. docs/reports.md describes the JSON form."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import Any

import msgspec

from .blocks import grouped, some
from .fault import Fault, representative
from .files import to_document
from .measures import Accuracy

VERSION = 5
MOST_SHARDS = 1000


class Status(StrEnum):
    PLANNED = "planned"
    RUNNING = "running"
    VERIFIED = "verified"
    FAULT = "fault"
    REFUSED = "refused"  # the kernel took too few of the cases
    SKIPPED = "skipped"  # this machine cannot run the target
    UNVERIFIED = "unverified"
    KNOWN = "known fault"  # covers all of its cases


class Replayed(StrEnum):
    PASSES = "passes"
    FAILS = "fails"
    KNOWN = "known"
    REFUSED = "refused"  # a regression test, by an argument check
    CHANGED = "changed"  # a known fault that now fails in another way
    GONE = "gone"  # a known fault that no longer shows
    SKIPPED = "skipped"


class Conclusion(IntEnum):
    """The values are the exit status."""

    VERIFIED = 0
    FAULT = 1
    COULD_NOT_VERIFY = 2

    @property
    def words(self) -> str:
        return self.name.lower().replace("_", " ")


@dataclass
class Launch:
    """A Triton kernel and config that produced a result. The interpreter has no PTX, so None there."""

    kernel: str
    config: str
    tma: bool | None
    wgmma: bool | None
    exact_cases: int = 0


@dataclass
class Saved:
    """A saved case, and what came of it. The last three fields are a known fault's."""

    file: str
    state: Replayed
    note: str = ""
    when: str = ""
    reason: str = ""
    link: str = ""


@dataclass
class Comparison:
    """With another kernel, on the same cases."""

    other: str
    cases: dict[str, int] = field(default_factory=dict)  # by how the two stand to each other
    examples: dict[str, dict[str, Any]] = field(default_factory=dict)  # a small `case` of each, and a `text`
    nearer: int = 0  # cases in which the row's own kernel has the smaller RMS error
    further: int = 0
    error_ratio: float | None = None  # the geometric mean of its error over the other's, where they differ
    families: list[str] = field(default_factory=list)  # of values, in which they differ
    only_with: list[str] = field(default_factory=list)  # the edges that all those cases share, and not all others
    note: str = ""

    @property
    def compared(self) -> int:
        return sum(count for relation, count in self.cases.items() if not relation.endswith("refuses"))


@dataclass
class Suspect:
    """A crash or a hang that was seen, but not confirmed as the kernel's fault."""

    name: str  # the file is case_NAME.json
    kind: str
    note: str  # of which case, and why it is no fault
    case_file: str

    @property
    def file(self) -> str:
        return f"case_{self.name}.json"


@dataclass
class Coverage:
    """What the judged cases of a row had between them. docs/search.md lists the edges that are combined."""

    pairs: int = 0
    possible_pairs: int = 0  # of the edges that it reached
    triples: int = 0
    possible_triples: int = 0
    largest: dict[str, int] = field(default_factory=dict)  # each size, and a preset's "m*n*k"
    branches: int = 0  # of the kernel's own Python, with each function as one
    unreached: list[str] = field(default_factory=list)  # others that a call came to, each as file:line


@dataclass
class LeftOut:
    """How many of a row's cases and trials lie outside what it says to declare, and of how many."""

    passed: int = 0
    all_passed: int = 0
    refused: int = 0
    all_refused: int = 0


@dataclass
class Job:
    """One target in one dtype."""

    target: str
    op: str
    dtype: str
    path: str = ""
    mode: str = ""  # "fixed" or "tuned"
    test: str = ""  # the pytest test that asked for it
    status: Status = Status.PLANNED
    reason: str = ""
    profile: str = ""
    seed: int = 0
    domain: dict[str, Any] = field(default_factory=dict)
    precision: list[str] = field(default_factory=list)
    sanitizer: str = ""
    machine: dict[str, str] = field(default_factory=dict)
    planned: int = 0
    passed: int = 0
    failed: int = 0
    exact_cases: int = 0
    refusals: dict[str, int] = field(default_factory=dict)
    refusal_examples: dict[str, str] = field(default_factory=dict)  # one of each, with the numbers that its key lacks
    hazards: dict[str, int] = field(default_factory=dict)
    skips: dict[str, int] = field(default_factory=dict)
    untried: dict[str, int] = field(default_factory=dict)
    fallbacks: dict[str, int] = field(default_factory=dict)  # passing cases that no kernel of its own computed
    budget_needed: float = 0.0  # seconds for the whole run, if this row ran out of them
    elements: dict[str, int] = field(default_factory=dict)
    edges: dict[str, int] = field(default_factory=dict)
    coverage: Coverage = field(default_factory=Coverage)
    bound_used: float = 0.0
    accuracy: list[Accuracy] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    compilations: int = 0
    seconds: float = 0.0
    faults: list[Fault] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    saved: list[Saved] = field(default_factory=list)
    learned: str = ""  # what would declare the domain that its refusals showed
    # What would leave out its refusals and its advised faults, to paste: as "flags", "pyproject" and "python".
    to_declare: dict[str, str] = field(default_factory=dict)
    left_out: LeftOut = field(default_factory=LeftOut)
    probing_refusals: int = 0  # those of `refusals` that served to learn its domain
    comparison: Comparison | None = None
    backward_unchecked: bool = False  # its op may have one, and that was not asked for
    staged: bool = False  # its op is a preset that is judged as a reference is
    activity: str = ""  # what it is doing beside its search, while it runs

    @property
    def title(self) -> str:
        return " ".join(filter(None, (self.target, self.path, self.mode, self.dtype)))

    @property
    def is_one_product(self) -> bool:
        """Only such a row has a model of its error, from which tolerances follow."""
        return not (self.is_function or self.staged or self.op.endswith("+backward"))

    @property
    def is_function(self) -> bool:
        """Whether a reference says what it computes."""
        return self.op.startswith("function(")

    @property
    def preset(self) -> str:
        return "function" if self.is_function else self.op.partition("+")[0]

    @property
    def brief_op(self) -> str:
        return self.preset + "+backward" * self.op.endswith("+backward")

    @property
    def spec(self) -> str:
        """What `brief_op` leaves out: the terms that change a preset, or a function's inputs and results."""
        return self.op.removesuffix("+backward").removeprefix(self.preset).removeprefix("+")

    @property
    def subject(self) -> tuple[str, ...]:
        """What the jobs of one target have in common."""
        return self.test, self.target, self.op, self.path, self.mode

    @property
    def rank(self) -> tuple[str, ...]:
        """For an order that does not depend on which worker reported first."""
        return self.op, self.target, self.path, self.mode, self.dtype, self.test

    @property
    def card(self) -> str:
        return self.machine.get("card", "")

    @property
    def cases(self) -> int:
        return self.passed + self.failed

    @property
    def done(self) -> int:
        """Of the planned cases. One that is refused is replaced by another."""
        return min(self.cases + sum(self.skips.values()), self.planned)

    @property
    def refused(self) -> int:
        return sum(self.refusals.values())

    @property
    def refusals_as_worded(self) -> dict[str, int]:
        return {self.refusal_examples.get(reason, reason): count for reason, count in self.refusals.items()}

    @property
    def finished(self) -> bool:
        return self.status not in (Status.PLANNED, Status.RUNNING)

    def to_json(self) -> str:
        return json.dumps(self, default=vars)

    @classmethod
    def from_json(cls, text: str) -> "Job":
        """Of a row that this program has just written. msgspec's own parser would refuse an infinity."""
        return msgspec.convert(json.loads(text), cls)


@dataclass(frozen=True)
class Shard:
    """A run's part of the work, counting from 1."""

    index: int
    count: int
    plan: str = ""  # equal for shards that were cut from the same list, with the same seed and profile
    card: str = ""  # none, if it had no row


@dataclass
class Results:
    jobs: list[Job]
    unfinished: list[str] = field(default_factory=list)  # why rows may be missing altogether
    shards: list[Shard] = field(default_factory=list)
    merged: bool = False  # they stand for the whole of the work, and so need every shard

    def gaps(self) -> list[str]:
        """What stands between these results and a pass, whatever their rows say."""
        plans = grouped(self.shards if self.merged else (), lambda shard: (shard.plan, shard.count))
        missing = [gap for (_, count), shards in plans.items() for gap in _missing(shards, count)]
        unlike = ["the shards differ in their lists of work, seeds or profiles"] * (bool(missing) and len(plans) > 1)
        return [*self.unfinished, *missing, *unlike]

    @property
    def is_a_part(self) -> bool:
        """One shard of several, which may hold nothing that this machine can run."""
        return not self.merged and any(shard.count > 1 for shard in self.shards)

    def shortfalls(self) -> list[Job]:
        """The jobs that stand between these results and a pass, faults aside.

        A kernel may refuse a dtype altogether, or have a known fault in all of it, so long as it is verified in
        another on the same card. A comparison must have had something to compare.
        """
        accepted = {(job.card, job.subject) for job in self.jobs if job.status in (Status.VERIFIED, Status.FAULT)}
        cards = {card for card, _ in accepted}
        compared = {job.subject for job in self.jobs if not job.comparison or job.comparison.compared}

        def harmless(job: Job) -> bool:
            if job.status is Status.SKIPPED:
                return self.is_a_part or job.card in cards
            if job.status in (Status.REFUSED, Status.KNOWN):
                return (job.card, job.subject) in accepted
            return job.status in (Status.VERIFIED, Status.FAULT)

        return [job for job in self.jobs if job.subject not in compared or not harmless(job)]

    def conclusion(self) -> Conclusion:
        if any(job.faults for job in self.jobs):
            return Conclusion.FAULT
        whole = (self.jobs or self.is_a_part) and not self.shortfalls() and not self.gaps()
        return Conclusion.VERIFIED if whole else Conclusion.COULD_NOT_VERIFY

    def distinct_faults(self) -> list[tuple[Fault, list[str]]]:
        """Each fault once, worst first, with the dtypes that show it. One speaks for the rest.

        A row may have found one in an earlier call of another dtype. One that its row had no time to explain is not
        told apart from its like in another row.
        """
        alike: dict[tuple[str, ...], list[tuple[Fault, str]]] = defaultdict(list)
        explained = [(job, fault) for job in self.jobs for fault in job.faults if fault.evidence]
        for job in self.jobs:
            others = [x for row, x in explained if row is not job and row.subject == job.subject]
            for fault in job.faults:
                is_open = job.done < job.planned and not fault.evidence
                like = (x.signature for x in others if is_open and fault.may_be(x))
                signature = max(like, key=len, default=fault.signature)
                alike[(*job.subject, signature)].append((fault, fault.case.get("dtype", job.dtype)))
        each = [(representative(found), [dtype for _, dtype in found]) for found in alike.values()]
        return sorted(each, key=lambda pair: pair[0].harm.rank)

    def can_accept(self, fault: Fault) -> bool:
        """As a known fault, which needs a condition. The built-in kernels have none."""
        return bool(fault.when) and not any(x.name == fault.name for job in self.jobs if job.path for x in job.faults)

    def to_json(self, line_of: Callable[[Job], str] = Job.to_json, /, **more: object) -> str:
        """With a line for each row, since indenting takes ten times as long. `more` has further keys."""
        run = {"unfinished": self.unfinished, "shards": list(map(vars, self.shards)), "merged": self.merged}
        head = to_document("results", VERSION, {"conclusion": self.conclusion().words, **run, **more, "jobs": []})
        head = head.rpartition("]")[0]
        return head + ",".join(f"\n  {line_of(job)}" for job in self.jobs) + "\n ]\n}\n"

    @classmethod
    def read(cls, path: Path) -> "Results":
        from .reading import read_results

        return read_results(path)


def _missing(shards: list[Shard], count: int) -> list[str]:
    """Each may have run on a different card. But if one ran on two, the matrix has both, and so must the others."""
    cards = {index: {shard.card for shard in own} for index, own in grouped(shards, lambda x: x.index).items()}
    most = max(map(len, cards.values()))
    absent = [str(index) for index in range(1, count + 1) if index not in cards]
    fewer = [str(index) for index, own in sorted(cards.items()) if len(own) < most and "" not in own]
    lacks = ((absent, "missing"), (fewer, f"not there for each of {most} cards"))
    return [f"shard {some(indices)} of {count} is {how}" for indices, how in lacks if indices]
