"""step_reference: the reference at the end of max_length, and through its own cache."""

from typing import Any

from maxparity.pipeline.job import Job
from maxparity.pipeline.route import Route
from maxparity.pipeline.stages.serving.model import Rerouter
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.evidence.serving import ServingResult
from maxparity.records.probes import Probe, Prompt
from maxparity.serving.budgets import LAST_ROWS, LONGEST_DECODE, LONGEST_FULL
from maxparity.serving.decoding.expected import Expected
from maxparity.serving.decoding.scenarios import FULL, token_ids
from maxparity.serving.decoding.stepped_reference import step_reference
from maxparity.store.tables import write_result


def run(job: Job, workers: Workers) -> None:
    found = workers.reference.call(_decode, job) if job.generates else ServingResult()
    write_result(job.folder, found)


def _decode(job: Job) -> ServingResult:
    from maxparity.candidate.pytorch.runner import TorchModel
    from maxparity.reference.dumping import dump_taps
    from maxparity.reference.runner import ReferenceModel

    candidate, model = job.plan.candidate, ReferenceModel(job.plan.reference)
    length = candidate.max_length if candidate.max_length <= LONGEST_FULL else LONGEST_DECODE + 1
    *ids, last, _ = token_ids(job.probes, length)[FULL]
    full = Probe(
        prompt=Prompt(name=FULL),
        prompt_ids=ids,
        continuation=[last],
        stopped=False,
        reply="",
        pieces=[],
    )
    dump_taps(model, [full], candidate.arithmetic, job.folder, candidate.needs_exact, LAST_ROWS)
    limits = "float32" if candidate.needs_exact else candidate.arithmetic
    expected = Expected(job.inputs["reference"], job.folder, limits, Rerouter(job))
    runner = TorchModel(model.model, model.device, candidate.max_length, model.task)
    runner.runtime = runner.runtime.model_copy(update={"page_size": job.plan.page_size})
    with model.decoding():
        return step_reference(runner, job.probes, expected, job.folder)


def key(route: Route) -> dict[str, Any]:
    return {"page_size": route.submitted.page_size}
