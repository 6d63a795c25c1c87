"""A row's list of faults: the best report of each so far, and the run of its reproducer."""

import math
from concurrent.futures import Future
from dataclasses import dataclass, replace

from ...reports.fault import Fault
from ...reports.results import Job
from ...reproducer.report import report
from ...reproducer.script import with_heading
from ...triage.finding import Finding
from ..scheduler import Slot
from .client import Client, Stop
from .script_runs import try_script

_SCRIPTS_RANK = (1, -1)  # before the search


@dataclass
class Entry:
    """Of one fault. Any thread may give it a better finding, and the row's own then writes that up."""

    finding: Finding
    script: "Future[Fault] | None" = None
    activity: str = ""  # for the progress bar
    _written: tuple[Finding, Fault] | None = None

    def written(self, finding: Finding) -> Fault:
        if not (written := self._written) or written[0] is not finding:
            written = self._written = finding, report(finding)
        return written[1]

    def fault(self) -> Fault:
        provisional, finding, script = bool(self.activity), self.finding, self.script
        fault = replace(self.written(finding), provisional=provisional)
        if not (script and script.done()) or script.cancelled() or isinstance(error := script.exception(), Stop):
            return fault
        if error:
            return replace(fault, note=f"not tried, since gemmcheck raised {error!r}")
        tried = script.result()
        return replace(fault, script=with_heading(tried.script, finding), reproduced=tried.reproduced, note=tried.note)


class FaultList(dict[int, Entry]):
    """By the place of their failures in the plan."""

    def __init__(self, job: Job, client: Client) -> None:
        super().__init__()
        self._job, self._client = job, client
        self.activity = ""  # once the search has ended

    @property
    def has_news(self) -> bool:
        """Whether more faults are shrunk than the row's record says."""
        return sum(x.finding.shrunk for x in self.copy().values()) > sum(x.shrunk for x in self._job.faults)

    def refresh(self) -> None:
        """Bring the row's record up to date."""
        entries = [each for _, each in sorted(self.copy().items())]
        self._job.faults[:] = [each.fault() for each in entries]
        self._job.activity = next((x.activity for x in entries if x.activity), self.activity)

    def start_script(self, of: Entry) -> None:
        finding, client = of.finding, self._client

        def run(slot: Slot) -> Fault:
            tried = try_script(of.written(finding), finding, slot.tick, slot.place, client.program.surroundings)
            if slot.place.card and (finding.outcome.is_fatal or finding.outcome.spoils):
                client.scheduler.troubles.note(client.program)
            return tried

        of.script = client.submit(run, _SCRIPTS_RANK, cases=[finding.case])

    def drop(self, place: int) -> None:
        """It has turned out to be another fault's."""
        if script := self.pop(place).script:
            script.cancel()

    def wait_for_scripts(self) -> None:
        """Whatever the budget says."""
        for each in self.values():
            if each.script:
                self._client.wait(each.script, until=math.inf)
