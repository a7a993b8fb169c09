"""Runs the workflow inside this process, for benchmarks and tests that make many runs.

Snakemake orders the stages as ever. Calls that run here share this process's imports, and see what
a test has patched.
"""

import os
import queue
from concurrent.futures import Future
from contextlib import closing

from maxparity.errors import StageError, Stopped
from maxparity.pipeline.protocol import STAGES
from maxparity.pipeline.route import Route
from maxparity.pipeline.workers.pool import ProcessPool
from maxparity.pipeline.workers.remote import Returned, perform
from maxparity.pipeline.workflow.launch import start_stages
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config


class AllHere:
    """It does not see what a port reads, and a crash in MAX ends the program."""

    def run(self, call, log):
        return Returned(call.work())


class MostlyHere:
    """Only MAX gets a process of its own."""

    def run(self, call, log):
        is_max = call.job.plan.candidate.backend == "max"
        if call.side == "baseline" or (is_max and call.side == "candidate"):
            with closing(ProcessPool(looks_ahead=False)) as pool:
                return pool.run(call, log)
        return perform(call)


def run_stages(settings, until=None, target="report", pool=None):
    return run_plan(resolve(parse_config(settings), [target]), until, pool)


def run_plan(plan, until=None, pool=None):
    """Return the route. An error of a call that ran here is raised as it was."""
    os.environ.pop("PYTEST_CURRENT_TEST", None)  # a warm worker serves only its own environment
    main = _OnThisThread(pool or MostlyHere())
    try:
        return main.serve(start_stages(plan, main, until))
    except StageError as error:
        raise error.__cause__ or error from None


def route_of(plan):
    return Route(plan, STAGES)


class _OnThisThread:
    """MAX keeps state in the thread that imported it, and Ctrl-C arrives only here."""

    def __init__(self, pool):
        self._pool, self._calls = pool, queue.SimpleQueue()
        self.is_closed = False

    def run(self, call, log):
        if self.is_closed:
            raise Stopped
        self._calls.put((call, log, returned := Future()))
        return returned.result()

    def serve(self, run):
        run.add_done_callback(lambda _: self._calls.put(None))
        try:
            for call, log, returned in iter(self._calls.get, None):
                self._answer(call, log, returned)
        finally:
            self.is_closed = True
        return run.result()

    def _answer(self, call, log, returned):
        try:
            returned.set_result(self._pool.run(call, log))
        except Exception as error:
            returned.set_exception(error)
        except BaseException:
            returned.set_exception(Stopped())
            raise
