"""Replays the probes that dump_max has finished, while it evaluates the next.

It only fills compare's memo, where a result lies under a digest of all that it follows from. So if
the first probe aligns the sides otherwise than the whole dump does, compare works them out anew.
"""

from functools import cached_property
from itertools import chain

from maxparity.compare.match.sides import Sides
from maxparity.compare.match.sketch import Sketch
from maxparity.pipeline.job import Job
from maxparity.store.dumps.preview import Preview, previews


class _SidesSoFar(Sides):
    def __init__(self, job: Job, first: Preview) -> None:
        self._job = job
        super().__init__(
            job.entries["dump_reference"], job.folder, "float32", job.plan.alignment, first
        )

    @cached_property
    def sketches(self) -> tuple[dict[str, Sketch], dict[str, Sketch]]:
        """Only a port with names of its own needs them, and they come before the second probe."""
        next(previews(self._job.scratch, 1), None)
        return super().sketches


def replay_ahead(job: Job) -> None:
    """The job's folder is the unfinished dump, and its scratch folder holds the preview."""
    from maxparity.reference.replay.resuming import ResumingReplay
    from maxparity.reference.runner import open_reference

    model, probes = open_reference(job.plan.reference), job.probes
    if not (first := next(shown := previews(job.scratch), None)):
        return
    sides = _SidesSoFar(job, first)
    with job.memo(keeps_all=True) as memo:
        replay = ResumingReplay(model, sides.candidate, probes, sides.arithmetic, memo)
        for probe, preview in zip(probes, chain([first], shown), strict=False):
            sides.candidate.dump = preview
            replay.of_probe(probe, sides.replayed)
