"""Lets the jobs of a local run, each a process of its own, share the run's workers."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing.connection import Client, Connection, Listener
from threading import Thread
from unittest.mock import patch

from maxparity.errors import StageError
from maxparity.stages.worker import Order
from maxparity.workflow.environment import ADDRESS
from maxparity.workflow.workers import TICK_SECONDS, Tick, Workers

Launch = Callable[[Order, Tick], int]  # runs a step, and returns its exit status


@contextmanager
def shared_workers() -> Iterator[Workers]:
    """Serve the processes that are started inside the block. The socket is this user's alone."""

    def accept(listener: Listener) -> None:
        with suppress(OSError):
            while True:
                Thread(target=_serve, args=(workers, listener.accept()), daemon=True).start()

    with ExitStack() as stack:
        workers = stack.enter_context(closing(Workers()))
        with suppress(OSError):  # with no socket, each job starts its own workers
            listener = stack.enter_context(Listener(family="AF_UNIX"))
            stack.enter_context(patch.dict(os.environ, {ADDRESS: listener.address}))
            Thread(target=accept, args=(listener,), daemon=True).start()
        yield workers


def _serve(workers: Workers, job: Connection) -> None:
    def end_if_abandoned() -> None:
        if job.poll():
            raise EOFError

    with job, suppress(EOFError, ConnectionError):
        status = workers.run(Order.model_validate_json(job.recv_bytes()), end_if_abandoned)
        job.send_bytes(b"%d" % status)


def launch_anywhere(order: Order, tick: Tick) -> int:
    """Use the run's workers if they can be reached, and else one that ends with the step."""
    if not os.path.exists(address := os.environ.get(ADDRESS, "")):
        with closing(Workers(looks_ahead=False)) as workers:
            return workers.run(order, tick)
    return launch_at(address, order, tick)


def launch_at(address: str, order: Order, tick: Tick) -> int:
    try:
        with Client(address) as run:
            run.send_bytes(order.model_dump_json().encode())
            while not run.poll(TICK_SECONDS):
                tick()
            return int(run.recv_bytes())
    except (EOFError, ConnectionError):
        raise StageError(f"{order.job.stage} lost the run that started it. Run again.") from None
