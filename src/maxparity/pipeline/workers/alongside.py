"""Has the reference's process replay a dump while the candidate's makes it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from maxparity.pipeline.job import Job
from maxparity.pipeline.stage import Step
from maxparity.pipeline.steps.replaying_ahead import replay_ahead
from maxparity.store.dumps.preview import OVER, PREVIEW


@contextmanager
def replaying_alongside(dump: Job, run_step: Callable[[Job, Step], None]) -> Iterator[None]:
    """An error of the replay is dropped: compare does the same work, and reports its own."""
    (preview := dump.scratch / PREVIEW).mkdir()
    job = dump.model_copy(update={"stage": "compare", "scratch": preview})
    with ThreadPoolExecutor(1) as pool:
        pool.submit(run_step, job, Step("reference", replay_ahead, is_aside=True))
        try:
            yield
        finally:
            (preview / OVER).touch()
