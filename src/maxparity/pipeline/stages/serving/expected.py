"""The logits that a stepped model should give, and the reference's word on those that are off."""

import logging
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from maxparity.compare.match.align import CandidateRows
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.sightings import Choices, Outcome, Sighting
from maxparity.pipeline.job import Job
from maxparity.pipeline.workers.remote import ask_reference
from maxparity.records.base import Arithmetic
from maxparity.records.plan import Plan, Reference
from maxparity.serving.decoding.expected import Expected
from maxparity.store.layout import DECLARED, TENSORS

if TYPE_CHECKING:
    from maxparity.reference.runner import ReferenceModel


def expected_of(
    job: Job, arithmetic: Arithmetic | None = None, stepped: Path | None = None
) -> Expected:
    """Open what a stepped model should give, with the limits of that arithmetic."""
    folders = job.inputs["reference"], stepped or job.inputs["stepped"]
    return Expected(*folders, arithmetic or job.plan.candidate.arithmetic, Rerouter(job))


class Rerouter:
    """Asks the reference to reproduce logits by taking other experts at near-ties."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def __call__(self, probe: str, ids: list[int], sightings: Sequence[Sighting]) -> list[Outcome]:
        logging.info("Asking the reference to try other experts at near-ties")
        choices = self._candidate.chosen_experts(probe) if self._candidate else {}
        return ask_reference(_reroute, self._job.plan, ids, sightings, choices)

    @cached_property
    def _candidate(self) -> CandidateRows | None:
        """The candidate's dump shows the experts that it takes on each probe."""
        plan, dump = self._job.plan, self._job.inputs.get("candidate")
        if dump is None or not (dump / TENSORS).exists():
            return None
        dump = dump / DECLARED if (dump / DECLARED).exists() else dump
        reference = self._job.inputs["reference"]
        return Sides(reference, dump, plan.candidate.arithmetic, plan.alignment).candidate


def _reroute(
    plan: Plan, ids: list[int], sightings: Sequence[Sighting], choices: Choices
) -> list[Outcome]:
    from maxparity.reference.replay.rerouting import reroute

    model = _on_a_cpu(plan.reference.model_dump_json())
    return reroute(model, plan.candidate.arithmetic, ids, sightings, choices)


@lru_cache(maxsize=1)
def _on_a_cpu(reference: str) -> "ReferenceModel":
    """MAX takes nearly all of a GPU's memory. The model stays loaded for the next question."""
    from maxparity.reference.runner import ReferenceModel

    stated = Reference.model_validate_json(reference)
    return ReferenceModel(stated.model_copy(update={"devices": "cpu"}))
