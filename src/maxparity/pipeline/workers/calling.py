"""How a stage calls its workers.

    found = workers.reference.call(function, job, ...)

The function is defined at the top of a module. Its arguments and its result are pickled, so their
classes must import without a framework. A crash takes only the worker, and raises `StageError`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from maxparity.pipeline.job import Job
from maxparity.pipeline.log import StageLog
from maxparity.pipeline.workers.remote import Call, Returned, Side
from maxparity.plan.reads import note_reads

P = ParamSpec("P")
T = TypeVar("T")


class Pool(Protocol):
    """Where calls run."""

    is_closed: bool  # the run is being stopped

    def run(self, call: Call, log: StageLog) -> Returned: ...


@dataclass(frozen=True)
class Worker:
    _run: Callable[[partial[Any]], Any]

    def call(self, function: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> T:
        return cast(T, self._run(partial(function, *arguments, **options)))


class Workers:
    """The workers of one stage. Only the reference's process may serve more than one call."""

    def __init__(self, job: Job, log: StageLog, pool: Pool) -> None:
        self._job, self._log, self._pool = job, log, pool
        self._began = job.folder.stat().st_ctime_ns  # by the file system's clock
        self.called: set[Side] = set()
        self.peak_bytes: int | None = None
        self.reference = Worker(partial(self._run, "reference"))
        self.candidate = Worker(partial(self._run, "candidate"))
        self.baseline = Worker(partial(self._run, "baseline"))
        self.workflow = Worker(partial(self._run, "workflow"))

    def _run(self, side: Side, work: partial[Any]) -> Any:
        plan = self._job.plan
        returned = self._pool.run(Call(self._job, side, work), self._log)
        self.called.add(side)
        if returned.peak_bytes:
            self.peak_bytes = max(self.peak_bytes or 0, returned.peak_bytes)
        if returned.seen is not None and (model := plan.model_of(side)):
            note_reads(model, plan.store, returned.seen, self._began)
        return returned.value
