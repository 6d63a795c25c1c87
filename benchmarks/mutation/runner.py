"""Take the measurements that are still missing, in one process or several."""

from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from functools import cache

from ..workers import pool_of
from .hunt import hunt
from .records import Options, Record, Result, Searched, Tested
from .subjects import Subject
from .usual.tester import UsualTest

SEARCH, USUAL = "gemmcheck", "usual"
_CARDS = {"": 0, "gpu": 1, "two gpus": 2}


def measure(subject: Subject, by: str, options: Options) -> Record:
    import torch  # before any clock starts: gemmcheck loads it to write up a fault

    if _CARDS[subject.needs] > (torch.cuda.device_count() if options.device == "cuda" else 0):
        note = f"needs: {subject.needs}"
        if by == USUAL:
            return Tested(id=subject.id, device=options.device, ran=False, note=note)
        return Searched(id=subject.id, options=options, result=Result.NOT_RUN, note=note)
    return _usual_test(options.device).test(subject) if by == USUAL else hunt(subject, options)


@cache
def _usual_test(device: str) -> UsualTest:
    """Its server ends when this process does."""
    return UsualTest(device)


def measure_all(work: Sequence[tuple[Subject, str]], options: Options, workers: int) -> Iterator[Record]:
    """The records, as they finish. Each worker keeps its fork servers from one subject to the next."""
    if workers == 1:
        yield from (measure(subject, by, options) for subject, by in work)
        return
    pool = pool_of(workers)
    try:
        for future in as_completed([pool.submit(measure, subject, by, options) for subject, by in work]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)
