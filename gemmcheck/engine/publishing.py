"""Pass a row's states on. Each is written and read as JSON, so with many rows the mere counts go less often."""

import math
import time
from collections.abc import Callable

from ..reports.results import Job


def thinned(publish: Callable[[Job], None], seconds: Callable[[], float]) -> Callable[[Job], None]:
    """For one row. Its end and any news of a fault go at once, and the rest at most once in so many `seconds`."""
    latest, known = -math.inf, (0, 0, 0)

    def publish_if_due(job: Job) -> None:
        nonlocal latest, known
        now, news = time.monotonic(), (len(job.faults), sum(x.shrunk for x in job.faults), len(job.suspects))
        if job.finished or news != known or now - latest >= seconds():
            latest, known = now, news
            publish(job)

    return publish_if_due
