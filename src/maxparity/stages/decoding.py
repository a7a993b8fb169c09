"""The logits that the first two rungs of serve_check judge."""

from typing import Protocol

import numpy as np

from maxparity.stages.job import Job
from maxparity.store.layout import DECODED, TEACHER_FORCED, TENSORS
from maxparity.store.tensors import Array, DumpWriter


class Steppable(Protocol):
    def prefill(self, ids: list[int]) -> Array: ...
    def decode(self, prompt: list[int], forced: list[int]) -> Array: ...


def dump_decoding(job: Job, model: Steppable) -> None:
    """Predict each token of the reference's continuation from a whole prefix, then from a cache."""
    with DumpWriter(job.folder / TENSORS) as writer:
        for probe in job.probes:
            first = len(probe.prompt_ids)
            whole = [model.prefill(probe.ids[:end])[-1] for end in range(first, len(probe.ids))]
            writer.add(probe.name, TEACHER_FORCED, np.stack(whole), first - 1)
            stepped = model.decode(probe.prompt_ids, probe.continuation)
            writer.add(probe.name, DECODED, stepped, first - 1)
