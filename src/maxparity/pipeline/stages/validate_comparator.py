"""validate_comparator: on a model known to be right, the comparison passes and can fail."""

from typing import Any

from maxparity.pipeline import control, keys
from maxparity.pipeline.dumping import dump_candidate
from maxparity.pipeline.job import Job
from maxparity.pipeline.route import Route
from maxparity.pipeline.workers.calling import Workers
from maxparity.records.plan import Candidate, Reference
from maxparity.records.probes import Probe
from maxparity.records.results import Check, Health, Preflight, Validation
from maxparity.records.tasks import TASKS
from maxparity.store.layout import PROBES
from maxparity.store.tables import write_records, write_result

LONG_TOKENS = 252


def run(job: Job, workers: Workers) -> None:
    candidate = _control(job)
    changes = {"model": candidate.model, "quantisation": None}
    reference = job.plan.reference.model_copy(update=changes)
    health, probes = workers.reference.call(_dump_reference, job, reference, candidate)
    write_records(job.folder / PROBES, probes)
    if health.problems:
        detail = f"The control model is broken in transformers. {' '.join(health.problems)}"
        failed = Check(name="control's reference", passed=False, detail=detail)
        found = Validation(checks=[failed], suspect_sites=[], control=reference.model.name)
    else:
        workers.candidate.call(dump_candidate, job, candidate, probes, job.scratch / "candidate")
        found = workers.reference.call(_judge, job, reference, candidate, probes)
    write_result(job.folder, found)


def _control(job: Job) -> Candidate:
    """MAX's Llama takes no float16, and as ModuleV3 only one device."""
    found = control.with_api(job)
    if found.backend == "max" and found.encoding == "float16":
        found = found.model_copy(update={"encoding": "bfloat16", "arithmetic": "bfloat16"})
    if found.max_args.get("prefer_module_v3"):
        found = found.model_copy(update={"devices": found.devices.partition(",")[0]})
    return found


def _dump_reference(
    job: Job, reference: Reference, candidate: Candidate
) -> tuple[Health, list[Probe]]:
    from maxparity.reference.dumping import dump_reference
    from maxparity.reference.probe.health import examine
    from maxparity.reference.runner import ReferenceModel

    # Some kernels are wrong only above a number of rows.
    fillers = {"long": min(LONG_TOKENS, candidate.max_length // 2)}
    prompts = TASKS[reference.model.task].prompts[:3]
    health, probes = examine(reference, prompts, fillers, candidate.max_length, check_text=True)
    if not health.problems:
        model, folder = ReferenceModel(reference), job.scratch / "reference"
        also_exact = job.runner == "traced" and candidate.needs_exact
        dump_reference(model, probes, candidate.arithmetic, folder, also_exact)
    return health, probes


def _judge(job: Job, reference: Reference, candidate: Candidate, probes: list[Probe]) -> Validation:
    from maxparity.reference.replay.evaluations import Evaluations
    from maxparity.reference.replay.validation import validate
    from maxparity.reference.runner import ReferenceModel

    dumps = job.scratch / "reference", job.scratch / "candidate"
    model = ReferenceModel(reference)
    evaluations = Evaluations(model, dumps, probes, candidate.arithmetic, {})
    comparison = evaluations.compare(job.folder)
    checks = validate(comparison, job.folder, evaluations.first.sides, evaluations.first.replay)
    suspects = list(dict.fromkeys(fault.site for fault in comparison.faults))
    return Validation(checks=checks, suspect_sites=suspects, control=reference.model.name)


def key(name: str, route: Route) -> dict[str, Any]:
    """It holds nothing of the port but its module API, so an edit never validates again."""
    plan = route.settled
    encoding = {"encoding": plan.candidate.plain_encoding}
    return keys.of_control(plan, route.runner(name)) | {
        "module_api": route.result("preflight", Preflight).module_api,
        "reference": keys.of_reference(plan),
        "runtime": keys.of_runtime(plan, plan.candidate) | encoding,
    }
