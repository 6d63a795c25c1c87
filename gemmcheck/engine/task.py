"""One row's work."""

from dataclasses import dataclass

from ..properties.case import Case
from ..reports.results import Comparison, Job
from ..settings import Settings
from ..targets.builtin import may_have_a_backward
from ..targets.target import Target
from ..triage.casefile import Entry


@dataclass(frozen=True)
class Task:
    target: Target
    dtype: str
    settings: Settings
    test: str = ""
    cases: tuple[Case, ...] = ()  # to run first
    searches: bool = True  # or else it runs those alone
    must_accept: bool = False  # each of those, as it must a model's own calls
    saved: tuple[Entry, ...] = ()  # the target's saved cases that this row replays
    known: tuple[Entry, ...] = ()  # all its known faults

    @property
    def conditions(self) -> tuple[str, ...]:
        return tuple(entry.known.when for entry in self.known if entry.known)

    def job(self) -> Job:
        """Its record, before anything has run."""
        target, settings = self.target, self.settings
        return Job(
            target.alias or target.kernel.label,
            target.op,
            self.dtype,
            path=target.path,
            mode=target.mode,
            test=self.test,
            profile=settings.profile,
            seed=settings.seed,
            domain=target.space.declared,
            precision=list(target.precision),
            sanitizer=settings.sanitize,
            planned=len(self.cases) + self.searches * settings.effort.cases,
            comparison=Comparison(target.against.label) if target.against else None,
            staged=bool(target.space.op.stages),
            backward_unchecked=self.searches and may_have_a_backward(target) and not target.space.op.backward,
        )
