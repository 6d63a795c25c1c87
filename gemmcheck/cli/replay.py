"""`gemmcheck replay`."""

from argparse import Namespace
from contextlib import closing
from dataclasses import replace

from ..engine.workers.in_process import InProcess
from ..engine.workers.process import KernelProcess
from ..engine.workers.program import Program
from ..outcome import Kind, Outcome
from ..reports.blocks import printable
from ..reports.results import Conclusion
from ..reports.sections.notes import describe_machine
from ..run.check import settings_here
from ..targets.code import Code
from ..triage import casefile
from ..triage.finding import Finding
from ..triage.message import describe, describe_call


def replay(arguments: Namespace) -> int:
    settings = settings_here(device=arguments.device, timeout=arguments.timeout, in_process=arguments.in_process)
    given = (Code.of(text) if text else None for text in (arguments.target, arguments.setup, arguments.reference))
    saved = casefile.read(arguments.case, *given)
    case, target = saved.case, saved.target

    if tool := arguments.sanitize or (saved.sanitizer if settings.device == "cuda" else ""):
        settings = replace(settings, sanitize=tool)

    program = Program(target, settings.device, settings.sanitize)
    with closing(InProcess(program) if settings.in_process else KernelProcess(program)) as process:
        loaded = process.start()
        skipped = loaded.unavailable and Outcome(Kind.SKIP, detail=loaded.unavailable)
        outcome = skipped or process.run(case, settings.timeout)
    case = outcome.earlier or case
    call = f"{target.kernel.label}, {describe_call(target, case)}"
    if outcome.is_fault:
        finding = Finding(target, case, outcome, case, loaded.machine, settings.timeout, settings.sanitize)
        text, conclusion = f"{describe(finding)}\n\nFAULT.", Conclusion.FAULT
    elif outcome.kind is not Kind.PASS:
        text = f"COULD NOT VERIFY: {outcome.kind} of {call}: {outcome.detail or outcome.where}"
        conclusion = Conclusion.COULD_NOT_VERIFY
    elif saved.device == "cuda" and settings.device == "cpu" and not arguments.device:
        text = f"COULD NOT VERIFY: {call} passes on this CPU, but the fault was found on a GPU."
        conclusion = Conclusion.COULD_NOT_VERIFY
    else:
        hazard = f" Hazard: {outcome.hazard}." if outcome.hazard else ""
        text, conclusion = f"PASSED: {call}.{hazard}", Conclusion.VERIFIED
    print(printable(f"{text}\nRan on {describe_machine(loaded.machine)}."))
    return conclusion
