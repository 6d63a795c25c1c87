"""A report as JUnit XML: a test for each row, for what the run lacks, and for each comparison with a baseline."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .blocks import printable
from .report import Report
from .results import Status
from .sections.notes import describe_suspect
from .sections.rows import label, names


def as_junit(report: Report) -> str:
    root = Element("testsuites")
    suite, jobs = SubElement(root, "testsuite", name="gemmcheck"), report.results.jobs

    def add(group: str, name: str, seconds: float, outcome: str = "", message: str = "", text: str = "") -> None:
        about = {"classname": printable(f"gemmcheck.{group}", ""), "name": printable(name, "")}
        case = SubElement(suite, "testcase", about, time=f"{seconds:.2f}")
        if outcome:
            SubElement(case, outcome, message=printable(message, "")).text = printable(text)

    short, naming = set(map(id, report.results.shortfalls())), names(jobs)
    for job in jobs:
        row = job.brief_op if job.is_function else job.op, label(naming, job), job.seconds
        if job.faults:
            messages = [fault.message for fault in job.faults]
            add(*row, "failure", messages[0].partition("\n")[0], "\n\n".join(messages))
        elif id(job) in short:
            add(*row, "error", f"could not verify: {job.reason or job.status}")
        else:
            add(*row, "" if job.status is Status.VERIFIED else "skipped", job.reason)
        if seen := [f"Seen, but not confirmed: {describe_suspect(suspect)}" for suspect in job.suspects]:
            SubElement(suite[-1], "system-out").text = printable("\n".join(seen))
    for gap in report.results.gaps():
        add("run", gap, 0, "error", f"could not verify: {gap}")
    if losses := report.losses:
        for name, lost, outcome in (("accuracy", losses.accuracy, "failure"), ("coverage", losses.coverage, "error")):
            if name == "accuracy" and not losses.measured:
                add("baseline", name, 0, "skipped", "no row's accuracy was measured in both runs on one card")
            else:
                add("baseline", name, 0, outcome * bool(lost), f"lost {name}", "\n".join(lost))
    totals = {"tests": "*", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in totals.items()}
    suite.set("time", f"{sum(job.seconds for job in jobs):.2f}")
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'
