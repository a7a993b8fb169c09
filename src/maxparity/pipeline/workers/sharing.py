"""Runs the jobs of a local run in its own process, where they share its workers."""

import json
import os
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing.connection import Connection, Listener
from threading import Event, Thread
from unittest.mock import patch

from maxparity.pipeline.workers.pool import Tick, Workers
from maxparity.pipeline.workers.relay import ADDRESS
from maxparity.pipeline.workers.worker import Order
from maxparity.pipeline.workflow.jobs import JOBS

ENDING_SECONDS = 3  # in which a job that is cut short removes its draft


@contextmanager
def shared_workers() -> Iterator[Workers]:
    """Serve the processes that are started inside the block. The socket is this user's alone."""
    jobs, is_over = list[Thread](), Event()

    def accept(listener: Listener) -> None:
        with suppress(OSError):
            while True:
                job = Thread(target=_serve, args=(workers, listener.accept(), is_over), daemon=True)
                job.start()
                jobs.append(job)

    def end_jobs() -> None:
        is_over.set()
        for job in jobs:
            job.join(ENDING_SECONDS)

    with ExitStack() as stack:
        workers = stack.enter_context(closing(Workers()))
        stack.callback(end_jobs)
        with suppress(OSError):  # with no socket, each job starts its own workers
            listener = stack.enter_context(Listener(family="AF_UNIX"))
            stack.enter_context(patch.dict(os.environ, {ADDRESS: listener.address}))
            Thread(target=accept, args=(listener,), daemon=True).start()
        yield workers


def _serve(workers: Workers, job: Connection, is_over: Event) -> None:
    def launch(order: Order, tick: Tick) -> int:
        def until_abandoned() -> None:
            if is_over.is_set() or job.poll():
                raise KeyboardInterrupt
            tick()

        until_abandoned()
        return workers.run(order, until_abandoned)

    with job, suppress(EOFError, ConnectionError, KeyboardInterrupt):
        name, *arguments = json.loads(job.recv_bytes())
        try:
            status = JOBS[name](*arguments, launch=launch)
        except SystemExit as ended:
            status = int(ended.code or 0)
        except Exception:
            traceback.print_exc()
            status = 1
        job.send_bytes(b"%d" % status)
