"""The model that preflight built, kept in its process for dump_max and for bisect."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from maxparity.candidate.options import DUMPED
from maxparity.pipeline.job import Job
from maxparity.records.plan import Candidate

if TYPE_CHECKING:
    from maxparity.candidate.traced.runner import TracedModel

KEPT_UP_TO = 500_000_000  # parameters. The reference's stages run while it waits

_kept: list[tuple[ExitStack, "TracedModel"]] = []


def is_kept() -> bool:
    return bool(_kept)


def build(job: Job, candidate: Candidate) -> None:
    """Keep it if it is the process's first, and holds little memory, no GPU and no scratch file."""
    from maxparity.candidate.traced.runner import load_traced

    with ExitStack() as stack:
        model = stack.enter_context(load_traced(candidate, DUMPED, job.widened))
        is_first = candidate == job.plan.choices[0] and not job.widened.exists()
        is_light = candidate.model.sizes.parameters < KEPT_UP_TO and not candidate.has_real_gpus
        if is_first and is_light and job.runner == "traced":
            _kept.append((stack.pop_all(), model))


@contextmanager
def kept_or_new(job: Job, stays: bool = False) -> Iterator["TracedModel"]:
    """With `stays`, a model that was kept is kept on, without what its passes have left."""
    from maxparity.candidate.traced.runner import load_traced

    if not _kept:
        with load_traced(job.plan.candidate, DUMPED, job.widened, is_verified=True) as model:
            yield model
        return
    hooks, model = _kept.pop()
    with hooks:
        yield model
        if stays:
            model.rest()
            _kept.append((hooks.pop_all(), model))


def discard() -> None:
    while _kept:
        _kept.pop()[0].close()
