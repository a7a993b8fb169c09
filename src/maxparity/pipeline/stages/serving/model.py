"""What check_decoding and serve_check both do with their model, and what they give the checks."""

import logging
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from maxparity.compare.match.align import CandidateRows
from maxparity.compare.match.sides import Sides
from maxparity.compare.measure.sightings import Choices, RerouteResult, Sighting
from maxparity.pipeline import control
from maxparity.pipeline.job import Job
from maxparity.pipeline.stages.serving.deciding_lines import with_deciding_lines
from maxparity.pipeline.workers.calling import Workers
from maxparity.pipeline.workers.remote import ask_reference
from maxparity.records.evidence.serving import ServingResult
from maxparity.records.plan import Plan, Reference
from maxparity.records.serving import Runtime
from maxparity.serving import stepping
from maxparity.serving.encoders import check_encoder
from maxparity.serving.inputs import ServingInputs
from maxparity.serving.long_context.check import replay_far_positions
from maxparity.store.layout import DECLARED, TENSORS

if TYPE_CHECKING:
    from maxparity.reference.runner import ReferenceModel


def check_model(job: Job, workers: Workers) -> tuple[ServingResult, Runtime | None]:
    """Also return how a decoder is served. For a compiled model, each follow-up costs a compile."""
    inputs = inputs_of(job)
    if not job.generates:
        return workers.candidate.call(check_encoder, inputs), None
    stepped = workers.candidate.call(stepping.step, inputs)
    if stepped.far:
        stepped += workers.reference.call(replay_far_positions, inputs, stepped.result, stepped.far)
    if stepped.failures and job.runner != "traced":
        stepped = workers.candidate.call(stepping.locate, inputs, stepped)
    if not stepped.failures or job.runner == "torch":
        return stepped.result, stepped.runtime

    if job.runner == "traced" and job.plan.candidate.port:
        stepped = with_deciding_lines(job, workers, inputs, stepped)
    if stepped.runtime.devices > 1 and not all(failure.cure for failure in stepped.failures):
        stepped = workers.candidate.call(stepping.on_one_device, inputs, stepped)
    if control.is_stock(job):
        return stepped.result.as_stock(), stepped.runtime
    if any(failure.repeats for failure in stepped.failures):
        stepped = workers.candidate.call(
            stepping.on_control, inputs, stepped, control.with_flags(job)
        )
    return stepped.result, stepped.runtime


def inputs_of(job: Job) -> ServingInputs:
    return ServingInputs(
        plan=job.plan,
        runner=job.runner,
        probes=job.probes,
        server_probes=job.server_probes,
        health=job.health,
        comparison=job.comparison,
        reference_dump=job.inputs["reference"],
        candidate_dump=job.inputs["candidate"],
        stepped_reference=job.inputs["stepped"],
        reroute=Rerouter(job),
        follows_traced_decoding="decoding" in job.inputs,
        folder=job.folder,
        scratch=job.scratch,
        widened=job.widened,
        widened_control=job.widened_control,
    )


class Rerouter:
    """Asks the reference to reproduce logits by taking other experts at near-ties."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def __call__(
        self, probe: str, ids: list[int], sightings: Sequence[Sighting]
    ) -> list[RerouteResult]:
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
) -> list[RerouteResult]:
    from maxparity.reference.replay.rerouting import reroute

    model = _on_a_cpu(plan.reference.model_dump_json())
    return reroute(model, plan.candidate.arithmetic, ids, sightings, choices)


@lru_cache(maxsize=1)
def _on_a_cpu(reference: str) -> "ReferenceModel":
    """MAX takes nearly all of a GPU's memory. The model stays loaded for the next question."""
    from maxparity.reference.runner import ReferenceModel

    stated = Reference.model_validate_json(reference)
    return ReferenceModel(stated.model_copy(update={"devices": "cpu"}))
