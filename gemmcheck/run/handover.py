"""An xdist worker hands its rows to its controller, so that one scheduler has all of their host's cores and cards."""

import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from ..reports.results import Job

_POLL = 0.1


def hand_over(
    channel: Any,
    tasks: Any,
    surroundings: Any,
    deadline: float,
    publish: Callable[[Job], None],
    cancelled: Callable[[], bool],
) -> list[Job]:
    """As `run_rows`, in a worker. The rows have a channel of their own, and stop if that closes."""
    replies: SimpleQueue[tuple[str, Any]] = SimpleQueue()
    own = channel.gateway.newchannel()
    own.setcallback(replies.put, endmarker=("ended", None))
    channel.send(("rows", own, pickle.dumps((tasks, surroundings, deadline))))
    jobs: dict[str, Job] = {}
    interrupt, asked_to_stop = None, False
    while True:
        try:
            if (interrupt or cancelled()) and not asked_to_stop:
                asked_to_stop = True
                with suppress(OSError):
                    own.send("stop")
            kind, content = replies.get(timeout=_POLL)
            if kind != "job":
                break
            job = Job.from_json(content)
            jobs[job.dtype] = job
            publish(job)
        except Empty:
            continue
        except KeyboardInterrupt as error:  # what the rows have found is still to come
            if interrupt:
                raise
            interrupt = error
    if interrupt or kind == "error":
        raise interrupt or pickle.loads(content)
    return [jobs[task.dtype] for task in tasks if task.dtype in jobs and jobs[task.dtype].finished]


def take_over(channel: Any, request: bytes, cancelled: Callable[[], bool]) -> threading.Thread:
    """In the controller, run a worker's rows."""
    stopped = threading.Event()
    channel.setcallback(lambda _: stopped.set(), endmarker=None)

    def send(*message: object) -> None:
        with suppress(OSError):  # the worker has died
            channel.send(message)

    def close() -> None:
        with suppress(OSError):
            channel.close()

    def run() -> None:
        from ..engine.engine import run_rows  # which a pytest run that checks no kernel need not load

        try:
            tasks, surroundings, deadline = pickle.loads(request)
            run_rows(
                tasks,
                surroundings,
                deadline,
                lambda job: send("job", job.to_json()),
                lambda: stopped.is_set() or cancelled(),
                ended=close,  # under xdist a test cannot count on an empty card anyway
            )
        except Exception as error:
            send("error", pickle.dumps(error))
        finally:
            close()

    (thread := threading.Thread(target=run, daemon=True)).start()
    return thread
